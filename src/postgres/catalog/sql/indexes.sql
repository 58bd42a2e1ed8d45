-- The B-tree indexes of the relation $1 that start with a plain column, the primary key first.
SELECT json_build_object(
    'columns', plain.names,
    'is_unique', i.indisunique AND i.indnkeyatts = cardinality(plain.names),
    'predicate', pg_get_expr(i.indpred, i.indrelid)
)
FROM pg_index i
JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam, LATERAL (
    SELECT array_agg(a.attname ORDER BY place) FROM generate_series(0, i.indnkeyatts - 1) place
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[place]
    WHERE 0 <> ALL ((i.indkey::int2[])[0:place])
) AS plain (names)
WHERE i.indrelid = $1::int8::oid AND i.indisvalid AND m.amname = 'btree' AND plain.names IS NOT NULL
ORDER BY i.indisprimary DESC, i.indpred IS NOT NULL, i.indkey[0]
