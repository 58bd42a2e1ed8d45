-- What is left over if only the triggers named $1 on the tables $2 are needed, each with the statement
-- that removes it: triggers, then their functions, then the log of schema 2.
WITH functions AS (
    SELECT oid, proname FROM pg_proc WHERE pronamespace = to_regnamespace('levee') AND prorettype = 'trigger'::regtype
), needed AS (
    SELECT * FROM unnest($1::text[], $2::int8[]::oid[]) AS needed (name, relation)
)
SELECT json_build_object('what', what, 'table', relation, 'is_retired', is_retired, 'removal', removal) FROM (
    SELECT 1, format('the trigger %I on %s', tgname, tgrelid::regclass), tgrelid::regclass::text,
        tgname !~ '^levee_capture_', format('DROP TRIGGER IF EXISTS %I ON %s;', tgname,
            (pg_identify_object('pg_class'::regclass, tgrelid, 0)).identity)
    FROM pg_trigger
    WHERE tgfoid IN (SELECT oid FROM functions) AND tgparentid = 0 AND (tgname::text, tgrelid) NOT IN (TABLE needed)
    UNION ALL
    SELECT 2, format('the function levee.%I', proname), NULL, proname !~ '^levee_capture_',
        format('DROP FUNCTION IF EXISTS levee.%I();', proname)
    FROM functions WHERE proname::text NOT IN (SELECT name FROM needed)
    UNION ALL
    SELECT 3, 'the log of schema 2', NULL, true, 'DROP TABLE IF EXISTS levee.log;'
    FROM pg_class WHERE relnamespace = to_regnamespace('levee') AND relname = 'log'
) AS unused (step, what, relation, is_retired, removal) ORDER BY step, what
