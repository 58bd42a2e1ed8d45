-- For each pair of a schema and a name in the JSON that stands for `$1`, that pair and its `analysis::Named`.
-- It runs with only pg_catalog in the search path, so every other name is printed with its schema.
WITH RECURSIVE asked AS (
    SELECT pair, (pair ->> 1)::name AS name, n.oid AS namespace, n.nspname
    FROM json_array_elements($1::json) pair LEFT JOIN pg_namespace n ON n.nspname = (pair ->> 0)::name
), relations AS (
    SELECT c.oid, relname, relnamespace, relkind, relowner, reloptions, relrowsecurity, relforcerowsecurity, nspname FROM asked
    JOIN pg_class c ON relname = name AND relnamespace = namespace AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S', 'c')
), functions AS (
    SELECT p.*, nspname, coalesce(proallargtypes, proargtypes::oid[]) AS types, p.oid < 16384 AS is_builtin
    FROM asked JOIN pg_proc p ON proname = name AND pronamespace = namespace AND prokind <> 'p'
), descendants (root, oid) AS (
    SELECT oid, oid FROM relations
    UNION
    SELECT root, inhrelid FROM descendants JOIN pg_inherits ON inhparent = descendants.oid
), used (root) AS (
    SELECT atttypid FROM relations JOIN pg_attribute ON attrelid = oid AND attnum > 0 AND NOT attisdropped
    UNION SELECT unnest(types || prorettype) FROM functions
    UNION SELECT t.oid FROM asked JOIN pg_type t ON typname = name AND typnamespace = namespace
), under (root, oid, depth, is_array, is_modified) AS (
    SELECT root, root, 0, false, false FROM used
    UNION ALL
    SELECT root, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, depth + 1, is_array OR typtype <> 'd',
        is_modified OR typtypmod <> -1 OR typcollation NOT IN (0, 100) OR is_array AND typtype <> 'd'
    FROM under JOIN pg_type USING (oid) WHERE typtype = 'd' OR typelem <> 0 AND typlen = -1
), inside (root, oid) AS (
    SELECT root, root FROM used WHERE root >= 16384
    UNION
    SELECT root, parts.oid FROM inside JOIN pg_type t USING (oid), LATERAL (
        VALUES (typbasetype), (typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
    ) AS parts (oid)
), types AS MATERIALIZED (
    SELECT DISTINCT ON (root) root, typtype, CASE WHEN NOT is_array THEN typrelid END AS relation, json_build_object(
        'oid', root::int8, 'base', CASE WHEN t.oid < 16384 THEN typname END,
        'enumeration', CASE typtype WHEN 'e' THEN t.oid::int8 END, 'base_sql', format_type(t.oid, -1),
        'is_array', is_array, 'is_modified', is_modified,
        'checks', ARRAY(
            SELECT pg_get_expr(conbin, 0) FROM inside JOIN pg_constraint k ON contypid = inside.oid
            WHERE inside.root = under.root AND inside.oid <> 0 AND conbin IS NOT NULL ORDER BY k.oid
        )
    ) AS facts
    FROM under JOIN pg_type t USING (oid) ORDER BY root, depth DESC
)
SELECT json_build_array(pair, json_build_object(
    'relation', (
        SELECT json_build_object(
            'oid', c.oid::int8, 'schema', c.nspname, 'name', relname,
            'kind', CASE
                WHEN relkind = 'c' THEN 'composite'
                WHEN c.nspname ~ '^pg_' OR c.nspname IN ('information_schema', 'levee') THEN 'system'
                WHEN relkind = 'v' THEN 'view' WHEN relkind = 'm' THEN 'materialized'
                WHEN relkind = 'f' THEN 'foreign' WHEN relkind = 'S' THEN 'sequence'
                WHEN EXISTS (
                    SELECT FROM descendants JOIN pg_class d USING (oid)
                    WHERE root = c.oid AND d.oid <> c.oid AND (c.relkind = 'r' OR d.relkind = 'f')
                ) THEN 'parent' ELSE 'table' END,
            'definition', CASE WHEN relkind = 'v' AND c.oid >= 16384 THEN pg_get_viewdef(c.oid) END,
            'owner', pg_get_userbyid(relowner), 'forces_policies', relforcerowsecurity,
            'is_invoker', EXISTS (
                SELECT FROM pg_options_to_table(reloptions)
                WHERE CASE option_name WHEN 'security_invoker' THEN option_value::boolean END
            ),
            'policies', CASE WHEN relrowsecurity THEN ARRAY(
                SELECT json_build_object(
                    'has_own_operators', EXISTS (
                        SELECT FROM pg_depend
                        WHERE classid = 'pg_policy'::regclass AND objid = pg_policy.oid AND refclassid = 'pg_operator'::regclass
                    ),
                    'name', polname, 'is_permissive', polpermissive, 'condition', pg_get_expr(polqual, polrelid),
                    'roles', ARRAY(SELECT CASE WHEN listed <> 0 THEN pg_get_userbyid(listed) END FROM unnest(polroles) listed)
                )
                FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND polqual IS NOT NULL ORDER BY polname
            ) END,
            'columns', ARRAY(
                SELECT json_build_object(
                    'name', attname, 'data_type', (SELECT facts FROM types WHERE root = atttypid),
                    'has_one_spelling', attgenerated <> 'v'
                        AND NOT EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic),
                    'is_unique', EXISTS (
                        SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND indnkeyatts = 1 AND indkey[0] = attnum
                    ),
                    'may_read', has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(c.oid)
                        AND has_column_privilege(c.oid, attnum, 'SELECT')
                )
                FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
            )
        )
        FROM relations c WHERE relname = name AND relnamespace = namespace
    ),
    'functions', ARRAY(
        SELECT json_build_object(
            'oid', p.oid::int8, 'schema', p.nspname, 'name', proname, 'is_builtin', is_builtin,
            'is_aggregate', prokind = 'a', 'is_immutable', provolatile = 'i', 'is_volatile', provolatile = 'v',
            'language', lanname,
            'body', CASE WHEN is_builtin OR lanname NOT IN ('sql', 'plpgsql') THEN ''
                ELSE coalesce(pg_get_function_sqlbody(p.oid), prosrc) END,
            'is_printed', prosrc = '',
            'parameters', ARRAY(
                SELECT json_build_object(
                    'name', coalesce(proargnames[place], ''),
                    'is_input', coalesce(proargmodes[place] IN ('i', 'b', 'v'), true),
                    'is_output', coalesce(proargmodes[place] IN ('o', 'b', 't'), false),
                    'is_variadic', coalesce(proargmodes[place] = 'v', false),
                    'data_type', (SELECT facts FROM types WHERE root = type_oid),
                    'default', pg_get_function_arg_default(p.oid, place::integer)
                )
                FROM unnest(p.types) WITH ORDINALITY AS listed (type_oid, place) ORDER BY place
            ),
            'returns_set', proretset, 'result', result.facts, 'has_pseudo_result', result.typtype = 'p',
            'result_relation', (
                SELECT json_build_array(n.nspname, c.relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                WHERE c.oid = result.relation
            ),
            'settings', coalesce(proconfig, '{}'), 'definer', CASE WHEN prosecdef THEN pg_get_userbyid(proowner) END,
            'parts', ARRAY(
                SELECT json_build_array(n.nspname, part.proname) FROM pg_aggregate
                JOIN pg_proc part ON part.oid IN (aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn)
                JOIN pg_namespace n ON n.oid = part.pronamespace WHERE aggfnoid = p.oid AND NOT is_builtin
            )
        )
        FROM functions p JOIN pg_language l ON l.oid = prolang JOIN types result ON root = prorettype
        WHERE proname = name AND pronamespace = namespace ORDER BY p.oid
    ),
    'data_type', (
        SELECT facts FROM pg_type t JOIN types ON root = t.oid WHERE typname = name AND typnamespace = namespace
    )
))::text
FROM asked
