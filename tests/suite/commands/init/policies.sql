-- Each table has a `user_id`, and is named after what its row security does.
CREATE SCHEMA auth;
CREATE FUNCTION auth.uid() RETURNS uuid STABLE LANGUAGE sql
AS $$ SELECT (current_setting('request.jwt.claims', true)::json ->> 'sub')::uuid $$;
CREATE ROLE staff;

CREATE TABLE unguarded (id int PRIMARY KEY, user_id uuid, is_live bool);
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY[
        'shows_all', 'shows_own', 'shows_own_by_select', 'no_policy', 'other_matter', 'own_and_more', 'restricted',
        'own_restricted', 'other_role', 'all_for_other_role', 'other_command'
    ] LOOP
        EXECUTE format('CREATE TABLE %I (LIKE unguarded INCLUDING ALL)', name);
        EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY', name);
    END LOOP;
END $$;
CREATE POLICY p ON shows_all USING (true);
CREATE POLICY p ON shows_own USING (user_id = auth.uid());
CREATE POLICY p ON shows_own_by_select FOR SELECT USING ((SELECT auth.uid()) = user_id);
CREATE POLICY p ON other_matter USING (is_live);
CREATE POLICY p ON own_and_more USING (user_id = auth.uid() AND is_live);
CREATE POLICY p ON restricted USING (true);
CREATE POLICY q ON restricted AS RESTRICTIVE USING (is_live);
CREATE POLICY p ON own_restricted USING (user_id = auth.uid());
CREATE POLICY q ON own_restricted AS RESTRICTIVE TO staff USING (is_live);
CREATE POLICY p ON other_role TO staff USING (user_id = auth.uid());
CREATE POLICY p ON all_for_other_role TO staff USING (true);
CREATE POLICY p ON other_command FOR UPDATE USING (user_id = auth.uid());

CREATE TABLE parted (LIKE unguarded INCLUDING ALL) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF parted DEFAULT;
ALTER TABLE parted ENABLE ROW LEVEL SECURITY;

CREATE VIEW view_of_unguarded AS TABLE unguarded;
CREATE VIEW view_of_hidden AS TABLE other_matter;
CREATE VIEW view_of_part AS TABLE part;
-- Its `user_id` is not the column that the policy tests.
CREATE VIEW view_of_own AS SELECT id, md5(id::text)::uuid AS user_id FROM shows_own;
CREATE MATERIALIZED VIEW copy_of_hidden AS TABLE other_matter;
CREATE UNIQUE INDEX ON copy_of_hidden (id);
CREATE VIEW view_of_copy AS TABLE copy_of_hidden;
CREATE FUNCTION hidden_rows() RETURNS SETOF other_matter STABLE LANGUAGE sql AS 'TABLE other_matter';
CREATE VIEW view_of_function AS SELECT * FROM hidden_rows();
