-- What gateways ask: who is answering, what has changed, and whether the catalog is the same.

-- Whether a session that began now could write. ALTER DATABASE and ALTER ROLE do not reach those
-- that are open, so their settings are read too, the most specific first.
CREATE OR REPLACE FUNCTION levee.is_writable() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean THEN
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

-- The settings `names` as a new session of `login` would have them, as JSON pairs. A value from ALTER DATABASE or
-- ALTER ROLE comes twice, so that the list changes when it is reset: this session may still have the old value.
CREATE OR REPLACE FUNCTION levee.settings(names text[], login text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    name text; stored text; value text; pair text; pairs text;
    entries CONSTANT text[] := ARRAY(
        SELECT pg_catalog.unnest(setconfig) FROM pg_db_role_setting
        WHERE setdatabase IN (0::oid, (SELECT oid FROM pg_database WHERE datname = current_database()))
          AND setrole IN (0::oid, (SELECT oid FROM pg_roles WHERE rolname = login))
        ORDER BY setrole DESC, setdatabase DESC
    );
BEGIN
    FOREACH name IN ARRAY names LOOP
        stored := (SELECT substr(entry, length(name) + 2) FROM pg_catalog.unnest(entries) entry
                   WHERE starts_with(entry, name || '=') LIMIT 1);
        -- A session can start with a value that it cannot be given, such as a search configuration that is gone or
        -- that its role may not use. So each is tried and undone, and one that fails is left out.
        value := NULL;
        BEGIN
            value := set_config(name, coalesce(stored, current_setting(name)), true);
            RAISE 'undone';
        EXCEPTION WHEN OTHERS THEN
        END;
        CONTINUE WHEN value IS NULL;
        pair := pg_catalog.json_build_array(name, value);
        pairs := pg_catalog.concat_ws(',', pairs, pair, CASE WHEN stored IS NOT NULL THEN pair END);
    END LOOP;
    RETURN '[' || coalesce(pairs, '') || ']';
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
        -- While this stays the same, the standby has neither gone back nor turned to another history.
        RETURN pg_catalog.json_build_object('standby', (
            SELECT concat_ws('.', extract(epoch FROM pg_postmaster_start_time()), pid, received_tli)
            FROM pg_catalog.pg_stat_get_wal_receiver()
        ));
    END IF;
    RETURN pg_catalog.json_build_object(
        'is_writable', CASE
            WHEN EXISTS (SELECT FROM pg_db_role_setting WHERE setconfig::text LIKE '%default_transaction_read_only%')
            THEN levee.is_writable() ELSE NOT current_setting('default_transaction_read_only')::boolean END,
        'incarnation', (SELECT token FROM levee.current),
        'position', levee.position_of(pg_current_snapshot())
    );
END $$;

-- Where the WAL's last record ends. After a record that fills a page, Postgres gives the end of the next page's header,
-- where no standby ever arrives.
CREATE OR REPLACE FUNCTION levee.wal_end() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    free CONSTANT bigint := pg_current_wal_insert_lsn() - '0/0';
BEGIN
    RETURN free - CASE
        WHEN free % pg_size_bytes(current_setting('wal_segment_size')) = 40 THEN 40
        WHEN free % current_setting('wal_block_size')::integer = 24 THEN 24
        ELSE 0 END;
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

-- The first `most` rows of the transactions `listed`, from the sources that are `wanted` or else from all. `bytes`
-- is a running total of their values, and no row follows the one that takes it past `most_bytes`.
CREATE OR REPLACE FUNCTION levee.first_changes(listed xid8[], wanted bigint[], most integer, most_bytes integer)
RETURNS TABLE (source bigint, changed bigint, before text, after text, bytes bigint) LANGUAGE sql STABLE AS $$
    SELECT source, changed, before, after, bytes FROM (
        SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
        FROM (SELECT *, coalesce(octet_length(before) + octet_length(after), 0) AS size FROM levee.changes) sized
        WHERE xid = ANY (listed) AND (wanted IS NULL OR source = ANY (wanted)) LIMIT most
    ) c WHERE bytes - size <= most_bytes
$$;

-- The rows of `changes_by` from the sources that are `wanted`, with an array for each column. There are up to
-- `most`, and their values take up to 64 bytes on average. The sources that do not fit, which are the largest,
-- are named in `unlisted`. So are all, if there are over twenty times as many rows to look at.
CREATE OR REPLACE FUNCTION levee.list_changes(
    listed xid8[], first xid8, wanted bigint[], most integer,
    OUT sources bigint[], OUT masks bigint[], OUT befores text[], OUT afters text[], OUT unlisted bigint[]
) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    row_bytes CONSTANT integer := 64;
    most_counted CONSTANT integer := least(20 * most, 2000000);
    is_complete boolean;
BEGIN
    -- The usual poll is done in one pass.
    IF first IS NULL THEN
        SELECT count(*) < most AND coalesce(max(bytes), 0) <= most * row_bytes,
            array_agg(source), array_agg(changed), array_agg(before), array_agg(after)
        INTO is_complete, sources, masks, befores, afters
        FROM levee.first_changes(listed, wanted, most, most * row_bytes);
        IF is_complete THEN
            RETURN;
        END IF;
    END IF;

    WITH counts AS (
        SELECT source, count(*), greatest(count(*), sum(size) / row_bytes) AS weight FROM (
            SELECT source, octet_length(before) + octet_length(after) AS size
            FROM levee.changes_by(listed, first) LIMIT most_counted
        ) c GROUP BY source
    ), totals AS (
        SELECT source, sum(weight) OVER (ORDER BY weight, source) FROM counts WHERE source = ANY (wanted)
    )
    SELECT CASE WHEN sum(count) >= most_counted THEN wanted ELSE ARRAY(SELECT source FROM totals WHERE sum > most) END
    INTO unlisted FROM counts;
    wanted := ARRAY(SELECT unnest(wanted) EXCEPT SELECT unnest(unlisted));
    SELECT array_agg(source), array_agg(changed), array_agg(before), array_agg(after)
    INTO sources, masks, befores, afters
    FROM levee.changes_by(listed, first) WHERE wanted <> '{}' AND source = ANY (wanted);
END $$;

-- What was logged since the snapshot `since` of the incarnation `known`, or all of the log if that
-- incarnation is over. `is_listed` is false where that cannot be told, as after a gap. If `most` is 0,
-- the log is not read, so the time that this takes does not depend on it.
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

    IF token = known AND snapshot::text = since::text THEN
        is_listed := true;
        RETURN;
    END IF;
    is_listed := most > 0 AND (token IS DISTINCT FROM known OR levee.position_of(since) >= horizon);
    IF NOT is_listed THEN
        RETURN;
    ELSIF token IS DISTINCT FROM known THEN
        first := '0';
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

-- What the calling transaction has logged, in the same form, unless that is `most` rows or over 4 MiB.
CREATE OR REPLACE FUNCTION levee.own_changes(
    most integer, OUT is_listed boolean,
    OUT sources bigint[], OUT masks bigint[], OUT befores text[], OUT afters text[], OUT unlisted bigint[]
) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    most_bytes CONSTANT integer := 4 << 20;
    own xid8[] := ARRAY[pg_current_xact_id()];
BEGIN
    IF EXISTS (SELECT FROM levee.current WHERE overflow = (SELECT last_value FROM levee.overflow)) THEN
        SELECT count(*) < most AND coalesce(max(bytes), 0) <= most_bytes,
            array_agg(source), array_agg(changed), array_agg(before), array_agg(after)
        INTO is_listed, sources, masks, befores, afters
        FROM levee.first_changes(own, NULL, most, most_bytes);
    END IF;
END $$;

-- It changes with whatever could make a user's read take another input, and with a table's storage. Each such read asks
-- for it, so it is a cheap part of the fingerprint.
CREATE OR REPLACE FUNCTION levee.policy_version(relations oid[], objects oid[]) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN (
        SELECT concat(count(*), '.', sum(hashint8extended(xmin::text::bigint, 0)), ' ') FROM (
            SELECT xmin FROM pg_policy WHERE polrelid = ANY (relations)
            UNION ALL SELECT xmin FROM pg_class WHERE oid = ANY (relations)
            UNION ALL SELECT xmin FROM pg_rewrite WHERE ev_class = ANY (relations)
            UNION ALL SELECT xmin FROM pg_proc WHERE oid = ANY (objects)
            UNION ALL SELECT xmin FROM pg_auth_members
        ) AS versions
    );
END $$;

-- It changes with any configuration or dictionary of text search.
CREATE OR REPLACE FUNCTION levee.text_search_version() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT concat('s', count(*), '.', sum(xmin::text::bigint)) FROM (
        SELECT xmin FROM pg_ts_config UNION ALL SELECT xmin FROM pg_ts_config_map UNION ALL SELECT xmin FROM pg_ts_dict
    ) AS search);
