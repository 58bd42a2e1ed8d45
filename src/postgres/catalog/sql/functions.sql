-- The functions of the schema $1, or else of the search path, that a request could call: the fields of `ListedFunction`. Those of an extension,
-- and those that share their name, are left out.
SELECT json_build_object(
    'name', proname, 'is_volatile', provolatile = 'v', 'returns_set', proretset,
    'setting', CASE WHEN pg_function_is_visible(p.oid) THEN proname ELSE nspname || '.' || proname END
)
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE nspname = ANY (CASE WHEN $1::text IS NULL THEN current_schemas(false)::text[] ELSE ARRAY[$1::text] END)
  AND prokind = 'f' AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype, 'void'::regtype)
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
  AND NOT EXISTS (SELECT FROM pg_proc other WHERE other.proname = p.proname AND other.pronamespace = n.oid AND other.oid <> p.oid)
ORDER BY proname
