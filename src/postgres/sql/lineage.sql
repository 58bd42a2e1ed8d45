-- The fields of `Lineage`. It works on any server, with or without the schema levee.
SELECT /* levee lineage */ json_build_object(
    'database', concat(system_identifier, '.', (SELECT oid FROM pg_database WHERE datname = current_database())),
    'role', current_user,
    'timeline', CASE WHEN pg_is_in_recovery() THEN greatest(timeline_id, min_recovery_end_timeline)
        ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END,
    'mark', pg_sequence_last_value(to_regclass('levee.mark')),
    'standby', CASE WHEN pg_is_in_recovery() THEN json_build_object(
        'server', extract(epoch FROM pg_postmaster_start_time())::text,
        'position', (pg_last_wal_replay_lsn() - '0/0')::int8
    ) END
)
FROM pg_control_system(), pg_control_checkpoint(), pg_control_recovery()