END $$;

DROP FUNCTION IF EXISTS levee.fingerprint(oid[], oid[]);

-- A digest of the catalog rows that define a resource. `relations` are its tables, partitions and
-- views; `objects` are the schemas, types, collations, operators and functions that it uses, and whatever has
-- columns. The catalog pg_constraint among them stands for the tables' keys.
-- pg_policy stands for the tables' policies, and for all that decides which rights a role has.
-- `names` are the pairs of a schema and a name that its SQL could mean, so a new object that captures one counts too.
CREATE OR REPLACE FUNCTION levee.fingerprint(relations oid[], objects oid[], names json) RETURNS text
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
            UNION ALL SELECT concat('y', oid, '.', xmin) FROM pg_type WHERE oid = ANY (objects)
            UNION ALL SELECT concat('l', oid, '.', xmin) FROM pg_collation WHERE oid = ANY (objects)
            UNION ALL SELECT concat('o', oid, '.', xmin) FROM pg_operator WHERE oid = ANY (objects)
            -- Not by xmin, which any GRANT on the schema changes.
            UNION ALL SELECT concat('n', oid, '.', has_schema_privilege(oid, 'USAGE'), nspname)
                FROM pg_namespace WHERE oid = ANY (objects)
            UNION ALL SELECT concat('k', oid, '.', xmin) FROM pg_constraint
                WHERE 'pg_constraint'::regclass = ANY (objects) AND conrelid = ANY (relations) AND contype IN ('f', 'p', 'u')
            -- pg_constraint has no index by the referenced table, but a foreign key has triggers there.
            UNION ALL SELECT concat('f', tgconstraint) FROM pg_trigger
                WHERE 'pg_constraint'::regclass = ANY (objects) AND tgrelid = ANY (relations) AND tgconstraint <> 0
            UNION ALL SELECT concat('d', oid, '.', xmin) FROM pg_constraint WHERE names IS NOT NULL AND contypid = ANY (objects)
            UNION ALL SELECT concat('w', kind, named.oid, '.', version, has_schema_privilege(n.oid, 'USAGE'))
                FROM json_array_elements(names) pair JOIN pg_namespace n ON nspname = (pair ->> 0)::name, LATERAL (
                    SELECT 'c', oid, NULL::xid FROM pg_class WHERE relname = (pair ->> 1)::name AND relnamespace = n.oid
                    UNION ALL SELECT 'p', oid, xmin FROM pg_proc WHERE proname = (pair ->> 1)::name AND pronamespace = n.oid
                    UNION ALL SELECT 'y', oid, NULL FROM pg_type WHERE typname = (pair ->> 1)::name AND typnamespace = n.oid
                ) AS named (kind, oid, version)
            -- Any SQL may use an operator or a cast of the user's without naming it.
            UNION ALL SELECT concat('u', count(*), '.', sum(xmin::text::bigint)) FROM (
                SELECT xmin FROM pg_operator WHERE oid >= 16384 UNION ALL SELECT xmin FROM pg_cast WHERE oid >= 16384
            ) AS unnamed HAVING names IS NOT NULL
            UNION ALL SELECT concat('v', levee.policy_version(relations, objects), (
                SELECT string_agg(concat(oid, rolname, rolsuper, rolbypassrls, rolinherit), ' ' ORDER BY oid) FROM pg_roles
            ), (
                SELECT string_agg(concat(oid, '.', nspowner, nspacl), ' ' ORDER BY oid) FROM pg_namespace
                WHERE oid = ANY (objects || ARRAY(SELECT to_regnamespace(quote_ident(pair ->> 0))::oid FROM json_array_elements(names) pair))
            ), (
                SELECT sum(xmin::text::bigint) FROM pg_db_role_setting WHERE setconfig::text ~* 'pgrst.db_|timezone='
            ), (
                -- PostgREST gives a meaning to functions that take a table's row.
                SELECT sum(objid::bigint) FROM pg_class c JOIN pg_depend ON refobjid = c.reltype
                WHERE c.oid = ANY (relations) AND refclassid = 'pg_type'::regclass AND classid = 'pg_proc'::regclass
            ), (
                SELECT datdba FROM pg_database WHERE datname = current_database()
            )) WHERE 'pg_policy'::regclass = ANY (objects)
        ) AS parts (part)
    );
END $$;
