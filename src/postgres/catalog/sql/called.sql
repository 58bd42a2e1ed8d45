-- The functions beside Postgres's own that the views $1 call, and that may read a table.
SELECT DISTINCT to_jsonb(proname || '()') FROM pg_rewrite r
JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
JOIN pg_proc p ON p.oid = CASE refclassid
    WHEN 'pg_proc'::regclass THEN refobjid
    WHEN 'pg_operator'::regclass THEN (SELECT oprcode::oid FROM pg_operator WHERE oid = refobjid) END
JOIN pg_language l ON l.oid = prolang
WHERE ev_class = ANY ($1::int8[]::oid[]) AND ev_type = '1' AND (lanname NOT IN ('c', 'internal') OR prokind = 'a')
UNION
-- These of Postgres's own read whatever they are told to.
SELECT to_jsonb(found || '()') FROM pg_class, substring(pg_get_viewdef(oid) FROM '\w+_to_xml\w*') found
WHERE oid = ANY ($1::int8[]::oid[]) AND found IS NOT NULL
