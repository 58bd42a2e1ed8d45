-- The table $1's own end of each foreign key to or from it, after the names by which a setting can mean the other table.
-- A key from the table to itself has two. A key with a PERIOD joins by overlap, which embedding does not offer. Only
-- Postgres 18 has those.
WITH keys AS (
    SELECT * FROM pg_constraint k
    WHERE contype = 'f' AND $1::int8::oid IN (conrelid, confrelid) AND (to_json(k) ->> 'conperiod')::boolean IS NOT TRUE
), uniques AS (
    SELECT contype, conkey FROM pg_constraint WHERE conrelid = $1::int8::oid AND contype IN ('p', 'u')
), ends (oid, conname, is_referencing, numbers, other) AS (
    SELECT oid, conname, true, conkey, confrelid FROM keys WHERE conrelid = $1::int8::oid
    UNION ALL
    SELECT oid, conname, false, confkey, conrelid FROM keys WHERE confrelid = $1::int8::oid
)
SELECT (
    SELECT array_remove(ARRAY[nspname || '.' || relname, CASE WHEN pg_table_is_visible(c.oid) THEN relname::text END], NULL)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = other
), json_build_object(
    'id', oid::int8, 'constraint', conname,
    'columns', ARRAY(
        SELECT attname FROM unnest(numbers) WITH ORDINALITY AS listed (attnum, place)
        JOIN pg_attribute USING (attnum) WHERE attrelid = $1::int8::oid ORDER BY place
    ),
    'end', CASE WHEN NOT is_referencing THEN 'Referenced' WHEN EXISTS (
        SELECT FROM uniques WHERE conkey <@ numbers
    ) THEN 'UniquelyReferencing' ELSE 'Referencing' END,
    'is_in_primary_key', EXISTS (SELECT FROM uniques WHERE contype = 'p' AND conkey @> numbers),
    'is_unique_by_part', is_referencing AND EXISTS (SELECT FROM uniques WHERE conkey <@ numbers)
        AND NOT EXISTS (SELECT FROM uniques WHERE conkey <@ numbers AND conkey @> numbers)
)
FROM ends ORDER BY conname, is_referencing, oid
