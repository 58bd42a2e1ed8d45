-- What the objects $1 use beside Postgres's own: the types that their columns, their views or they themselves hold,
-- however deep, and the collations of their columns. A composite type also gives its relation, which has the
-- columns. Postgres 13 has no rngmultitypid.
WITH RECURSIVE ranges (oid, subtype) AS (
    SELECT unnest(ARRAY[rngtypid, (to_json(r) ->> 'rngmultitypid')::oid]), rngsubtype FROM pg_range r
), used (oid) AS (
    SELECT unnest(ARRAY[atttypid, attcollation]) FROM pg_attribute WHERE attrelid = ANY ($1::int8[]::oid[]) AND attnum > 0
    UNION
    SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
    WHERE ev_class = ANY ($1::int8[]::oid[]) AND refclassid = 'pg_type'::regclass
    UNION
    SELECT oid FROM pg_type WHERE oid = ANY ($1::int8[]::oid[])
    UNION
    SELECT parts.oid FROM used JOIN pg_type t USING (oid), LATERAL (
        VALUES (t.typbasetype), (t.typelem), (t.typrelid)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION ALL SELECT subtype FROM ranges WHERE oid = t.oid
    ) AS parts (oid)
)
SELECT to_json(oid::int8) FROM used WHERE oid >= 16384
