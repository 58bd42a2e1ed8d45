-- The functions named $1, which has no schema if the search path finds them.
SELECT json_build_object(
    'oid', p.oid::int8, 'schema_oid', n.oid::int8, 'schema', nspname, 'name', proname,
    'types', oidvectortypes(proargtypes),
    'missing_grants', array_remove(ARRAY[
        CASE WHEN NOT has_schema_privilege(n.oid, 'USAGE') THEN format('GRANT USAGE ON SCHEMA %I TO %I;', nspname, current_user) END,
        CASE WHEN NOT has_function_privilege(p.oid, 'EXECUTE')
            THEN format('GRANT EXECUTE ON FUNCTION %I.%I(%s) TO %I;', nspname, proname, oidvectortypes(proargtypes), current_user) END
    ], NULL)
)
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE prokind = 'f' AND (nspname || '.' || proname = $1 OR proname::text = $1 AND nspname = ANY (current_schemas(false)))
ORDER BY p.oid
