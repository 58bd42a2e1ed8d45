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
SET extra_float_digits = 1 SET xmlbinary = base64 SET quote_all_identifiers = off
AS $$ BEGIN RETURN pg_catalog.row_to_json(value)::pg_catalog.text; END $$;

CREATE OR REPLACE FUNCTION levee.text_of(value anyelement) RETURNS text LANGUAGE plpgsql STABLE
SET TimeZone = 'UTC' SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET bytea_output = hex
SET extra_float_digits = 1 SET xmlbinary = base64 SET quote_all_identifiers = off
AS $$ BEGIN RETURN value::pg_catalog.text; END $$;

CREATE OR REPLACE FUNCTION levee.texts_of(value anyelement) RETURNS text[] LANGUAGE plpgsql STABLE
SET TimeZone = 'UTC' SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET bytea_output = hex
SET extra_float_digits = 1 SET xmlbinary = base64 SET quote_all_identifiers = off
AS $$ BEGIN RETURN value::pg_catalog.text[]; END $$;

-- Takes the advisory `locks`, and then finds the receipts that have the `ids`. That is a later statement, so it sees
-- what the locks' last holders committed. Unless it `waits`, it takes only the locks that are free.
--
-- `newest_expired` is the Unix time of the newest receipt of a queued write that has expired. It is read last, so that
-- it covers any that expired before they were looked for.
CREATE OR REPLACE FUNCTION levee.find_receipts(
    ids uuid[], locks bigint[], waits boolean, OUT taken bigint[], OUT receipts json, OUT newest_expired bigint
) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    wanted bigint;
BEGIN
    taken := '{}';
    FOREACH wanted IN ARRAY locks LOOP
        IF waits THEN
            PERFORM pg_advisory_xact_lock(wanted);
        END IF;
        IF waits OR pg_try_advisory_xact_lock(wanted) THEN
            taken := taken || wanted;
        END IF;
    END LOOP;
    SELECT coalesce(json_agg(levee.json_of(r)::json), '[]') INTO receipts FROM levee.receipts r WHERE id = ANY (ids);
    SELECT max(digest::bigint) INTO newest_expired FROM levee.receipts
    WHERE refused IS NULL AND created_at = 'infinity';
END $$;

-- Takes the lock that a write to the table `quoted_name` takes, until the transaction ends.
--
-- LOCK needs a right to the whole table, where a write may have rights to some columns only. A statement that
-- finds no row would fire statement triggers. One that is only prepared takes its lock, and needs no right.
-- A cancel could leave it in the session, so its name is never used again.
CREATE OR REPLACE FUNCTION levee.lock_as_writer(quoted_name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE pg_catalog.format('PREPARE %I AS DELETE FROM ONLY %s; DEALLOCATE %1$I',
        pg_catalog.gen_random_uuid(), quoted_name);
END $$;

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
