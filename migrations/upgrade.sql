-- Retires schema 2, without a lock on any of the application's tables or on the log that they write to.
-- Its triggers do nothing from here on. They are dropped one table at a time, and then its log.
DROP FUNCTION IF EXISTS levee.poll(uuid, pg_snapshot, integer), levee.logged(integer);
DROP TABLE IF EXISTS levee.migrations;
DO $$
DECLARE
    function regprocedure;
BEGIN
    FOR function IN
        SELECT oid FROM pg_proc WHERE pronamespace = 'levee'::regnamespace AND proname ~ '^levee_[0-9a-f]{16}$'
    LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql AS %L',
            function, 'BEGIN RETURN NULL; END');
    END LOOP;
END $$;
