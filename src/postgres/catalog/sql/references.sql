-- The foreign keys of the table $1, and those that only some of its partitions have. Each has the names of the table
-- that it refers to, of that table's partitions and of the tables that it is a partition of, both with their schema
-- and, where that is enough, without.
WITH RECURSIVE written (oid) AS (
    SELECT $1::int8::oid UNION SELECT inhrelid FROM written JOIN pg_inherits ON inhparent = written.oid
), keys AS (
    SELECT conname, conrelid, confrelid, ARRAY(
        SELECT attname FROM unnest(k.conkey) WITH ORDINALITY AS listed (attnum, place)
        JOIN pg_attribute USING (attnum) WHERE attrelid = k.conrelid ORDER BY place
    ) AS columns, ARRAY(
        SELECT attname FROM unnest(k.confkey) WITH ORDINALITY AS listed (attnum, place)
        JOIN pg_attribute USING (attnum) WHERE attrelid = k.confrelid ORDER BY place
    ) AS referenced
    FROM pg_constraint k WHERE conrelid = ANY (ARRAY(TABLE written)) AND contype = 'f'
        -- A key has a copy for each partition at either end.
        AND NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = k.conparentid AND p.conrelid IN (TABLE written))
)
SELECT json_build_object(
    'columns', columns, 'referenced', referenced,
    'collations', ARRAY(
        SELECT CASE WHEN c.oid IS NULL THEN '' ELSE format(' COLLATE %s.%I', collnamespace::regnamespace, collname) END
        FROM unnest(referenced) WITH ORDINALITY AS listed (attname, place)
        JOIN pg_attribute USING (attname) LEFT JOIN pg_collation c ON c.oid = attcollation
        WHERE attrelid = keys.confrelid ORDER BY place
    ),
    'partitions', CASE WHEN bool_and(conrelid <> $1::int8::oid) THEN array_agg(conrelid::int8) ELSE '{}' END,
    'tables', ARRAY(
        WITH RECURSIVE below (oid) AS (
            SELECT keys.confrelid UNION SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = below.oid
        )
        SELECT name FROM (TABLE below UNION SELECT relid FROM pg_partition_ancestors(keys.confrelid)) AS family
        JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace,
        LATERAL (VALUES (n.nspname || '.' || c.relname, true), (c.relname::text, pg_table_is_visible(c.oid)))
            AS names (name, is_enough)
        WHERE is_enough
    )
)
FROM keys GROUP BY columns, confrelid, referenced ORDER BY min(conname::text)
