-- What decides the meaning of SQL beside the names in it: the fields of `analysis::Facts`.
WITH reading AS (
    SELECT p.oid, json_build_array(nspname, proname) AS name
    FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang
    WHERE provolatile <> 'i' OR lanname NOT IN ('c', 'internal')
)
SELECT json_build_object(
    'search_path', current_setting('search_path'), 'role', current_user,
    'hidden_calls', ARRAY(
        SELECT json_build_object('operator', operator, 'function', name) FROM (
            SELECT oprname, oprcode::oid FROM pg_operator WHERE oid >= 16384
            UNION SELECT NULL, castfunc FROM pg_cast WHERE oid >= 16384
        ) AS used (operator, oid) JOIN reading USING (oid) ORDER BY operator, oid
    ),
    'has_own_equality', EXISTS (
        SELECT FROM pg_operator o JOIN pg_type l ON l.oid = oprleft JOIN pg_type r ON r.oid = oprright
        WHERE o.oid >= 16384 AND oprname = '=' AND l.typcategory = r.typcategory
          AND (l.oid < 16384 OR l.typtype IN ('d', 'e')) AND (r.oid < 16384 OR r.typtype IN ('d', 'e'))
    )
)
