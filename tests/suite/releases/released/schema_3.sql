-- Run this as the tables' owner or a superuser. If a lock times out, run it again.
BEGIN;
SET LOCAL lock_timeout = '300ms'; SET LOCAL client_min_messages = error;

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
ALTER TABLE levee.snapshots DROP CONSTRAINT IF EXISTS version_3, ADD IF NOT EXISTS version integer;
DO $$ BEGIN
    IF to_regclass('levee.versions_pkey') IS NULL THEN
        ALTER TABLE levee.versions ADD PRIMARY KEY (number);
    END IF;
END $$;
ALTER TABLE levee.snapshots ADD CONSTRAINT version_3 FOREIGN KEY (version) REFERENCES levee.versions;

-- Retires schema 2, without a lock on any of the application's tables or on the log that they write to.
-- Its gateways go on reading and writing, without their caches. `levee migrate --prune` removes the rest.
DO $$
DECLARE
    function regprocedure;
BEGIN
    IF to_regprocedure('levee.poll(uuid, pg_snapshot, integer)') IS NULL THEN
        RETURN;
    END IF;
    -- A gateway whose polls fail vouches for nothing, and repairs no trigger.
    DROP FUNCTION levee.poll(uuid, pg_snapshot, integer);
    -- It counts these rows, and from three on it asks to be upgraded. No publication takes them in.
    DROP TABLE IF EXISTS levee.migrations;
    CREATE UNLOGGED TABLE levee.migrations AS SELECT generate_series(1, 3) AS version;
    FOR function IN
        SELECT oid FROM pg_proc WHERE pronamespace = 'levee'::regnamespace AND proname ~ '^levee_[0-9a-f]{16}$'
    LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql AS %L',
            function, 'BEGIN RETURN NULL; END');
    END LOOP;
END $$;

-- What writes to the log, keeps it within its cap, prunes it and repairs it.

CREATE OR REPLACE FUNCTION levee.log_size() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN pg_relation_size('levee.log_1', 'main') + pg_relation_size('levee.log_1_xid', 'main')
        + pg_relation_size('levee.log_2', 'main') + pg_relation_size('levee.log_2_xid', 'main');
END $$;

