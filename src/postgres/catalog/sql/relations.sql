-- The relation named $1, then all its partitions and heirs.
WITH RECURSIVE root AS (
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't'
      AND (n.nspname || '.' || c.relname = $1 OR c.relname::text = $1 AND pg_table_is_visible(c.oid))
    ORDER BY c.relname::text = $1 LIMIT 1
), family AS (
    SELECT oid FROM root
    UNION
    SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid
)
SELECT json_build_object(
    'oid', c.oid::int8, 'schema_oid', n.oid::int8, 'schema', n.nspname, 'name', c.relname, 'kind', c.relkind,
    'has_heirs', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
    'has_default_partition', EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = c.oid AND partdefid <> 0),
    'is_ours', pg_has_role(c.relowner, 'USAGE')
)
FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
ORDER BY c.oid NOT IN (SELECT oid FROM root), c.oid
