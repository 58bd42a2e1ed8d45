-- A REVOKE for each right that is held, and that a line in the comment on levee.versions granted. The statements
-- are made from the catalog, so nothing in the comment is ever run.
WITH recorded (line) AS (
    SELECT unnest(string_to_array(obj_description(oid, 'pg_class'), E'\n'))
    FROM pg_class WHERE relnamespace = to_regnamespace('levee') AND relname = 'versions'
), relations AS (
    SELECT c.oid, c.relacl, format('%s%I.%I', CASE c.relkind WHEN 'S' THEN 'SEQUENCE ' END, n.nspname, c.relname) AS name
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
), objects (name, col, acl) AS (
    SELECT format('SCHEMA %I', nspname), NULL, nspacl FROM pg_namespace
    UNION ALL
    SELECT format('FUNCTION %I.%I(%s)', nspname, proname, oidvectortypes(proargtypes)), NULL, proacl
    FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
    UNION ALL
    SELECT name, NULL, relacl FROM relations
    UNION ALL
    SELECT name, quote_ident(attname), attacl FROM relations JOIN pg_attribute ON attrelid = oid AND NOT attisdropped
), held AS (
    SELECT DISTINCT privilege_type AS verb, col, name, quote_ident(rolname) AS role
    FROM objects, aclexplode(acl) JOIN pg_roles ON oid = grantee
)
SELECT format('REVOKE %s%s ON %s FROM %s', verb, ' (' || string_agg(col, ', ' ORDER BY col) || ')', name, role)
FROM held WHERE EXISTS (
    SELECT FROM recorded, format(' ON %s TO %s;', name, role) AS ending WHERE CASE
        WHEN col IS NULL THEN line = 'GRANT ' || verb || ending
        ELSE starts_with(line, format('GRANT %s (', verb)) AND right(line, length(ending)) = ending
            AND strpos(translate(line, '()', ' ,'), format(' %s,', translate(col, '()', ' ,'))) > 0 END
)
GROUP BY verb, name, role, col IS NULL ORDER BY 1
