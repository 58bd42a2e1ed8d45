-- What PostgREST would know of the login $1: the fields of `Login`.
WITH settings AS (
    SELECT DISTINCT ON (name) name, substr(setting, length(name) + 2) AS value
    FROM pg_db_role_setting, unnest(setconfig) setting, split_part(setting, '=', 1) AS name
    WHERE setrole = (SELECT oid FROM pg_roles WHERE rolname = $1)
      AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    ORDER BY name, setdatabase DESC
)
SELECT json_build_object(
    'name', login.rolname, 'bypasses_policies', login.rolsuper OR login.rolbypassrls,
    'pre_request', (SELECT nullif(value, '') FROM settings WHERE name = 'pgrst.db_pre_request'),
    'anonymous_role', (SELECT nullif(value, '') FROM settings WHERE name = 'pgrst.db_anon_role'),
    'extra_search_path', (SELECT value FROM settings WHERE name = 'pgrst.db_extra_search_path'),
    'roles', (
        SELECT coalesce(json_object_agg(r.rolname, r.rolsuper OR r.rolbypassrls), '{}') FROM pg_roles r
        WHERE r.oid <> login.oid AND r.rolname !~ '^pg_' AND pg_has_role(login.oid, r.oid, 'MEMBER')
    )
)
FROM pg_roles login WHERE rolname = $1
