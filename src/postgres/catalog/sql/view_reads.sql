-- The columns that the views $1 read, with their relations. A NULL column stands for the whole row.
-- pg_depend does not show a reference to a whole row. The rule's tree lists what needs the right to
-- SELECT, with 7 added to each column's number.
WITH rules AS (
    SELECT oid, ev_action::text AS tree FROM pg_rewrite WHERE ev_class = ANY ($1::int8[]::oid[]) AND ev_type = '1'
), reads (relation, number) AS (
    SELECT substring(entry FROM '^\d+')::oid, bit::integer - 7
    FROM rules, unnest(string_to_array(tree, ' :relid ')) entry,
        unnest(string_to_array(substring(entry FROM ' :selectedCols \(b ([\d ]+)\)'), ' ')) bit
    UNION
    SELECT refobjid, refobjsubid FROM rules JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = rules.oid
    WHERE refclassid = 'pg_class'::regclass AND refobjsubid <> 0
)
SELECT json_build_array(relation::int8, attname)
FROM reads LEFT JOIN pg_attribute ON attrelid = relation AND attnum = number AND attnum > 0
WHERE relation IS NOT NULL
