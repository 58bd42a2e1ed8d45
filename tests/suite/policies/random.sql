-- The tables of the random test. Users, groups and most values are from 1 to 3.
CREATE ROLE visitor;
CREATE ROLE worker;
CREATE ROLE manager;
CREATE ROLE keeper;
GRANT visitor, worker, manager TO authenticator;

CREATE TABLE m (u int, g int, x int, PRIMARY KEY (u, g));
CREATE TABLE t (id int PRIMARY KEY, g int, x int, u int);
CREATE TABLE c (id int PRIMARY KEY, t int REFERENCES t ON DELETE CASCADE, x int, u int);
CREATE INDEX ON t (g);
ALTER TABLE m ENABLE ROW LEVEL SECURITY;
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
ALTER TABLE c ENABLE ROW LEVEL SECURITY;

CREATE FUNCTION claims() RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT nullif(current_setting('request.jwt.claims', true), '')::jsonb
$$;
CREATE FUNCTION me() RETURNS int LANGUAGE sql STABLE AS $$ SELECT (claims() ->> 'sub')::int $$;
CREATE FUNCTION my_groups() RETURNS SETOF int LANGUAGE sql STABLE SECURITY DEFINER AS 'SELECT g FROM m WHERE u = me()';
CREATE FUNCTION belongs(p int) RETURNS bool LANGUAGE sql AS 'SELECT true';

CREATE VIEW kept AS SELECT t.id, t.g, t.x, (SELECT sum(x) FROM c WHERE c.t = t.id) AS total FROM t;
ALTER VIEW kept OWNER TO keeper;
CREATE FUNCTION of_group(p int) RETURNS TABLE (id int, x int) LANGUAGE sql STABLE AS $$
    SELECT c.id, t.x FROM t JOIN c ON c.t = t.id WHERE t.g = p
$$;
GRANT SELECT ON m, t, c, kept TO visitor, worker, manager, keeper;

-- The rows that plain SQL gives a user, or 'denied'.
CREATE FUNCTION judge(role text, claims text, tier text, query text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    answer jsonb;
BEGIN
    PERFORM set_config('role', role, true), set_config('request.jwt.claims', claims, true), set_config('app.tier', tier, true);
    EXECUTE format('SELECT coalesce(jsonb_agg(r), ''[]'') FROM (%s) r', query) INTO answer;
    PERFORM set_config('role', 'none', true);
    RETURN answer;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN '"denied"';
END $$;
