-- The tables and the helpers of the tests of the analysis. Each helper is a trap for a reader of SQL.
CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE t (id int PRIMARY KEY, g int, x int, k text, at timestamptz);
CREATE TABLE m (u int, g bigint, x int, k text COLLATE blind, c char(3), gs int[]);
CREATE TABLE b (id int PRIMARY KEY, x int);
CREATE SCHEMA other;
CREATE TABLE other.b (LIKE b);
-- The rows that matter come after more than a lookup reads.
CREATE TABLE wide (g int, x int);
INSERT INTO wide SELECT 1, n FROM generate_series(1001, 3100) n UNION ALL SELECT 1, n FROM generate_series(1, 4) n;

CREATE FUNCTION x_of(p int) RETURNS int STABLE LANGUAGE sql AS 'SELECT x FROM b WHERE id = p';
CREATE FUNCTION shadowed(g int) RETURNS int STABLE LANGUAGE sql AS 'SELECT sum(x)::int FROM m WHERE m.g = g';
CREATE FUNCTION twice(p int) RETURNS int STABLE LANGUAGE sql AS 'SELECT x FROM t WHERE id = p';
CREATE FUNCTION twice(p text) RETURNS int STABLE LANGUAGE sql AS 'SELECT sum(x)::int FROM b';
CREATE FUNCTION elsewhere(p int) RETURNS int STABLE LANGUAGE sql SET search_path = other
    AS 'SELECT sum(x)::int FROM b WHERE id = p';
CREATE FUNCTION defaulted(p int DEFAULT x_of(2)) RETURNS int STABLE LANGUAGE sql AS 'SELECT p';
CREATE FUNCTION first_in(p int) RETURNS t STABLE LANGUAGE sql AS 'SELECT * FROM t WHERE x >= p ORDER BY x, id';
CREATE FUNCTION members(p int) RETURNS SETOF m STABLE LANGUAGE sql AS 'SELECT * FROM m WHERE u = p';
CREATE FUNCTION plus_b(int, int) RETURNS int STABLE LANGUAGE sql AS 'SELECT $1 + x_of($2)';
CREATE OPERATOR <+> (function = plus_b, leftarg = int, rightarg = int);
CREATE AGGREGATE sum_of_b(int) (sfunc = plus_b, stype = int, initcond = 0);
CREATE DOMAIN known AS int CHECK (x_of(VALUE) IS NOT NULL);