-- Adds a row to the log, unless that is full. Says whether it did.
CREATE OR REPLACE FUNCTION levee.append(source bigint, changed bigint, before text, after text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    open bigint := pg_sequence_last_value('levee.open_log');
BEGIN
    IF open = 1 AND levee.log_size() <= levee.max_log_size() THEN
        INSERT INTO levee.log_1 VALUES (pg_current_xact_id(), source, changed, before, after);
    ELSIF open = 2 AND levee.log_size() <= levee.max_log_size() THEN
        INSERT INTO levee.log_2 VALUES (pg_current_xact_id(), source, changed, before, after);
    ELSE
        -- The repair finds this transaction by its lock on the sequence. Not nextval: that would change
        -- the session's lastval().
        PERFORM pg_current_xact_id(), setval('levee.overflow', (extract(epoch FROM clock_timestamp()) * 1e6)::bigint);
        PERFORM setval('levee.open_log', 0) WHERE open > 0;
        RETURN false;
    END IF;
    RETURN true;
END $$;

-- A trigger calls this for one change in 128, and for any that it cannot log by itself. After 80 calls
-- for one table in one transaction, it logs that any row of the table may have changed.
--
-- The count is in a setting that ends with the transaction, or with a savepoint that is rolled back. It
-- holds the transaction's id and a dot for each call, or the id alone once nothing more need be logged.
-- Any role can set it, so no value of it is an error, and one without this id counts for nothing.
CREATE OR REPLACE FUNCTION levee.append_and_count(source bigint, changed bigint, before text, after text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    setting text := 'levee.changes_' || source;
    own_id text := pg_current_xact_id();
    tally text := own_id;
BEGIN
    IF starts_with(current_setting(setting, true), own_id || '.') THEN
        tally := current_setting(setting);
    END IF;
    IF changed IS NULL OR length(tally) - length(own_id) >= 80 THEN
        PERFORM levee.append(source, NULL, NULL, NULL), set_config(setting, own_id, true);
    ELSIF levee.append(source, changed, before, after) THEN
        PERFORM set_config(setting, tally || '.', true);
    ELSE
        PERFORM set_config(setting, own_id, true);
    END IF;
END $$;

-- Starts a new incarnation if there is none, or if the log has overflowed. A full log stays so while
-- anyone holds a lock on it.
CREATE OR REPLACE FUNCTION levee.renew() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
DECLARE
    seen bigint;
    open_xids xid8[];
BEGIN
    LOCK levee.incarnation IN EXCLUSIVE MODE;
    IF EXISTS (SELECT FROM levee.current WHERE overflow = (SELECT last_value FROM levee.overflow)) THEN
        RETURN;
    END IF;
    IF coalesce(pg_sequence_last_value('levee.open_log'), 0) = 0 THEN
        -- No new writer or poll goes near a full log, so those who hold it end by themselves. Only a
        -- vacuum is waited for, which Postgres cancels after a second.
        IF EXISTS (
            SELECT FROM pg_locks
            WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
              AND relation IN ('levee.log_1'::regclass, 'levee.log_2'::regclass) AND mode <> 'ShareUpdateExclusiveLock'
        ) THEN
            RETURN;
        END IF;
        SET LOCAL lock_timeout = '1200ms';
        TRUNCATE levee.log_1, levee.log_2;
        PERFORM setval('levee.open_log', 1);
    ELSE
        BEGIN
            -- A restore may have brought rows of another history. They do no harm if they have to stay.
            LOCK levee.log_1, levee.log_2 NOWAIT;
            TRUNCATE levee.log_1, levee.log_2;
        EXCEPTION WHEN lock_not_available THEN
        END;
    END IF;

    -- In this order: whoever overflows too late to be seen in pg_locks changes the sequence again.
    seen := (SELECT last_value FROM levee.overflow);
    PERFORM pg_current_xact_id();
    -- A prepared transaction has no pid. Its rows are lost if it was prepared before a crash.
    -- pg_locks has ids of 32 bits, whose age gives the rest.
    WITH locks AS (TABLE pg_locks), unlogged AS (
        SELECT virtualtransaction FROM locks
        WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND mode = 'RowExclusiveLock'
          AND (relation = 'levee.overflow'::regclass
            OR pid IS NULL AND relation IN ('levee.log_1'::regclass, 'levee.log_2'::regclass))
    )
    SELECT array_agg((pg_current_xact_id()::text::bigint - age(transactionid))::text::xid8) INTO open_xids
    FROM locks WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND virtualtransaction IN (TABLE unlogged);

    DELETE FROM levee.snapshots;
    DELETE FROM levee.incarnation;
    INSERT INTO levee.incarnation (token, started, database, log_file, second_log_file, overflow, horizon, awaited)
    SELECT gen_random_uuid(), pg_postmaster_start_time(), oid, pg_relation_filenode('levee.log_1'),
        pg_relation_filenode('levee.log_2'), seen, pg_current_snapshot(), open_xids
    FROM pg_database WHERE datname = current_database();
    -- A dump of the schema alone leaves this table empty.
    IF to_regclass('levee.installation') IS NOT NULL THEN
        INSERT INTO levee.installation SELECT WHERE NOT EXISTS (SELECT FROM levee.installation);
    END IF;
END $$;

-- Saves a snapshot, and makes the newest one that is older than `retention` the horizon.
CREATE OR REPLACE FUNCTION levee.advance(retention interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known uuid;
BEGIN
    SELECT token INTO known FROM levee.current FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    INSERT INTO levee.snapshots (taken_at, snapshot, token) SELECT clock_timestamp(), pg_current_snapshot(), known
    WHERE NOT EXISTS (SELECT FROM levee.snapshots WHERE taken_at > now() - retention / 40);
    WITH old AS (DELETE FROM levee.snapshots WHERE taken_at < now() - retention RETURNING snapshot, token),
    newest AS (SELECT snapshot FROM old WHERE token = known ORDER BY levee.position_of(snapshot) DESC LIMIT 1)
    UPDATE levee.incarnation SET horizon = newest.snapshot FROM newest
    WHERE levee.position_of(newest.snapshot) > levee.position_of(horizon);
END $$;

-- Deletes up to `most` rows that the horizon sees from each table of the log, and says how many.
CREATE OR REPLACE FUNCTION levee.prune(most integer) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    seen pg_snapshot;
    log regclass;
    deleted integer;
    total integer := 0;
BEGIN
    SELECT horizon INTO seen FROM levee.current FOR UPDATE SKIP LOCKED;
    FOREACH log IN ARRAY ARRAY['levee.log_1', 'levee.log_2'] LOOP
        EXIT WHEN seen IS NULL;
        EXECUTE format('DELETE FROM %s WHERE ctid = ANY (ARRAY(SELECT ctid FROM %1$s '
            'WHERE xid < pg_snapshot_xmax($1) AND pg_visible_in_snapshot(xid, $1) LIMIT $2))', log) USING seen, most;
        GET DIAGNOSTICS deleted = ROW_COUNT;
        total := total + deleted;
    END LOOP;
    RETURN total;
END $$;

-- Gives back the space that a burst has left. Writers move on from a table that is large and nine tenths
-- empty, and a later call truncates it once it has no rows. A steady load never comes to that, because
-- a standby has to wait for its backups, or cancel them, before it can replay a TRUNCATE.
CREATE OR REPLACE FUNCTION levee.shrink() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    number bigint;
    open regclass;
    closed regclass;
    has_rows boolean;
    ten_rows_bytes CONSTANT integer := 1000;
    other bigint;
BEGIN
    PERFORM FROM levee.current FOR UPDATE SKIP LOCKED;
    number := pg_sequence_last_value('levee.open_log');
    IF NOT FOUND OR coalesce(number, 0) = 0 THEN
        RETURN;
    END IF;
    other := CASE number WHEN 1 THEN 2 ELSE 1 END;
    open := ('levee.log_' || number)::regclass;
    closed := ('levee.log_' || other)::regclass;
    IF pg_relation_size(closed) = 0 THEN
        PERFORM setval('levee.open_log', other)
        WHERE pg_relation_size(open) > greatest(levee.max_log_size() / 32, pg_stat_get_live_tuples(open) * ten_rows_bytes);
        RETURN;
    END IF;
    -- It is locked only if it looks empty, and then looked at again. The index spares reading its dead rows.
    FOR look IN 1..2 LOOP
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE xid >= ''0'')', closed) INTO has_rows;
        IF has_rows THEN
            RETURN;
        END IF;
        EXECUTE format('LOCK %s NOWAIT', closed);
    END LOOP;
    EXECUTE format('TRUNCATE %s', closed);
    UPDATE levee.incarnation
    SET log_file = CASE number WHEN 2 THEN pg_relation_filenode(closed) ELSE log_file END,
        second_log_file = CASE number WHEN 1 THEN pg_relation_filenode(closed) ELSE second_log_file END;
EXCEPTION WHEN lock_not_available THEN
    RETURN;
END $$;

REVOKE EXECUTE ON FUNCTION levee.renew, levee.advance, levee.prune, levee.shrink FROM PUBLIC;

-- What gateways ask: who is answering, what has changed, and whether the catalog is the same.

-- Whether a session that began now could write. ALTER DATABASE and ALTER ROLE do not reach those
-- that are open, so their settings are read too, the most specific first.
CREATE OR REPLACE FUNCTION levee.is_writable() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean THEN
        RETURN false;
    END IF;
    RETURN (
        SELECT split_part(setting, '=', 2)::boolean FROM pg_db_role_setting, unnest(setconfig) setting
        WHERE starts_with(setting, 'default_transaction_read_only=')
          AND (setdatabase = 0 OR setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database()))
          AND (setrole = 0 OR setrole = (SELECT oid FROM pg_roles WHERE rolname = session_user))
        ORDER BY setrole = 0, setdatabase = 0 LIMIT 1
    ) IS NOT TRUE;
END $$;

-- The count of finished transactions: a snapshot sees all that one with a lower position sees.
-- The third part of a snapshot's text lists the open ones. That is faster to count than pg_snapshot_xip.
CREATE OR REPLACE FUNCTION levee.position_of(snapshot pg_snapshot) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN pg_catalog.pg_snapshot_xmax(snapshot)::text::bigint
        - cardinality(string_to_array(split_part(snapshot::text, ':', 3), ','));
END $$;

-- What decides whether the calling statement is believed. A standby cannot read unlogged tables.
-- Every load calls this, so it runs one small query in all.
CREATE OR REPLACE FUNCTION levee.server() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN '{}';
    END IF;
    RETURN json_build_object(
        'is_writable', CASE
            WHEN EXISTS (SELECT FROM pg_db_role_setting WHERE setconfig::text LIKE '%default_transaction_read_only%')
            THEN levee.is_writable() ELSE NOT current_setting('transaction_read_only')::boolean END,
        'incarnation', (SELECT token FROM levee.current),
        'position', levee.position_of(pg_current_snapshot())
    );
END $$;

-- The name of this database's write-behind queue and the secret that signs it; NULL if it has none.
-- A dump carries the id, and oids repeat between clusters, so it takes all three to tell a copy apart.
CREATE OR REPLACE FUNCTION levee.queue_identity() RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_table_privilege(to_regclass('levee.installation'), 'SELECT') IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT ARRAY[concat_ws('.', i.id, d.oid, c.system_identifier), i.secret::text]
        FROM levee.installation i, pg_database d, pg_control_system() c
        WHERE d.datname = current_database() ORDER BY i.id LIMIT 1
    );
