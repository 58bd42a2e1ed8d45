-- The functions that the views $1 call. One is steady if its result follows from its arguments.
-- Postgres marks those of its own that depend on the time zone or a type's output as STABLE;
-- Levee fixes those settings, so they pass unless they read the clock, the session or the catalog.
WITH trees AS (
    SELECT ev_action::text AS tree FROM pg_rewrite WHERE ev_class = ANY ($1::int8[]::oid[]) AND ev_type = '1'
), called AS (
    SELECT found[1]::oid AS oid
    FROM trees, regexp_matches(tree, ' :(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') found
)
SELECT json_build_object(
    'oid', p.oid::int8, 'name', p.proname || '()',
    'may_read_tables', p.oid >= 16384 AND p.prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal')),
    'is_steady', p.provolatile = 'i' OR p.oid < 16384 AND p.provolatile = 's'
        AND p.proname !~ ('^(now|(transaction|statement)_timestamp'
            '|current_.*|.*_user|getpgusername|pg_.*|txid_.*|mxid_age|version|inet_(client|server)_.*'
            '|has_.*_privilege|row_security_active|.*_description|to_reg.*|format_type|.*_to_xml.*)$')
        AND NOT (p.proname = 'age' AND p.pronargs = 1)
)
FROM pg_proc p WHERE p.oid IN (
    SELECT oid FROM called
    -- Every aggregate is marked IMMUTABLE, whatever its parts do.
    UNION SELECT unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[])
    FROM called JOIN pg_aggregate ON aggfnoid = called.oid WHERE called.oid >= 16384
)
UNION ALL
SELECT json_build_object('oid', 0, 'name', name, 'may_read_tables', false, 'is_steady', false)
FROM (VALUES
    ('SQLVALUEFUNCTION ', 'current_date, current_timestamp, current_user or the like'),
    ('TABLESAMPLECLAUSE ', 'TABLESAMPLE'),
    ('COERCEVIAIO :arg \{CONST [^{}]*\} :resulttype (1082|1083|1114|1184|1266) ', 'a text constant cast to a time')
) AS nodes (node, name)
WHERE EXISTS (SELECT FROM trees WHERE tree ~ ('\{' || node))
