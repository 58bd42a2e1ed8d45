-- Every type that the types $1 are or hold, however deep. Postgres 13 has no rngmultitypid.
WITH RECURSIVE ranges (oid, subtype) AS (
    SELECT unnest(ARRAY[rngtypid, (to_json(r) ->> 'rngmultitypid')::oid]), rngsubtype FROM pg_range r
), used (oid) AS (
    SELECT unnest($1::int8[]::oid[])
    UNION
    SELECT parts.oid FROM used JOIN pg_type t USING (oid), LATERAL (
        VALUES (t.typbasetype), (t.typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION ALL SELECT subtype FROM ranges WHERE oid = t.oid
    ) AS parts (oid)
)
SELECT json_build_object(
    'oid', t.oid::int8, 'name', t.typname,
    'kind', CASE
        WHEN t.typtype = 'd' THEN 'domain' WHEN t.typtype = 'c' THEN 'composite' WHEN t.typtype = 'e' THEN 'enum'
        WHEN t.typtype IN ('r', 'm') THEN 'range' WHEN t.typinput = 'array_in'::regproc THEN 'array' ELSE 'base'
    END,
    'inner', coalesce(nullif(t.typbasetype, 0), nullif(t.typelem, 0), (SELECT subtype FROM ranges WHERE oid = t.oid))::int8,
    'inner_sql', format_type(nullif(t.typbasetype, 0), t.typtypmod),
    'modifier', t.typtypmod, 'is_required', t.typnotnull, 'delimiter', t.typdelim,
    'has_json_cast', EXISTS (SELECT FROM pg_cast WHERE castsource = t.oid AND casttarget = 'json'::regtype),
    'relation', nullif(t.typrelid, 0)::int8,
    'fields', ARRAY(
        SELECT json_build_array(attname, atttypid::int8, atttypmod) FROM pg_attribute
        WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    )
)
FROM used JOIN pg_type t USING (oid)
