-- A tracker for many teams, in which policies keep the teams apart. Users are in a schema of their own.
CREATE SCHEMA auth;
CREATE TABLE auth.users (id uuid PRIMARY KEY, encrypted_password text);
CREATE FUNCTION auth.uid() RETURNS uuid STABLE LANGUAGE sql AS $$ SELECT current_setting('request.user', true)::uuid $$;

CREATE TABLE plans (id text PRIMARY KEY, seats int NOT NULL);
CREATE TABLE countries (code char(2) PRIMARY KEY, name text NOT NULL);
CREATE TABLE profiles (id uuid PRIMARY KEY REFERENCES auth.users, name text, country char(2) REFERENCES countries);
CREATE TABLE teams (id bigint PRIMARY KEY, slug text NOT NULL UNIQUE, plan_id text REFERENCES plans);
CREATE TABLE members (team_id bigint REFERENCES teams, user_id uuid REFERENCES profiles, PRIMARY KEY (team_id, user_id));
CREATE TABLE invitations (id uuid PRIMARY KEY, team_id bigint REFERENCES teams, email text, token text UNIQUE);
CREATE TABLE projects (team_id bigint REFERENCES teams, number int, name text, PRIMARY KEY (team_id, number));
CREATE TABLE tasks (
    id bigint PRIMARY KEY, team_id bigint NOT NULL, project int NOT NULL, title text, due date,
    FOREIGN KEY (team_id, project) REFERENCES projects
);
CREATE INDEX ON tasks (team_id, due);
CREATE TABLE labels (id int PRIMARY KEY, team_id bigint REFERENCES teams, name text);
CREATE TABLE task_labels (
    task_id bigint REFERENCES tasks, label_id int REFERENCES labels, team_id bigint, PRIMARY KEY (task_id, label_id)
);
CREATE TABLE assignees (
    task_id bigint REFERENCES tasks, user_id uuid REFERENCES profiles, team_id bigint, PRIMARY KEY (task_id, user_id)
);
CREATE TABLE comments (id bigint PRIMARY KEY, team_id bigint, task_id bigint REFERENCES tasks, user_id uuid, body text);
CREATE TABLE webhooks (id int PRIMARY KEY, team_id bigint REFERENCES teams, url text, signing_secret text);
CREATE TABLE pages (slug text NOT NULL, team_id bigint, deleted_at timestamptz);
CREATE UNIQUE INDEX ON pages (slug) WHERE deleted_at IS NULL;
CREATE TABLE settings (user_id uuid PRIMARY KEY REFERENCES profiles, theme text);
CREATE TABLE events (id bigint, at timestamptz, team_id bigint REFERENCES teams, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
CREATE TABLE events_new PARTITION OF events DEFAULT;

CREATE VIEW task_cards AS
SELECT t.id, t.title, (SELECT count(*) FROM comments c WHERE c.task_id = t.id) AS comments FROM tasks t;
CREATE VIEW overdue AS SELECT id, title FROM tasks WHERE due < current_date;

CREATE FUNCTION my_teams() RETURNS SETOF bigint STABLE SECURITY DEFINER LANGUAGE sql
AS $$ SELECT team_id FROM members WHERE user_id = auth.uid() $$;
DO $$
DECLARE
    name text;
BEGIN
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
        EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY', name);
        IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = name::regclass AND attname = 'team_id') THEN
            EXECUTE format('CREATE POLICY own_team ON %I USING (team_id IN (SELECT my_teams()))', name);
        END IF;
    END LOOP;
END $$;
CREATE POLICY anyone ON plans FOR SELECT USING (true);
CREATE POLICY anyone ON countries FOR SELECT USING (true);
CREATE POLICY own_team ON teams USING (id IN (SELECT my_teams()));
CREATE POLICY own ON settings USING (user_id = auth.uid());

INSERT INTO auth.users VALUES (md5('u')::uuid, 'hunter2');
INSERT INTO plans VALUES ('free', 3);
INSERT INTO countries VALUES ('NZ', 'New Zealand');
INSERT INTO profiles VALUES (md5('u')::uuid, 'Ada', 'NZ');
INSERT INTO teams VALUES (1, 'acme', 'free');
INSERT INTO members VALUES (1, md5('u')::uuid);
INSERT INTO invitations VALUES (md5('i')::uuid, 1, 'bo@example.com', 'hunter2');
INSERT INTO projects VALUES (1, 1, 'launch');
INSERT INTO tasks SELECT n, 1, 1, 'task ' || n, '2020-01-01'::date + n FROM generate_series(1, 20) n;
INSERT INTO labels VALUES (1, 1, 'bug');
INSERT INTO task_labels VALUES (1, 1, 1);
INSERT INTO assignees VALUES (1, md5('u')::uuid, 1);
INSERT INTO comments VALUES (1, 1, 1, md5('u')::uuid, 'soon');
INSERT INTO webhooks VALUES (1, 1, 'https://example.com/hook', 'hunter2');
INSERT INTO pages VALUES ('home', 1, now()), ('home', 1, NULL);
INSERT INTO settings VALUES (md5('u')::uuid, 'dark');
INSERT INTO events VALUES (1, '2020-01-01', 1), (2, now(), 1);
