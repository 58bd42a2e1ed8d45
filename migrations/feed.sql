-- The change feed: a log of changed keys, and the functions that read, prune and repair it.
--
-- This script can be run again, also over any earlier version. Every table in it is unlogged, so
-- no publication takes one in, and none needs a row that a dump could leave out.

-- A DBA may have made the schema for a role that cannot, and for that role IF NOT EXISTS would fail.
DO $$ BEGIN
    IF to_regnamespace('levee') IS NULL THEN
        CREATE SCHEMA levee;
    END IF;
END $$;

-- A source is a hash of a table's and a column's names. A NULL key means "every key".
-- Vacuum must not truncate the file: that would take a lock which writers wait for.
CREATE UNLOGGED TABLE IF NOT EXISTS levee.log (
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    source bigint NOT NULL,
    key text
) WITH (vacuum_truncate = false);
-- IF NOT EXISTS would lock the application's writers out even where the index is there.
DO $$ BEGIN
    IF to_regclass('levee.log_xid') IS NULL THEN
        CREATE INDEX log_xid ON levee.log (xid);
    END IF;
END $$;

-- Set by a writer that found the log full and so logged nothing.
CREATE SEQUENCE IF NOT EXISTS levee.overflow;

-- One unbroken history of the log. A crash or a failover empties this table.
CREATE UNLOGGED TABLE IF NOT EXISTS levee.incarnation (
    token uuid NOT NULL,
    started timestamptz NOT NULL,
    database oid NOT NULL,
    log_file oid NOT NULL,
    overflow bigint NOT NULL,
    horizon pg_snapshot NOT NULL
);

-- A second row comes from a restore, which ends the history too.
CREATE OR REPLACE VIEW levee.current AS
SELECT * FROM levee.incarnation
WHERE started = pg_postmaster_start_time()
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND log_file = pg_relation_filenode('levee.log')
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
CREATE OR REPLACE FUNCTION levee.position_of(snapshot pg_snapshot) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN pg_catalog.pg_snapshot_xmax(snapshot)::text::bigint
        - (SELECT pg_catalog.count(*) FROM pg_catalog.pg_snapshot_xip(snapshot));
END $$;

-- What decides whether the calling statement is believed. A standby cannot read unlogged tables.
CREATE OR REPLACE FUNCTION levee.server() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN '{}';
    END IF;
    RETURN json_build_object(
        'is_writable', levee.is_writable(),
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

-- What was logged since the snapshot `since` of the incarnation `known`, or all of the log if that
-- incarnation is over. `sources` is NULL if the changes are pruned or too many: a gap.
-- STABLE, so that every statement in it shares the caller's snapshot.
CREATE OR REPLACE FUNCTION levee.poll(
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
    IF pg_is_in_recovery() THEN
        RETURN;
    END IF;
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
            UNION ALL SELECT concat('n', oid, '.', xmin) FROM pg_namespace WHERE oid = ANY (objects)
        ) AS parts (part)
    );
END $$;

-- What the calling transaction has logged. `sources` is NULL if that may not be all that it changed.
CREATE OR REPLACE FUNCTION levee.logged(most integer, OUT token uuid, OUT sources bigint[], OUT keys text[])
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
CREATE OR REPLACE FUNCTION levee.renew() RETURNS void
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

-- Deletes up to `most` log rows that the horizon sees, and says how many.
CREATE OR REPLACE FUNCTION levee.prune(most integer) RETURNS integer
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
