-- What Postgres has made of a resource's `where`, which is the predicate of the index levee_where.
SELECT json_build_object(
    'printed', pg_get_expr(indpred, indrelid),
    'objects', ARRAY(SELECT refobjid::int8 FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refclassid <> 'pg_class'::regclass),
    'column_numbers', ARRAY(SELECT greatest(found[1]::integer, 0)
        FROM regexp_matches(indpred::text, ' :varattno (-?\d+)', 'g') found)
)::text
FROM pg_index WHERE indexrelid = 'pg_temp.levee_where'::regclass
