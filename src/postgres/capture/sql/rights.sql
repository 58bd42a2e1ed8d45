-- Whether the role has all that it uses in the schema `levee`. Only whoever creates a trigger needs
-- the right to its function.
WITH schema AS (SELECT oid FROM pg_namespace WHERE nspname = 'levee'),
needs (name, privilege) AS (
    VALUES ('changes', 'SELECT'), ('log_1', 'INSERT'), ('log_2', 'INSERT'), ('current', 'SELECT'),
        ('overflow', 'SELECT'), ('overflow', 'UPDATE'), ('open_log', 'SELECT'), ('open_log', 'UPDATE'),
        ('installation', 'SELECT'), ('receipts', 'SELECT'), ('receipts', 'INSERT'), ('receipts', 'DELETE')
)
SELECT bool_and(is_held) FROM (
    SELECT has_schema_privilege(oid, 'USAGE') FROM schema
    UNION ALL
    SELECT CASE relkind WHEN 'S' THEN has_sequence_privilege(oid, privilege) ELSE has_table_privilege(oid, privilege) END
    FROM pg_class JOIN needs ON relname = name WHERE relnamespace IN (TABLE schema)
    UNION ALL
    SELECT has_function_privilege(oid, 'EXECUTE')
    FROM pg_proc WHERE pronamespace IN (TABLE schema) AND prorettype <> 'trigger'::regtype
) AS rights (is_held)
