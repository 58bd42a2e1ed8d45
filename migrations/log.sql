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