END $$;

-- The log's rows from the transactions `listed`, and from `first` and all later ones.
CREATE OR REPLACE FUNCTION levee.changes_by(listed xid8[], first xid8)
RETURNS TABLE (source bigint, changed bigint, before text, after text) LANGUAGE sql STABLE AS $$
    SELECT source, changed, before, after FROM levee.changes WHERE xid = ANY (listed)
    UNION ALL
    SELECT source, changed, before, after FROM levee.changes WHERE xid >= first
$$;

-- Up to `most` of those rows, from the sources that are `wanted`, with an array for each column. Where
-- there are more, the busiest sources are left out and named in `unlisted`.
CREATE OR REPLACE FUNCTION levee.list_changes(
    listed xid8[], first xid8, wanted bigint[], most integer,
    OUT sources bigint[], OUT masks bigint[], OUT befores text[], OUT afters text[], OUT unlisted bigint[]
) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    most_counted CONSTANT integer := 2000000;
    counted bigint;
BEGIN
    -- The usual poll is done in one pass.
    IF first IS NULL THEN
        SELECT count(*), array_agg(source), array_agg(changed), array_agg(before), array_agg(after)
        INTO counted, sources, masks, befores, afters
        FROM (SELECT * FROM levee.changes WHERE xid = ANY (listed) AND source = ANY (wanted) LIMIT most) c;
        IF counted < most THEN
            RETURN;
        END IF;
    END IF;

    WITH counts AS (
        SELECT source, count(*) FROM (SELECT source FROM levee.changes_by(listed, first) LIMIT most_counted) c
        GROUP BY source
    ), totals AS (
        SELECT source, sum(count) OVER (ORDER BY count, source) FROM counts WHERE source = ANY (wanted)
    )
    SELECT CASE WHEN sum(count) >= most_counted THEN wanted ELSE ARRAY(SELECT source FROM totals WHERE sum > most) END
    INTO unlisted FROM counts;
    wanted := ARRAY(SELECT unnest(wanted) EXCEPT SELECT unnest(unlisted));
    SELECT array_agg(source), array_agg(changed), array_agg(before), array_agg(after)
    INTO sources, masks, befores, afters
    FROM levee.changes_by(listed, first) WHERE wanted <> '{}' AND source = ANY (wanted);
