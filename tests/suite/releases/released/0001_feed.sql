-- The change feed: a log of changed keys, and the functions that read, prune and repair it.
-- A DBA may have made the schema for a role that cannot, and for that role IF NOT EXISTS would fail.
DO $$ BEGIN
    IF to_regnamespace('levee') IS NULL THEN
        CREATE SCHEMA levee;
    END IF;
END $$;

CREATE TABLE levee.migrations (
    version integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- The id keeps databases apart in a shared Redis. The secret signs the writes queued there.
CREATE TABLE levee.installation (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    secret uuid NOT NULL DEFAULT gen_random_uuid()
);
INSERT INTO levee.installation DEFAULT VALUES;

-- A source is a hash of a table's and a column's names. A NULL key means "every key".
-- Vacuum must not truncate the file: that would take a lock which writers wait for.
CREATE UNLOGGED TABLE levee.log (
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    source bigint NOT NULL,
    key text
) WITH (vacuum_truncate = false);
CREATE INDEX log_xid ON levee.log (xid);

-- Set by a writer that found the log full and so logged nothing.
CREATE SEQUENCE levee.overflow;

-- One unbroken history of the log. A crash or a failover empties this table.
CREATE UNLOGGED TABLE levee.incarnation (
    token uuid NOT NULL,
    started timestamptz NOT NULL,
    database oid NOT NULL,
    log_file oid NOT NULL,
    overflow bigint NOT NULL,
    horizon pg_snapshot NOT NULL
);

CREATE VIEW levee.current AS
SELECT * FROM levee.incarnation
WHERE started = pg_postmaster_start_time()
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND log_file = pg_relation_filenode('levee.log');

-- Candidates for the next horizon.
CREATE UNLOGGED TABLE levee.snapshots (
    taken_at timestamptz NOT NULL,
    snapshot pg_snapshot NOT NULL
);

-- The count of finished transactions: a snapshot sees all that one with a lower position sees.
CREATE FUNCTION levee.position_of(snapshot pg_snapshot) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN pg_catalog.pg_snapshot_xmax(snapshot)::text::bigint
        - (SELECT pg_catalog.count(*) FROM pg_catalog.pg_snapshot_xip(snapshot));
END $$;

-- What was logged since the snapshot `since` of the incarnation `known`, or all of the log if that
-- incarnation is over. `sources` is NULL if the changes are pruned or too many: a gap.
-- STABLE, so that every statement in it shares the caller's snapshot.
CREATE FUNCTION levee.poll(
    known uuid, since pg_snapshot, most integer,
    OUT token uuid, OUT snapshot pg_snapshot, OUT reached bigint, OUT horizon bigint,
    OUT overflowed boolean, OUT log_bytes bigint, OUT sources bigint[], OUT keys text[]
) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    first bigint := pg_snapshot_xmax(since)::text::bigint;
    last bigint;
    finished xid8[];
BEGIN
    snapshot := pg_current_snapshot();
    last := pg_snapshot_xmax(snapshot)::text::bigint - 1;
    reached := levee.position_of(snapshot);
    log_bytes := pg_relation_size('levee.log');
    SELECT c.token, levee.position_of(c.horizon), c.overflow <> (SELECT last_value FROM levee.overflow)
    INTO token, horizon, overflowed FROM levee.current c;

    IF token IS NULL THEN
        RETURN;
    ELSIF token IS DISTINCT FROM known THEN
        SELECT coalesce(array_agg(l.source), '{}'), coalesce(array_agg(l.key), '{}') INTO sources, keys
        FROM (SELECT source, key FROM levee.log LIMIT most) l;
    ELSIF snapshot::text = since::text THEN
        sources := '{}';
        keys := '{}';
    ELSIF levee.position_of(since) >= horizon AND last - first < most THEN
        -- By equality, not by range: a range would wade through the rows of open transactions.
        finished := ARRAY(
            SELECT x FROM (
                SELECT pg_snapshot_xip(since) UNION ALL SELECT generate_series(first, last)::text::xid8
            ) AS candidates (x)
            WHERE pg_visible_in_snapshot(x, snapshot)
        );
        SELECT coalesce(array_agg(l.source), '{}'), coalesce(array_agg(l.key), '{}') INTO sources, keys
        FROM (SELECT source, key FROM levee.log WHERE xid = ANY (finished) LIMIT most) l;
    END IF;
    IF cardinality(sources) >= most THEN
        sources := NULL;
        keys := NULL;
    END IF;
END $$;

-- A digest of the catalog rows that define a resource. `relations` are its tables, partitions and
-- views; `objects` are the schemas, types and functions that it uses, and whatever has columns.
CREATE FUNCTION levee.fingerprint(relations oid[], objects oid[]) RETURNS text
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
            UNION ALL SELECT concat('n', oid, '.', xmin) FROM pg_namespace WHERE oid = ANY (objects)
        ) AS parts (part)
    );
