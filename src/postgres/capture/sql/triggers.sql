-- The state of the trigger named $2 on each of the tables $1: 'A' where it is as Levee made it,
-- 'D' where someone disabled it. Also the source and the attributes of the function of that name,
-- and whether the role may create or replace that.
SELECT ARRAY(
    SELECT CASE
        WHEN t.tgenabled = 'D' THEN 'D'
        WHEN t.tgtype = 29 AND t.tgqual IS NULL AND t.tgattr = '' AND t.tgfoid = f.oid THEN t.tgenabled::text
        ELSE '' END
    FROM unnest($1::int8[]::oid[]) AS tables (oid)
    LEFT JOIN pg_trigger t ON t.tgrelid = tables.oid AND t.tgname = $2
), coalesce(f.prosrc, ''),
    concat_ws(' SET ', CASE WHEN f.prosecdef THEN 'SECURITY DEFINER' END, nullif(array_to_string(f.proconfig, ' SET '), '')),
    has_schema_privilege(n.oid, 'CREATE') IS NOT FALSE AND pg_has_role(f.proowner, 'USAGE') IS NOT FALSE
FROM (SELECT) AS one
LEFT JOIN pg_namespace n ON n.nspname = 'levee'
LEFT JOIN pg_proc f ON f.proname = $2 AND f.pronamespace = n.oid