END $$;

-- What was logged since the snapshot `since` of the incarnation `known`, or all of the log if that
-- incarnation is over. `is_listed` is false where that cannot be told, as after a gap.
-- STABLE, so that every statement in it shares the caller's snapshot.
CREATE OR REPLACE FUNCTION levee.poll(
    known uuid, since pg_snapshot, wanted bigint[], most integer,
    OUT token uuid, OUT snapshot pg_snapshot, OUT reached bigint, OUT horizon bigint,
    OUT overflowed boolean, OUT is_listed boolean,
    OUT sources bigint[], OUT masks bigint[], OUT befores text[], OUT afters text[], OUT unlisted bigint[]
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    files oid[];
    finished xid8[];
    first xid8;
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN;
    END IF;
    snapshot := pg_current_snapshot();
    reached := levee.position_of(snapshot);
    SELECT c.token, levee.position_of(c.horizon), ARRAY[c.log_file, c.second_log_file],
        c.overflow <> (SELECT last_value FROM levee.overflow)
            OR EXISTS (SELECT FROM unnest(c.awaited) x WHERE NOT pg_visible_in_snapshot(x, snapshot))
    INTO token, horizon, files, overflowed FROM levee.current c;
    -- A repair may be waiting to lock the log.
    IF overflowed IS NOT FALSE THEN
        RETURN;
    END IF;

    is_listed := token IS DISTINCT FROM known OR levee.position_of(since) >= horizon;
    IF token IS DISTINCT FROM known THEN
        first := '0';
    ELSIF snapshot::text = since::text OR NOT is_listed THEN
        RETURN;
    ELSE
        -- By equality where they are few: a range would wade through the rows of open transactions.
        IF pg_snapshot_xmax(snapshot)::text::bigint - pg_snapshot_xmax(since)::text::bigint > 10000 THEN
            first := pg_snapshot_xmax(since);
        END IF;
        finished := ARRAY(
            SELECT x FROM (
                SELECT pg_snapshot_xip(since)
                UNION ALL
                SELECT generate_series(
                    pg_snapshot_xmax(since)::text::bigint, pg_snapshot_xmax(snapshot)::text::bigint - 1
                )::text::xid8 WHERE first IS NULL
            ) AS candidates (x)
            WHERE pg_visible_in_snapshot(x, snapshot)
        );
    END IF;
    SELECT * INTO sources, masks, befores, afters, unlisted FROM levee.list_changes(finished, first, wanted, most);
    -- TRUNCATE hides rows even from an older snapshot.
    IF files <> ARRAY[pg_relation_filenode('levee.log_1'), pg_relation_filenode('levee.log_2')] THEN
        RAISE serialization_failure USING MESSAGE = 'the change log was truncated during the poll';
    END IF;
END $$;

-- What the calling transaction has logged, in the same form.
CREATE OR REPLACE FUNCTION levee.own_changes(
    most integer, OUT is_listed boolean,
    OUT sources bigint[], OUT masks bigint[], OUT befores text[], OUT afters text[], OUT unlisted bigint[]
) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    IF EXISTS (SELECT FROM levee.current WHERE overflow = (SELECT last_value FROM levee.overflow)) THEN
        SELECT count(*) < most, array_agg(source), array_agg(changed), array_agg(before), array_agg(after)
        INTO is_listed, sources, masks, befores, afters
        FROM (SELECT * FROM levee.changes WHERE xid = pg_current_xact_id() LIMIT most) c;
    END IF;
END $$;

-- A digest of the catalog rows that define a resource. `relations` are its tables, partitions and
-- views; `objects` are the schemas, types and functions that it uses, and whatever has columns. The
-- catalog pg_constraint among them stands for the tables' keys, and pg_ts_config for all of text search.
CREATE OR REPLACE FUNCTION levee.fingerprint(relations oid[], objects oid[]) RETURNS text
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN (
        SELECT encode(sha256(convert_to(coalesce(string_agg(part, ' ' ORDER BY part COLLATE "C"), ''), 'UTF8')), 'hex')
        FROM (
            SELECT concat('c', oid, '.', relfilenode, '.', xmin) FROM pg_class WHERE oid = ANY (relations)
            UNION ALL SELECT concat('i', inhrelid, '.', xmin) FROM pg_inherits WHERE inhparent = ANY (relations)
            UNION ALL SELECT concat('t', t.oid, '.', t.xmin, '.', p.xmin)
                FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
                WHERE t.tgrelid = ANY (relations) AND t.tgname LIKE 'levee\_%'
            UNION ALL SELECT concat('a', attrelid, '.', attnum, '.', xmin)
                FROM pg_attribute WHERE attrelid = ANY (objects) AND attnum > 0
            UNION ALL SELECT concat('r', oid, '.', xmin) FROM pg_rewrite WHERE ev_class = ANY (objects)
            UNION ALL SELECT concat('e', oid, '.', xmin) FROM pg_enum WHERE enumtypid = ANY (objects)
            UNION ALL SELECT concat('p', oid, '.', xmin) FROM pg_proc WHERE oid = ANY (objects)
            -- Not by xmin, which any GRANT on the schema changes.
            UNION ALL SELECT concat('n', oid, '.', has_schema_privilege(oid, 'USAGE'), nspname)
                FROM pg_namespace WHERE oid = ANY (objects)
            UNION ALL SELECT concat('k', oid, '.', xmin) FROM pg_constraint
                WHERE 'pg_constraint'::regclass = ANY (objects) AND conrelid = ANY (relations) AND contype IN ('f', 'p', 'u')
            -- pg_constraint has no index by the referenced table, but a foreign key has triggers there.
            UNION ALL SELECT concat('f', tgconstraint) FROM pg_trigger
                WHERE 'pg_constraint'::regclass = ANY (objects) AND tgrelid = ANY (relations) AND tgconstraint <> 0
            UNION ALL SELECT concat('s', count(*), '.', sum(xmin::text::bigint)) FROM (
                SELECT xmin FROM pg_ts_config UNION ALL SELECT xmin FROM pg_ts_config_map UNION ALL SELECT xmin FROM pg_ts_dict
            ) AS search HAVING 'pg_ts_config'::regclass = ANY (objects)
        ) AS parts (part)
    );
END $$;

-- The two tables that writes need. They are logged, so a publication FOR ALL TABLES takes them in
-- and each subscriber needs them too. A column that is added here would halt those subscribers.

-- The id keeps databases apart in a shared Redis. The secret signs the writes queued there.
-- A restore can add rows; the one with the lowest id is in use.
CREATE TABLE IF NOT EXISTS levee.installation (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    secret uuid NOT NULL DEFAULT gen_random_uuid()
);

-- One row for each write that must apply only once, committed with the write itself. A row whose
-- created_at is infinity marks how far the receipts of queued writes have expired.
CREATE TABLE IF NOT EXISTS levee.receipts (
    id uuid PRIMARY KEY,
    -- Of the request, so that an Idempotency-Key sent with another request is noticed.
    digest text NOT NULL,
    resource text NOT NULL,
    queued boolean NOT NULL,
    outcome json NOT NULL,
    -- The request, kept only for a queued write that Postgres refused. Such a row never expires.
    refused json,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- What writes need beside the tables of write_tables.sql. This script can be run again, also over
-- any earlier version.

-- A restore that stopped half way leaves the tables without their keys.
DO $$ BEGIN
    IF to_regclass('levee.receipts_pkey') IS NULL THEN
        ALTER TABLE levee.receipts ADD PRIMARY KEY (id);
    END IF;
    IF to_regclass('levee.installation_pkey') IS NULL THEN
        ALTER TABLE levee.installation ADD PRIMARY KEY (id);
    END IF;
    -- IF NOT EXISTS would wait for the writes that are under way even where the index is there.
    IF to_regclass('levee.receipts_expiring') IS NULL THEN
        CREATE INDEX receipts_expiring ON levee.receipts (created_at) WHERE refused IS NULL;
    END IF;
    IF to_regclass('levee.receipts_refused') IS NULL THEN
        CREATE INDEX receipts_refused ON levee.receipts (created_at, id) WHERE refused IS NOT NULL;
    END IF;
END $$;

INSERT INTO levee.installation SELECT WHERE NOT EXISTS (SELECT FROM levee.installation);

-- A write runs under the application's settings. These three render its row under those of a read,
-- so that both give the same bytes and the same ETag. The search path stays, as regclass prints by it.
CREATE OR REPLACE FUNCTION levee.json_of(value anyelement) RETURNS text LANGUAGE plpgsql STABLE
SET TimeZone = 'UTC' SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET bytea_output = hex
SET extra_float_digits = 1
AS $$ BEGIN RETURN pg_catalog.row_to_json(value)::pg_catalog.text; END $$;

CREATE OR REPLACE FUNCTION levee.text_of(value anyelement) RETURNS text LANGUAGE plpgsql STABLE
SET TimeZone = 'UTC' SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET bytea_output = hex
SET extra_float_digits = 1
AS $$ BEGIN RETURN value::pg_catalog.text; END $$;

CREATE OR REPLACE FUNCTION levee.texts_of(value anyelement) RETURNS text[] LANGUAGE plpgsql STABLE
SET TimeZone = 'UTC' SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET bytea_output = hex
SET extra_float_digits = 1
AS $$ BEGIN RETURN value::pg_catalog.text[]; END $$;

-- What a write must know of the table whose row type is given, as the table is now. `version` changes
-- with its columns, their types' names, and the fields of the composite types `composites`. Partitions
-- and heirs may have triggers of their own, and are too many to ask.
CREATE OR REPLACE FUNCTION levee.table_state(row_type regtype, composites oid[]) RETURNS json
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN (
        SELECT json_build_object(
            'oid', c.oid::int8,
            'version', (SELECT sum(hashtextextended(concat(attrelid, attname, xmin, atttypid::regtype), 0))::text
                FROM pg_attribute WHERE attrelid = ANY (composites || c.oid) AND attnum > 0),
            'has_heirs', c.relhassubclass,
            'may_divert', c.relhassubclass OR rules.exist OR triggers.before IS TRUE,
            'may_follow_up', c.relhassubclass OR rules.exist OR triggers.after IS TRUE,
            'insert_returns', rules.insert_returns IS NOT FALSE,
            'update_returns', rules.update_returns IS NOT FALSE
        )
        FROM pg_type t JOIN pg_class c ON c.oid = t.typrelid, LATERAL (
            -- A foreign key that only checks, and does so at once, changes nothing and leaves nothing to do.
            SELECT bool_or(tgtype & 2 = 2) AS before, bool_or(tgtype & 2 = 0) AS after FROM pg_trigger
            WHERE tgrelid = c.oid AND tgname NOT LIKE 'levee\_%'
                AND (tgdeferrable OR tgfoid::regproc::text !~ '^"RI_FKey_(check|noaction|restrict)')
        ) AS triggers, LATERAL (
            -- Beside DO INSTEAD, a statement may have RETURNING only if a rule has.
            SELECT count(*) > 0 AS exist,
                bool_or(ev_action::text LIKE '%:returningList (%') FILTER (WHERE is_instead AND ev_type = '3') AS insert_returns,
                bool_or(ev_action::text LIKE '%:returningList (%') FILTER (WHERE is_instead AND ev_type = '2') AS update_returns
            FROM pg_rewrite WHERE ev_class = c.oid
        ) AS rules
        WHERE t.oid = row_type
    );
END $$;

-- Whether the sequence that fills the column `key` may yet give out `id`. With a CACHE, a session may
-- hold any value that the sequence has passed, and no other session can see which.
CREATE OR REPLACE FUNCTION levee.is_ahead_of_sequence(relation oid, key name, id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s pg_sequence;
    upcoming numeric;
BEGIN
    SELECT q.* INTO s FROM pg_attribute a, LATERAL (
        SELECT objid FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass
            AND refobjid = relation AND refobjsubid = a.attnum AND deptype = 'i'
        UNION ALL
        SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
        WHERE adrelid = relation AND adnum = a.attnum AND refclassid = 'pg_class'::regclass
            AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%::regclass)'
    ) AS used (oid) JOIN pg_sequence q ON q.seqrelid = used.oid
    WHERE a.attrelid = relation AND a.attname = key;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF has_sequence_privilege(s.seqrelid, 'SELECT') THEN
        EXECUTE format('SELECT last_value::numeric + is_called::int * $1 FROM %s', s.seqrelid::regclass)
        INTO upcoming USING s.seqincrement;
    ELSIF has_sequence_privilege(s.seqrelid, 'USAGE') THEN
        upcoming := pg_sequence_last_value(s.seqrelid)::numeric + s.seqincrement;
    ELSE
        -- An identity column needs no right to its sequence, which has come at least as far as the rows.
        EXECUTE format('SELECT %s(%I)::numeric + $1 FROM %s',
            CASE WHEN s.seqincrement > 0 THEN 'max' ELSE 'min' END, key, relation::regclass)
        INTO upcoming USING s.seqincrement;
    END IF;
    upcoming := coalesce(upcoming, s.seqstart);
    RETURN id BETWEEN s.seqmin AND s.seqmax
        AND (s.seqcache > 1 OR (id - upcoming) * s.seqincrement >= 0) AND (id - upcoming) % s.seqincrement = 0;
END $$;

-- Applies writes one after another. Write n runs the statement numbered `choices[n]`, with `keys[n]` as its $1
-- and `bodies[n]` as its $2. The result holds the key and the body that each has returned, in turn.
--
-- It stops before the first write that finds no row, fails or waits for a lock, and once its time or its bytes
-- are spent. The writes from there on have had no effect.
--
-- EXECUTE would plan each write anew, and PREPARE would stay in a session that others share. So the statements
-- go into a block, which plans each once. A block has no arguments and no result, so settings carry both.
CREATE OR REPLACE FUNCTION levee.apply_run(
    statements text[], choices integer[], keys text[], bodies text[], most_millis integer, most_bytes integer
) RETURNS text[]
LANGUAGE plpgsql SET lock_timeout = '5ms' SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    branches text := '';
    block CONSTANT text := $block$
        #variable_conflict use_column
        DECLARE
            "$1" text;
            "$2" text;
            levee_choice integer;
            levee_key text;
            levee_body text;
            levee_owner text;
            levee_bytes integer;
            levee_results text[];
            levee_most integer;
            levee_until timestamptz := clock_timestamp() + interval '%s ms';
        BEGIN
            LOOP
                levee_results := '{}';
                levee_bytes := 0;
                BEGIN
                    FOR levee_choice, "$1", "$2" IN SELECT * FROM unnest(
                        current_setting('levee.run_choices')::integer[],
                        current_setting('levee.run_keys')::text[],
                        current_setting('levee.run_bodies')::text[]
                    ) LIMIT levee_most LOOP
                        CASE levee_choice %s END CASE;
                        EXIT WHEN NOT FOUND;
                        levee_results := array_append(levee_results, levee_key);
                        levee_results := array_append(levee_results, levee_body);
                        levee_bytes := levee_bytes + octet_length(levee_body);
                        EXIT WHEN levee_bytes >= %s OR clock_timestamp() > levee_until;
                    END LOOP;
                    EXIT;
                EXCEPTION WHEN OTHERS OR query_canceled THEN
                    -- That has undone the earlier writes too, so they are applied again. A savepoint for each
                    -- would spare that, but Postgres slows down for everyone past 64 in a transaction.
                    EXIT WHEN levee_results = '{}';
                    levee_most := cardinality(levee_results) / 2;
                    levee_until := clock_timestamp() + interval '%1$s ms';
                END;
            END LOOP;
            PERFORM set_config('levee.run_results', levee_results::text, true);
        END $block$;
BEGIN
    FOR choice IN 1..cardinality(statements) LOOP
        branches := branches
            || format('WHEN %s THEN %s INTO levee_key, levee_body, levee_owner; ', choice, statements[choice]);
    END LOOP;
    PERFORM set_config('levee.run_choices', choices::text, true), set_config('levee.run_keys', keys::text, true),
        set_config('levee.run_bodies', bodies::text, true);
    EXECUTE format('DO %L', format(block, most_millis, branches, most_bytes));
    RETURN current_setting('levee.run_results');
END $$;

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

CREATE OR REPLACE FUNCTION levee.max_log_size() RETURNS bigint
LANGUAGE sql IMMUTABLE AS 'SELECT 1073741824::pg_catalog.int8';
COMMIT;

BEGIN;
CREATE OR REPLACE FUNCTION levee.levee_capture_7c5345c7b1662e64() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER AS $levee$
-- {"logs_every_update":false,"groups":[[{"name":"id","type_oid":20,"may_be_large":false},{"name":"name","type_oid":25,"may_be_large":true},{"name":"price","type_oid":1700,"may_be_large":false},{"name":"stock","type_oid":23,"may_be_large":false}]],"values":[{"name":"id","printing":"plain"}]}
-- Every function, operator and type is qualified, as the writer's search_path applies. Each expression
-- is set up anew in each transaction that reaches it, so the usual path has as few as it can.
DECLARE
    changed bigint;
    before pg_catalog.text;
    after pg_catalog.text;
BEGIN
    IF pg_catalog.current_setting('levee.changes_8958580807747120740', true) OPERATOR(pg_catalog.<>) '' THEN
        IF pg_catalog.current_setting('levee.changes_8958580807747120740')
            OPERATOR(pg_catalog.=) pg_catalog.pg_current_xact_id()::pg_catalog.text THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        changed := CASE WHEN TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN CASE WHEN pg_catalog.pg_column_size(NEW."name") OPERATOR(pg_catalog.>) 2000
                OR pg_catalog.record_image_ne(ROW(OLD."id", OLD."name", OLD."price", OLD."stock"), ROW(NEW."id", NEW."name", NEW."price", NEW."stock")) THEN 2::bigint ELSE 0 END ELSE -1 END;
        IF changed OPERATOR(pg_catalog.=) 0 THEN
            RETURN NULL;
        END IF;
        before := pg_catalog.concat(OLD."id");
        after := pg_catalog.concat(NEW."id");
    EXCEPTION WHEN OTHERS THEN
        -- A column was renamed, dropped or retyped, so any row may have changed.
        PERFORM levee.append_and_count(8958580807747120740::bigint, NULL, NULL, NULL);
        RETURN NULL;
    END;
    -- The clock's last byte picks the changes that are counted: random() would disturb the session's sequence.
    IF pg_catalog.pg_sequence_last_value('levee.open_log') OPERATOR(pg_catalog.=) 1 AND pg_catalog.get_byte(pg_catalog.timestamptz_send(pg_catalog.clock_timestamp()), 7) OPERATOR(pg_catalog.>) 1 THEN
        INSERT INTO levee.log_1 VALUES (pg_catalog.pg_current_xact_id(), 8958580807747120740, changed, before, after);
    ELSIF pg_catalog.pg_sequence_last_value('levee.open_log') OPERATOR(pg_catalog.=) 2 AND pg_catalog.get_byte(pg_catalog.timestamptz_send(pg_catalog.clock_timestamp()), 7) OPERATOR(pg_catalog.>) 1 THEN
        INSERT INTO levee.log_2 VALUES (pg_catalog.pg_current_xact_id(), 8958580807747120740, changed, before, after);
    ELSE
        PERFORM levee.append_and_count(8958580807747120740::bigint, changed, before, after);
    END IF;
    RETURN NULL;
END
$levee$;
SET LOCAL statement_timeout = '300ms';
LOCK TABLE "public"."products" IN SHARE ROW EXCLUSIVE MODE;
SET LOCAL statement_timeout = '5s';
SET LOCAL lock_timeout = '300ms';
DO $levee_$DECLARE holder regclass; BEGIN
FOR holder IN SELECT tgrelid FROM pg_trigger WHERE tgname = 'levee_capture_7c5345c7b1662e64' AND tgparentid = 0
    AND (tgrelid = $levee$"public"."products"$levee$::regclass OR tgrelid IN (SELECT relid FROM pg_partition_tree($levee$"public"."products"$levee$)))
LOOP EXECUTE format('DROP TRIGGER levee_capture_7c5345c7b1662e64 ON %s', holder); END LOOP; END$levee_$;
CREATE TRIGGER levee_capture_7c5345c7b1662e64 AFTER INSERT OR UPDATE OR DELETE ON "public"."products"
    FOR EACH ROW EXECUTE FUNCTION levee.levee_capture_7c5345c7b1662e64();
ALTER TABLE "public"."products" ENABLE ALWAYS TRIGGER levee_capture_7c5345c7b1662e64;
COMMIT;

BEGIN;
CREATE OR REPLACE FUNCTION levee.levee_capture_49bb24001760eb1a() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER AS $levee$
-- {"logs_every_update":false,"groups":[[{"name":"email","type_oid":25,"may_be_large":true},{"name":"id","type_oid":20,"may_be_large":false},{"name":"name","type_oid":25,"may_be_large":true}]],"values":[{"name":"id","printing":"plain"}]}
-- Every function, operator and type is qualified, as the writer's search_path applies. Each expression
-- is set up anew in each transaction that reaches it, so the usual path has as few as it can.
DECLARE
    changed bigint;
    before pg_catalog.text;
    after pg_catalog.text;
BEGIN
    IF pg_catalog.current_setting('levee.changes_5312879768224459546', true) OPERATOR(pg_catalog.<>) '' THEN
        IF pg_catalog.current_setting('levee.changes_5312879768224459546')
            OPERATOR(pg_catalog.=) pg_catalog.pg_current_xact_id()::pg_catalog.text THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        changed := CASE WHEN TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN CASE WHEN pg_catalog.pg_column_size(NEW."email") OPERATOR(pg_catalog.>) 2000
                OR pg_catalog.pg_column_size(NEW."name") OPERATOR(pg_catalog.>) 2000
                OR pg_catalog.record_image_ne(ROW(OLD."email", OLD."id", OLD."name"), ROW(NEW."email", NEW."id", NEW."name")) THEN 2::bigint ELSE 0 END ELSE -1 END;
        IF changed OPERATOR(pg_catalog.=) 0 THEN
            RETURN NULL;
        END IF;
        before := pg_catalog.concat(OLD."id");
        after := pg_catalog.concat(NEW."id");
    EXCEPTION WHEN OTHERS THEN
        -- A column was renamed, dropped or retyped, so any row may have changed.
        PERFORM levee.append_and_count(5312879768224459546::bigint, NULL, NULL, NULL);
        RETURN NULL;
    END;
    -- The clock's last byte picks the changes that are counted: random() would disturb the session's sequence.
    IF pg_catalog.pg_sequence_last_value('levee.open_log') OPERATOR(pg_catalog.=) 1 AND pg_catalog.get_byte(pg_catalog.timestamptz_send(pg_catalog.clock_timestamp()), 7) OPERATOR(pg_catalog.>) 1 THEN
        INSERT INTO levee.log_1 VALUES (pg_catalog.pg_current_xact_id(), 5312879768224459546, changed, before, after);
    ELSIF pg_catalog.pg_sequence_last_value('levee.open_log') OPERATOR(pg_catalog.=) 2 AND pg_catalog.get_byte(pg_catalog.timestamptz_send(pg_catalog.clock_timestamp()), 7) OPERATOR(pg_catalog.>) 1 THEN
        INSERT INTO levee.log_2 VALUES (pg_catalog.pg_current_xact_id(), 5312879768224459546, changed, before, after);
    ELSE
        PERFORM levee.append_and_count(5312879768224459546::bigint, changed, before, after);
    END IF;
    RETURN NULL;
END
$levee$;
SET LOCAL statement_timeout = '300ms';
LOCK TABLE "public"."users" IN SHARE ROW EXCLUSIVE MODE;
SET LOCAL statement_timeout = '5s';
SET LOCAL lock_timeout = '300ms';
DO $levee_$DECLARE holder regclass; BEGIN
FOR holder IN SELECT tgrelid FROM pg_trigger WHERE tgname = 'levee_capture_49bb24001760eb1a' AND tgparentid = 0
    AND (tgrelid = $levee$"public"."users"$levee$::regclass OR tgrelid IN (SELECT relid FROM pg_partition_tree($levee$"public"."users"$levee$)))
LOOP EXECUTE format('DROP TRIGGER levee_capture_49bb24001760eb1a ON %s', holder); END LOOP; END$levee_$;
CREATE TRIGGER levee_capture_49bb24001760eb1a AFTER INSERT OR UPDATE OR DELETE ON "public"."users"
    FOR EACH ROW EXECUTE FUNCTION levee.levee_capture_49bb24001760eb1a();
ALTER TABLE "public"."users" ENABLE ALWAYS TRIGGER levee_capture_49bb24001760eb1a;
COMMIT;

GRANT USAGE ON SCHEMA levee TO "postgres";
GRANT SELECT ON ALL TABLES IN SCHEMA levee TO "postgres";
GRANT SELECT, UPDATE ON SEQUENCE levee.overflow, levee.open_log TO "postgres";
GRANT INSERT ON levee.log_1, levee.log_2 TO "postgres";
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA levee TO "postgres";
GRANT INSERT, DELETE ON levee.receipts TO "postgres";
