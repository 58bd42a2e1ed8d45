-- The state of the trigger named $2 on each of the tables $1: 'A' where it is as Levee made it,
-- 'D' where someone disabled it. Also the source of the function of that name.
SELECT ARRAY(
    SELECT CASE
        WHEN t.tgenabled = 'D' THEN 'D'
        WHEN t.tgtype = 29 AND t.tgqual IS NULL AND t.tgattr = '' AND t.tgfoid = f.oid THEN t.tgenabled::text
        ELSE '' END
    FROM unnest($1::int8[]::oid[]) AS tables (oid)
    LEFT JOIN pg_trigger t ON t.tgrelid = tables.oid AND t.tgname = $2
), coalesce(f.prosrc, '')
FROM (SELECT) AS one
LEFT JOIN pg_proc f ON f.proname = $2 AND f.pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = 'levee')
