-- Each of Levee's triggers by itself, so that one table is locked at a time; then the schema.
-- Nothing cascades: an object of the user's that depends on one of Levee's stops the removal.
SELECT statement FROM (
    SELECT 1, format('DROP TRIGGER %I ON %s', t.tgname, (pg_identify_object('pg_class'::regclass, t.tgrelid, 0)).identity)
    FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
    WHERE p.pronamespace = to_regnamespace('levee') AND t.tgparentid = 0
    UNION ALL
    SELECT 2, concat(
        'DROP VIEW IF EXISTS levee.current, levee.changes; ',
        (SELECT 'DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ') || '; '
         FROM pg_proc WHERE pronamespace = n.oid),
        'DROP SEQUENCE IF EXISTS levee.overflow, levee.open_log, levee.mark; ',
        'DROP TABLE IF EXISTS levee.migrations, levee.installation, levee.log, levee.log_1, levee.log_2, ',
        'levee.incarnation, levee.snapshots, levee.versions, levee.receipts; DROP SCHEMA levee')
    FROM pg_namespace n WHERE nspname = 'levee'
) AS steps (step, statement) ORDER BY step
