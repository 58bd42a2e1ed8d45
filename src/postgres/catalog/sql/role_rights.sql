-- Whether the role $1 may read any of the relation or the function $2, and whether it may read all the columns $3.
SELECT coalesce(bool_or(may_use AND may_read_any), false), coalesce(bool_or(may_use AND may_read_all), false)
FROM pg_roles r, LATERAL (
    SELECT has_schema_privilege(r.oid, relnamespace, 'USAGE'), has_any_column_privilege(r.oid, c.oid, 'SELECT'), NOT EXISTS (
        SELECT FROM pg_attribute
        WHERE attrelid = c.oid AND attname = ANY ($3::text[]) AND NOT has_column_privilege(r.oid, c.oid, attnum, 'SELECT')
    )
    FROM pg_class c WHERE c.oid = $2::int8::oid
    UNION ALL
    SELECT has_schema_privilege(r.oid, pronamespace, 'USAGE'), has_function_privilege(r.oid, p.oid, 'EXECUTE'), false
    FROM pg_proc p WHERE p.oid = $2::int8::oid
) AS rights (may_use, may_read_any, may_read_all)
WHERE rolname = $1
