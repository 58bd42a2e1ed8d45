-- The fields of `Lineage`. It works on any server, with or without the schema levee. The timeline in a standby's
-- control file can be minutes old, so its receiver is asked.
SELECT /* levee lineage */ json_build_object(
    'database', concat(system_identifier, '.', (SELECT oid FROM pg_database WHERE datname = current_database())),
    'role', current_user,
    'timeline', CASE WHEN pg_is_in_recovery() THEN received_tli
        ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END,
    'may_see_timeline', pg_has_role('pg_read_all_stats', 'USAGE'),
    'mark', pg_sequence_last_value(to_regclass('levee.mark')),
    'standby', CASE WHEN pg_is_in_recovery() THEN json_build_object(
        'server', concat_ws('.', extract(epoch FROM pg_postmaster_start_time()), pid, received_tli),
        'position', (pg_last_wal_replay_lsn() - '0/0')::int8
    ) END
)
FROM pg_control_system(), pg_stat_get_wal_receiver()