END $$;

-- What the calling transaction has logged. `sources` is NULL if that may not be all that it changed.
CREATE FUNCTION levee.logged(most integer, OUT token uuid, OUT sources bigint[], OUT keys text[])
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    overflowed boolean;
BEGIN
    SELECT array_agg(l.source), array_agg(l.key) INTO sources, keys
    FROM (SELECT source, key FROM levee.log WHERE xid = pg_current_xact_id() LIMIT most) l;
    SELECT c.token, c.overflow <> (SELECT last_value FROM levee.overflow) INTO token, overflowed
    FROM levee.current c;
    IF overflowed IS NOT FALSE OR cardinality(sources) >= most THEN
        sources := NULL;
        keys := NULL;
    END IF;
END $$;

-- Starts a new incarnation if there is none, or if the log has overflowed.
CREATE FUNCTION levee.renew() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
DECLARE
    seen bigint;
BEGIN
    LOCK levee.incarnation IN EXCLUSIVE MODE;
    seen := (SELECT last_value FROM levee.overflow);
    IF EXISTS (SELECT FROM levee.current WHERE overflow = seen) THEN
        RETURN;
    END IF;
    BEGIN
        TRUNCATE levee.log;
        seen := (SELECT last_value FROM levee.overflow);
    EXCEPTION WHEN lock_not_available THEN
        -- Open writers may go on, unless one of them may have changes that are not in the log:
        -- it met the cap, or it was prepared before the crash that emptied the log.
        IF pg_relation_size('levee.log') > levee.max_log_size()
            OR EXISTS (SELECT FROM levee.incarnation WHERE overflow <> seen)
            OR EXISTS (SELECT FROM pg_prepared_xacts WHERE database = current_database()) THEN
            RAISE;
        END IF;
    END;
    DELETE FROM levee.snapshots;
    DELETE FROM levee.incarnation;
    INSERT INTO levee.incarnation
    SELECT gen_random_uuid(), pg_postmaster_start_time(), oid, pg_relation_filenode('levee.log'), seen,
        pg_current_snapshot()
    FROM pg_database WHERE datname = current_database();
END $$;

-- Saves a snapshot, and makes the newest one that is older than `retention` the horizon.
CREATE FUNCTION levee.advance(retention interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM levee.current FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    INSERT INTO levee.snapshots SELECT clock_timestamp(), pg_current_snapshot()
    WHERE NOT EXISTS (SELECT FROM levee.snapshots WHERE taken_at > now() - retention / 40);
    WITH old AS (DELETE FROM levee.snapshots WHERE taken_at < now() - retention RETURNING snapshot),
    newest AS (SELECT snapshot FROM old ORDER BY levee.position_of(snapshot) DESC LIMIT 1)
    UPDATE levee.incarnation SET horizon = newest.snapshot FROM newest
    WHERE levee.position_of(newest.snapshot) > levee.position_of(horizon);
END $$;

-- Deletes up to `most` log rows that the horizon sees, and says how many.
CREATE FUNCTION levee.prune(most integer) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    seen pg_snapshot;
    deleted integer;
BEGIN
    SELECT horizon INTO seen FROM levee.current FOR UPDATE SKIP LOCKED;
    DELETE FROM levee.log WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM levee.log
        WHERE xid < pg_snapshot_xmax(seen) AND pg_visible_in_snapshot(xid, seen) LIMIT most
    ));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END $$;

REVOKE EXECUTE ON FUNCTION levee.renew, levee.advance, levee.prune FROM PUBLIC;
