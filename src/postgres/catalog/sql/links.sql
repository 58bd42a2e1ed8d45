-- The table $1's own end of each foreign key between it and one of the tables $2, after that table's oid. A key
-- from the table to itself has two. A key with a PERIOD joins by overlap, which embedding does not offer. Only
-- Postgres 18 has those.
WITH keys AS (
    SELECT * FROM pg_constraint k
    WHERE contype = 'f' AND $1::int8::oid IN (conrelid, confrelid) AND (to_json(k) ->> 'conperiod')::boolean IS NOT TRUE
), ends (oid, conname, is_referencing, numbers, other) AS (
    SELECT oid, conname, true, conkey, confrelid FROM keys WHERE conrelid = $1::int8::oid
    UNION ALL
    SELECT oid, conname, false, confkey, conrelid FROM keys WHERE confrelid = $1::int8::oid
)
SELECT other::int8, json_build_object(
    'id', oid::int8, 'constraint', conname,
    'columns', ARRAY(
        SELECT attname FROM unnest(numbers) WITH ORDINALITY AS listed (attnum, place)
        JOIN pg_attribute USING (attnum) WHERE attrelid = $1::int8::oid ORDER BY place
    ),
    'end', CASE WHEN NOT is_referencing THEN 'Referenced' WHEN EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = $1::int8::oid AND contype IN ('p', 'u') AND conkey <@ numbers
    ) THEN 'UniquelyReferencing' ELSE 'Referencing' END
)
FROM ends WHERE other = ANY ($2::int8[]::oid[]) ORDER BY conname, is_referencing, oid
