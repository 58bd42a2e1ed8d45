-- The tables of the change feed. All are unlogged, so no publication takes one in, and none needs a
-- row that a dump could leave out.
--
-- Like each script in this folder, this one can be run again, also over any earlier version.

-- A DBA may have made the schema for a role that cannot, and for that role IF NOT EXISTS would fail.
DO $$ BEGIN
    IF to_regnamespace('levee') IS NULL THEN
        CREATE SCHEMA levee;
    END IF;
END $$;

-- Whoever uses the schema locks this view first, so doing the same here rules out a deadlock.
ALTER VIEW IF EXISTS levee.current RESET (security_barrier);

-- The log is two tables. One takes new rows, so that the other can be truncated beside any writers.
--
-- `source` is a hash of a table's name. `changed` has a bit for each group of columns that changed; it
-- is -1 for an insert or a delete, and NULL if any row may have changed. `before` and `after` are the
-- values that tags use, joined by slashes. The trigger's function says which groups and values those are.
-- Vacuum must not truncate the files: that would take a lock which writers wait for.
DO $$
DECLARE
    name text;
BEGIN
    -- IF NOT EXISTS would lock the application's writers out even where the index is there.
    FOREACH name IN ARRAY ARRAY['log_1', 'log_2'] LOOP
        EXECUTE format(
            'CREATE UNLOGGED TABLE IF NOT EXISTS levee.%I (xid xid8 NOT NULL, source bigint NOT NULL, '
            'changed bigint, before text, after text) WITH (vacuum_truncate = false)', name);
        IF to_regclass(format('levee.%s_xid', name)) IS NULL THEN
            EXECUTE format('CREATE INDEX %s_xid ON levee.%1$I (xid)', name);
        END IF;
    END LOOP;
END $$;
CREATE OR REPLACE VIEW levee.changes AS TABLE levee.log_1 UNION ALL TABLE levee.log_2;

-- The number of the table that takes new rows, or 0 while the log is full.
CREATE SEQUENCE IF NOT EXISTS levee.open_log MINVALUE 0 START 1;
DO $$ BEGIN
    PERFORM setval('levee.open_log', 1) FROM levee.open_log WHERE NOT is_called;
END $$;

-- Gets a new value from each writer that found the log full and so logged nothing.
CREATE SEQUENCE IF NOT EXISTS levee.overflow;

-- A standby cannot read the tables here. It has the current incarnation's history once it has replayed this.
CREATE SEQUENCE IF NOT EXISTS levee.mark MINVALUE 0;

-- One unbroken history of the log. A crash or a failover empties this table. `awaited` are the
-- transactions that were open when it began, and whose changes may not be in the log.
CREATE UNLOGGED TABLE IF NOT EXISTS levee.incarnation (
    token uuid NOT NULL,
    started timestamptz NOT NULL,
    database oid NOT NULL,
    log_file oid NOT NULL,
    overflow bigint NOT NULL,
    horizon pg_snapshot NOT NULL
);
ALTER TABLE levee.incarnation ADD IF NOT EXISTS second_log_file oid, ADD IF NOT EXISTS awaited xid8[];

-- The table's file as the caller's snapshot sees it. pg_relation_filenode is faster, but may be ahead of that.
CREATE OR REPLACE FUNCTION levee.file_in_snapshot(relation regclass) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT relfilenode FROM pg_catalog.pg_class WHERE oid = relation);
END $$;

-- A second row comes from a restore, which ends the history too.
CREATE OR REPLACE VIEW levee.current AS
SELECT * FROM levee.incarnation
WHERE started = pg_postmaster_start_time()
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND (log_file = pg_relation_filenode('levee.log_1') OR log_file = levee.file_in_snapshot('levee.log_1'))
  AND (second_log_file = pg_relation_filenode('levee.log_2') OR second_log_file = levee.file_in_snapshot('levee.log_2'))
  AND (SELECT count(*) FROM levee.incarnation) = 1;

-- Candidates for the next horizon, each with the token of the incarnation that it was taken in.
CREATE UNLOGGED TABLE IF NOT EXISTS levee.snapshots (
    taken_at timestamptz NOT NULL,
    snapshot pg_snapshot NOT NULL
);
ALTER TABLE levee.snapshots ADD IF NOT EXISTS token uuid;

-- The schema's version is the name of this constraint, whose table and column stay empty. It is a
-- foreign key because a restore drops those first and creates them last, after the triggers. So
-- while the column is there without it, gateways know to keep out of a restore's way.
CREATE UNLOGGED TABLE IF NOT EXISTS levee.versions (number integer PRIMARY KEY);
ALTER TABLE levee.snapshots DROP CONSTRAINT IF EXISTS version_3, DROP CONSTRAINT IF EXISTS version_4,
    ADD IF NOT EXISTS version integer;
DO $$ BEGIN
    IF to_regclass('levee.versions_pkey') IS NULL THEN
        ALTER TABLE levee.versions ADD PRIMARY KEY (number);
    END IF;
END $$;
ALTER TABLE levee.snapshots ADD CONSTRAINT version_4 FOREIGN KEY (version) REFERENCES levee.versions;
