-- The statements that let Levee's role read the relation $1, if it may read none of it.
SELECT to_json(statement)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (VALUES
    (has_schema_privilege(n.oid, 'USAGE'), format('GRANT USAGE ON SCHEMA %I TO %I;', nspname, current_user)),
    (has_any_column_privilege(c.oid, 'SELECT'), format('GRANT SELECT ON %I.%I TO %I;', nspname, relname, current_user))
) AS rights (is_held, statement)
WHERE c.oid = $1::int8::oid AND NOT is_held
