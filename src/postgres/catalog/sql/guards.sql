-- Each relation whose rows the relation $1 may show, with its policies for reads. Those are itself, what it reads
-- through views and materialized views, and the parents of all these.
WITH RECURSIVE sources (oid) AS (
    SELECT $1::int8::oid
    UNION
    SELECT next.oid FROM sources, LATERAL (
        SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
        WHERE ev_class = sources.oid AND ev_type = '1' AND refclassid = 'pg_class'::regclass
        UNION ALL
        SELECT inhparent FROM pg_inherits WHERE inhrelid = sources.oid
    ) next (oid)
)
SELECT json_build_object(
    'oid', c.oid::int8, 'table', n.nspname || '.' || c.relname, 'has_row_security', c.relrowsecurity,
    'policies', ARRAY(
        SELECT json_build_object(
            'name', polname, 'condition', pg_get_expr(polqual, polrelid),
            'is_permissive', polpermissive, 'is_for_all_roles', 0 = ANY (polroles)
        )
        FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND polqual IS NOT NULL ORDER BY polname
    )
)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid IN (TABLE sources) ORDER BY n.nspname, c.relname
