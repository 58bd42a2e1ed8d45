-- An object with the `analysis::RoleFacts` of the roles $1, and of each that some SQL may run or read as.
SELECT coalesce(json_object_agg(rolname, json_build_object(
    'bypasses_policies', rolsuper OR rolbypassrls,
    'holds', ARRAY(SELECT held.rolname FROM pg_roles held WHERE NOT r.rolsuper AND pg_has_role(r.oid, held.oid, 'USAGE'))
)), '{}')
FROM pg_roles r
WHERE rolname = ANY ($1::text[])
   OR oid IN (SELECT proowner FROM pg_proc WHERE prosecdef UNION SELECT relowner FROM pg_class WHERE relkind = 'v')
