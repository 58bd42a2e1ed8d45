-- The functions that the views $1 call. One is steady if its result follows from its arguments.
-- Postgres marks those of its own that depend on the time zone or a type's output as STABLE;
-- Levee fixes those settings, so they pass unless they read the clock, the session or the catalog.
WITH trees AS (
    SELECT ev_action::text AS tree FROM pg_rewrite WHERE ev_class = ANY ($1::int8[]::oid[]) AND ev_type = '1'
)
SELECT json_build_object(
    'oid', p.oid::int8, 'name', p.proname || '()',
    'is_steady', p.provolatile = 'i' OR p.oid < 16384 AND p.provolatile = 's'
        AND p.proname !~ ('^(now|(transaction|statement)_timestamp'
            '|current_.*|.*_user|getpgusername|pg_.*|txid_.*|mxid_age|version|inet_(client|server)_.*'
            '|has_.*_privilege|row_security_active|.*_description|to_reg.*|format_type|.*_to_xml.*)$')
        AND NOT (p.proname = 'age' AND p.pronargs = 1)
)
FROM pg_proc p WHERE p.oid IN (
    SELECT found[1]::oid
    FROM trees, regexp_matches(tree, ' :(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') found
)
UNION ALL
SELECT json_build_object('oid', 0, 'name', name, 'is_steady', false)
FROM (VALUES
    ('{SQLVALUEFUNCTION ', 'current_date, current_timestamp, current_user or the like'),
    ('{TABLESAMPLECLAUSE ', 'TABLESAMPLE')
) AS nodes (node, name)
WHERE EXISTS (SELECT FROM trees WHERE strpos(tree, node) > 0)
