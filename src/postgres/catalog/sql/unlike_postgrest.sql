-- Why PostgREST would answer for the relation or function $1 in a way that Levee does not offer. $2 are the types of
-- its columns and parameters, $3 the names of what it embeds, and $4 the login and its roles. $5 is its max_rows.
WITH RECURSIVE types (oid) AS (
    SELECT unnest($2::int8[]::oid[])
    UNION SELECT unnest(ARRAY[typbasetype, typelem]) FROM types JOIN pg_type USING (oid)
), settings AS (
    SELECT lower(split_part(setting, '=', 1)) AS name, substr(setting, strpos(setting, '=') + 1) AS value
    FROM pg_db_role_setting, unnest(setconfig) setting
    WHERE setrole IN (SELECT oid FROM pg_roles WHERE rolname = ANY ($4))
      AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
), row_type AS (
    SELECT reltype AS oid FROM pg_class WHERE oid = $1::int8::oid
)
SELECT format('the domain %I has casts that PostgREST applies', typname)
FROM types JOIN pg_type t USING (oid) JOIN pg_cast ON t.oid IN (castsource, casttarget) WHERE typtype = 'd'
UNION ALL
SELECT format('the domain %I names a media type', typname) FROM types JOIN pg_type USING (oid) WHERE typname ~ '/'
UNION ALL
SELECT format('the function %I stands in for a foreign key', proname)
FROM pg_proc WHERE proname = ANY ($3::name[]) AND pronargs = 1 AND proargtypes[0] = (TABLE row_type)
UNION ALL
SELECT format('the aggregate %I writes its replies', proname)
FROM pg_aggregate JOIN pg_proc p ON p.oid = aggfnoid JOIN pg_type t ON t.oid = prorettype
WHERE typname IN ('*/*', 'application/json') AND proargtypes[0] IN ((TABLE row_type), 'anyelement'::regtype)
UNION ALL
SELECT CASE WHEN other.oid = own.oid THEN 'it sets the status or headers of its reply' ELSE 'several functions have its name' END
FROM pg_proc own JOIN pg_proc other USING (proname, pronamespace)
WHERE own.oid = $1::int8::oid AND NOT EXISTS (TABLE row_type) AND (other.oid <> own.oid OR own.prosrc ~ 'response\.(headers|status)')
UNION ALL
SELECT format('a role has the time zone %s', value) FROM settings WHERE name = 'timezone' AND value !~* '^(etc/)?(utc|gmt)$'
UNION ALL
SELECT format('db-max-rows is %s, which is less than max_rows', value) FROM settings
WHERE name = 'pgrst.db_max_rows' AND substring(value FROM '^\d{1,9}$')::int < $5
LIMIT 1
