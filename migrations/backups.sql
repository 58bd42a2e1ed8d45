-- Lets the database's owner dump it, whoever installed Levee. Postgres 13 has no pg_database_owner.
-- A role that may read every table that has any grant may also read those that have just been added.
DO $$
DECLARE
    reader regrole;
BEGIN
    FOR reader IN
        SELECT coalesce(to_regrole('pg_database_owner'), datdba) FROM pg_database WHERE datname = current_database()
        UNION
        (WITH granted AS (
            SELECT oid, relacl FROM pg_class
            WHERE relnamespace = 'levee'::regnamespace AND relkind = 'r' AND relacl IS NOT NULL
        )
        SELECT grantee FROM granted, aclexplode(relacl) WHERE privilege_type = 'SELECT' AND grantee <> 0
        GROUP BY grantee HAVING count(DISTINCT oid) = (SELECT count(*) FROM granted))
    LOOP
        EXECUTE format('GRANT USAGE ON SCHEMA levee TO %s', reader);
        EXECUTE format('GRANT SELECT ON ALL TABLES IN SCHEMA levee TO %s', reader);
        EXECUTE format('GRANT SELECT ON ALL SEQUENCES IN SCHEMA levee TO %s', reader);
    END LOOP;
END $$;
