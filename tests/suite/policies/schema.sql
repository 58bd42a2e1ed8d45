-- A small application with Supabase's roles. The users 1 to 20 are in team 1, and 21 to 40 in team 2.
CREATE ROLE anon;
CREATE ROLE authenticated;
GRANT anon, authenticated TO authenticator;

CREATE SCHEMA auth;
GRANT USAGE ON SCHEMA auth TO anon, authenticated;
CREATE FUNCTION auth.uid() RETURNS uuid LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        nullif(current_setting('request.jwt.claim.sub', true), ''),
        nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub'
    )::uuid
$$;
CREATE FUNCTION auth.person(number int) RETURNS uuid LANGUAGE sql IMMUTABLE AS 'SELECT lpad(number::text, 32, ''0'')::uuid';

CREATE TABLE teams (id int PRIMARY KEY, name text);
CREATE TABLE members (team int REFERENCES teams, person uuid, PRIMARY KEY (team, person));
CREATE INDEX ON members (person);
CREATE TABLE labels (id int PRIMARY KEY, name text);
CREATE TABLE todos (
    id int PRIMARY KEY, team int REFERENCES teams, author uuid, label int REFERENCES labels, title text,
    is_public bool DEFAULT false
);
CREATE TABLE comments (id int PRIMARY KEY, todo int REFERENCES todos, body text);

INSERT INTO teams VALUES (1, 'red'), (2, 'blue');
INSERT INTO members SELECT 1 + (n - 1) / 20, auth.person(n) FROM generate_series(1, 40) n;
INSERT INTO labels VALUES (1, 'urgent');
INSERT INTO todos VALUES
    (1, 1, auth.person(1), 1, 'plan', false), (2, 1, auth.person(21), 1, 'build', false),
    (3, 2, auth.person(21), 1, 'test', false), (4, 2, auth.person(22), 1, 'ship', true);
INSERT INTO comments VALUES (1, 1, 'first'), (2, 3, 'second');

CREATE FUNCTION auth.is_member(of_team int) RETURNS bool LANGUAGE plpgsql SECURITY DEFINER SET search_path = public AS $$
BEGIN
    RETURN EXISTS (SELECT FROM members WHERE team = of_team AND person = auth.uid());
END $$;

ALTER TABLE teams ENABLE ROW LEVEL SECURITY;
ALTER TABLE members ENABLE ROW LEVEL SECURITY;
ALTER TABLE todos ENABLE ROW LEVEL SECURITY;
ALTER TABLE comments ENABLE ROW LEVEL SECURITY;
CREATE POLICY joined ON teams TO authenticated USING (id IN (SELECT team FROM members));
CREATE POLICY own ON members TO authenticated USING (person = (SELECT auth.uid()));
CREATE POLICY theirs ON todos FOR SELECT TO authenticated USING (auth.is_member(team) OR author = auth.uid());
CREATE POLICY open ON todos FOR SELECT TO anon USING (is_public);
CREATE POLICY as_parent ON comments USING (EXISTS (SELECT FROM todos WHERE todos.id = comments.todo));

CREATE VIEW titles WITH (security_barrier) AS SELECT id, team, title FROM todos WHERE auth.is_member(team);
CREATE FUNCTION count_todos(of_team int) RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM todos WHERE team = of_team';

GRANT SELECT ON teams, members, labels, todos, comments, titles TO authenticated;
GRANT SELECT (id, title) ON todos TO anon;
