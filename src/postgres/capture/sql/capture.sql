
-- {layout}
-- Every function, operator and type is qualified, as the writer's search_path applies. Each expression
-- is set up anew in each transaction that reaches it, so the usual path has as few as it can.
DECLARE
    changed bigint;
    before pg_catalog.text;
    after pg_catalog.text;
BEGIN
    IF pg_catalog.current_setting('levee.changes_{source}', true) OPERATOR(pg_catalog.<>) '' THEN
        IF pg_catalog.current_setting('levee.changes_{source}')
            OPERATOR(pg_catalog.=) pg_catalog.pg_current_xact_id()::pg_catalog.text THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        changed := CASE WHEN TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN {changed} ELSE -1 END;
        IF changed OPERATOR(pg_catalog.=) 0 THEN
            RETURN NULL;
        END IF;
        before := {before};
        after := {after};
    EXCEPTION WHEN OTHERS THEN
        -- A column was renamed, dropped or retyped, so any row may have changed.
        PERFORM levee.append_and_count({source}::bigint, NULL, NULL, NULL);
        RETURN NULL;
    END;
    -- The clock's last byte picks the changes that are counted: random() would disturb the session's sequence.
    IF pg_catalog.pg_sequence_last_value('levee.open_log') OPERATOR(pg_catalog.=) 1 AND {is_uncounted} THEN
        INSERT INTO levee.log_1 VALUES (pg_catalog.pg_current_xact_id(), {source}, changed, before, after);
    ELSIF pg_catalog.pg_sequence_last_value('levee.open_log') OPERATOR(pg_catalog.=) 2 AND {is_uncounted} THEN
        INSERT INTO levee.log_2 VALUES (pg_catalog.pg_current_xact_id(), {source}, changed, before, after);
    ELSE
        PERFORM levee.append_and_count({source}::bigint, changed, before, after);
    END IF;
    RETURN NULL;
END
