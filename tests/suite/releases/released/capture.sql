CREATE OR REPLACE FUNCTION levee.{name}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS ${name}$
{marker}
DECLARE
    old_key text;
    new_key text;
BEGIN
    IF pg_relation_size('levee.log', 'main') > levee.max_log_size() THEN
        -- The repair waits for this lock. Not nextval: that would change the session's lastval().
        LOCK levee.log IN ROW EXCLUSIVE MODE;
        PERFORM setval('levee.overflow', pg_current_xact_id()::text::bigint);
        RETURN NULL;
    END IF;
    BEGIN
        new_key := {new};
        old_key := {old};
    EXCEPTION WHEN OTHERS THEN
        -- The column was renamed, dropped or retyped: log NULL, which means every key.
        new_key := NULL;
    END;
    IF new_key IS DISTINCT FROM '' THEN
        INSERT INTO levee.log (source, key) VALUES ({source}, new_key);
    END IF;
    IF old_key <> new_key AND old_key <> '' THEN
        INSERT INTO levee.log (source, key) VALUES ({source}, old_key);
    END IF;
    RETURN NULL;
END ${name}$;
