-- The functions of the schemas $1 that only read, as the setting `function` would name them. Those of an extension, and
-- those that share their name, are left out.
SELECT json_build_array(proname, CASE WHEN pg_function_is_visible(p.oid) THEN proname ELSE nspname || '.' || proname END)
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE nspname = ANY ($1::text[]) AND prokind = 'f' AND provolatile <> 'v'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
  AND NOT EXISTS (SELECT FROM pg_proc other WHERE other.proname = p.proname AND other.pronamespace = n.oid AND other.oid <> p.oid)
ORDER BY proname
