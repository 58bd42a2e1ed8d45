-- The foreign keys and GIN indexes of the relation $1.
SELECT json_build_object(
    'foreign_keys', ARRAY(
        SELECT json_build_object(
            'table', confrelid::int8,
            'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)),
            'referenced', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey))
        )
        FROM pg_constraint k
        WHERE contype = 'f' AND conrelid = $1::int8::oid AND (to_json(k) ->> 'conperiod')::boolean IS NOT TRUE
        ORDER BY conname
    ),
    'searchable', ARRAY(
        SELECT DISTINCT attname FROM pg_index
        JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = c.relam
        JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
        WHERE indrelid = $1::int8::oid AND indisvalid AND indpred IS NULL AND amname = 'gin'
    )
)
