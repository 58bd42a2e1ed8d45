-- A small application with Supabase's roles. Ann and Bob each have 150 todos, and every list holds one of each.
CREATE ROLE anon;
CREATE ROLE authenticated;
GRANT anon, authenticated TO authenticator;

CREATE FUNCTION me() RETURNS text LANGUAGE sql STABLE
    AS $$ SELECT current_setting('request.jwt.claims', true)::jsonb ->> 'sub' $$;

CREATE TABLE todos (id int PRIMARY KEY, list int, author text, title text);
CREATE INDEX ON todos (list);
INSERT INTO todos SELECT n, n, 'ann', 'ann ' || n FROM generate_series(1, 150) n;
INSERT INTO todos SELECT 1000 + n, n, 'bob', 'bob ' || n FROM generate_series(1, 150) n;
ALTER TABLE todos ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON todos TO authenticated USING (author = me());

CREATE TABLE notes (id int PRIMARY KEY, body text);
INSERT INTO notes VALUES (1, 'note');
-- Levee does not serve this one.
CREATE TABLE tags (id int PRIMARY KEY);
INSERT INTO tags VALUES (1);

CREATE FUNCTION title_of(todo int) RETURNS text LANGUAGE sql STABLE AS 'SELECT title FROM todos WHERE id = todo';
CREATE FUNCTION retitle(todo int, new_title text) RETURNS text LANGUAGE sql
    AS 'UPDATE todos SET title = new_title WHERE id = todo RETURNING title';

GRANT SELECT ON todos, notes, tags, products TO anon, authenticated;
GRANT INSERT, UPDATE ON todos TO authenticated;
