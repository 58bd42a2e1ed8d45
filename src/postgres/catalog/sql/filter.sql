-- What Postgres has made of a resource's `where`, which is the check of the only temporary table.
SELECT json_build_object(
    'printed', pg_get_expr(conbin, conrelid),
    'objects', ARRAY(SELECT refobjid::int8 FROM pg_depend
        WHERE classid = 'pg_constraint'::regclass AND objid = k.oid AND refclassid <> 'pg_class'::regclass)
)::text
FROM pg_constraint k WHERE conname = 'levee_where' AND connamespace = pg_my_temp_schema()
