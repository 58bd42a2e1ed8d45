-- The B-tree indexes of the relation $1 that start with a plain column, the primary key first.
SELECT json_build_object(
    'column', a.attname,
    'is_unique', i.indisunique AND i.indnkeyatts = 1,
    'predicate', pg_get_expr(i.indpred, i.indrelid)
)
FROM pg_index i
JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam
WHERE i.indrelid = $1::int8::oid AND i.indisvalid AND m.amname = 'btree'
ORDER BY i.indisprimary DESC, i.indpred IS NOT NULL, a.attnum
