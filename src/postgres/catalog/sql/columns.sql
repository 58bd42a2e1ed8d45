-- The columns of the relation $1, and then one for each of the names $2 with the types $3. Each comes with the type
-- that lies under its domains and arrays.
WITH RECURSIVE attributes AS (
    SELECT attnum::int8, attname::text, atttypid, atttypmod, attcollation, attnotnull, atthasdef, attidentity, attgenerated
    FROM pg_attribute WHERE attrelid = $1::int8::oid AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT 2000 + place, name, oid, -1, typcollation, false, false, '', ''
    FROM unnest($2::text[], $3::int8[]::oid[]) WITH ORDINALITY AS listed (name, oid, place) JOIN pg_type USING (oid)
), under AS (
    SELECT attnum, atttypid AS oid, false AS is_array, 0 AS depth FROM attributes
    UNION ALL
    SELECT attnum, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
        is_array OR t.typtype <> 'd', depth + 1
    FROM under JOIN pg_type t USING (oid) WHERE t.typtype = 'd' OR t.typelem <> 0 AND t.typlen = -1
), base AS (
    SELECT DISTINCT ON (attnum) * FROM under ORDER BY attnum, depth DESC
)
SELECT json_build_object(
    'name', a.attname, 'type_oid', a.atttypid::int8, 'type_sql', format_type(a.atttypid, a.atttypmod),
    'base', t.typname, 'base_sql', format_type(t.oid, -1), 'is_array', base.is_array,
    'type_modifier', a.atttypmod,
    'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
    'is_nullable', NOT a.attnotnull,
    'has_default', a.atthasdef OR a.attidentity <> '',
    'is_generated', a.attgenerated <> '' OR a.attidentity = 'a',
    'may_be_large', t.typlen = -1 AND (t.typname NOT IN ('varchar', 'bpchar') OR a.atttypmod NOT BETWEEN 0 AND 500)
        AND t.typname <> 'numeric' OR base.is_array,
    'is_virtual', a.attgenerated = 'v',
    'collation', (SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = a.attcollation),
    'is_case_blind', t.typname = 'citext'
        OR EXISTS (SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic)
)
FROM base JOIN pg_type t USING (oid) JOIN attributes a USING (attnum)
ORDER BY a.attnum
