-- Lets the database's owner dump it, whoever installed Levee. Postgres 13 has no pg_database_owner.
DO $$
DECLARE
    owner regrole := coalesce(
        to_regrole('pg_database_owner'),
        (SELECT datdba::regrole FROM pg_database WHERE datname = current_database())
    );
BEGIN
    EXECUTE format('GRANT USAGE ON SCHEMA levee TO %s', owner);
    EXECUTE format('GRANT SELECT ON ALL TABLES IN SCHEMA levee TO %s', owner);
    EXECUTE format('GRANT SELECT ON ALL SEQUENCES IN SCHEMA levee TO %s', owner);
END $$;
