//! SQL and tokens that a plain reading of them gets wrong.

use super::*;

fn with_view(world: &World, view: &str) -> Config {
    world.sql(&format!("CREATE VIEW special AS {view}; GRANT SELECT ON special TO authenticated"));
    serving(world, &["special"]).with("policies.roles = ['authenticated']")
}

#[test]
fn a_policy_whose_printed_form_has_another_equality_gives_no_pass() {
    let world = application(World::new());
    world.sql(
        "CREATE SCHEMA extra; CREATE EXTENSION citext SCHEMA extra; SET search_path = public, extra;
         CREATE TABLE people (id uuid, email citext); INSERT INTO people VALUES (auth.person(2), 'Bo@example.com');
         CREATE TABLE bans (email citext); INSERT INTO bans VALUES ('bo@example.com');
         GRANT SELECT ON people, bans TO authenticated; GRANT USAGE ON SCHEMA extra TO authenticated;
         CREATE POLICY unbanned ON todos AS RESTRICTIVE TO authenticated
             USING (NOT EXISTS (SELECT FROM people JOIN bans USING (email) WHERE people.id = auth.uid()))",
    );
    let levee = Levee::start(config(&world));
    assert_eq!([1, 2].map(|user| seen(&levee, by(user, TEAM))), [vec![1, 2], vec![]]);
}

#[test]
fn an_immutable_function_that_reads_the_role_carries_none_over() {
    let world = application(World::new());
    world.sql(
        "CREATE FUNCTION is_known() RETURNS bool IMMUTABLE LANGUAGE sql AS $$ SELECT current_user = 'authenticated' $$;
         CREATE FUNCTION may_see() RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN is_known(); END';
         CREATE POLICY known ON todos AS RESTRICTIVE USING (may_see())",
    );
    let levee = Levee::start(config(&world));
    assert_eq!(seen(&levee, by(1, "/todos?select=id")), [1, 2]);
    assert_eq!(seen(&levee, Request::get("/todos?select=id")), [0; 0]);
}

#[test]
fn a_guard_in_a_column_that_is_not_served_still_guards() {
    let world = application(World::new());
    world.sql(
        "CREATE FUNCTION guard() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
             IF NOT auth.is_member(1) THEN RAISE insufficient_privilege; END IF; RETURN true;
         END $$",
    );
    let levee = Levee::start(with_view(&world, "SELECT id FROM (SELECT id, guard() FROM labels) guarded"));
    assert_eq!(seen(&levee, by(1, "/special")), [1]);
    world.sql("DELETE FROM members WHERE person = auth.person(1)");
    levee.send(by(1, "/special").strict()).problem(403);
}

#[test]
fn a_view_that_fails_without_a_user_is_served() {
    let world = application(World::new());
    let config = with_view(&world, "SELECT id FROM todos WHERE team = current_setting('app.team')::int");
    let levee = Levee::start(config.with("policies.settings = { 'app.team' = 'team' }"));
    assert_eq!(seen(&levee, Request::get("/special").bearer(&token(1, json!({ "team": 2 })))), [3, 4]);
}

#[test]
fn a_long_number_in_a_claim_reaches_postgres_whole() {
    let world = application(World::new());
    let view = "SELECT 1 AS id, current_setting('request.jwt.claims', true)::jsonb ->> 'n' AS claim, \
                current_setting('app.n', true) AS setting, current_setting('request.jwt.claim.org', true) AS missing";
    let config = with_view(&world, view)
        .with("policies.settings = { 'app.n' = 'app.n', 'request.jwt.claim.org' = 'org' }");
    let (levee, number) = (Levee::start(config), "100000000000000000001");
    let all = claims(json!("1"), json!({ "role": "authenticated", "n": "#", "app": { "n": "#" } }));
    let all = serde_json::value::RawValue::from_string(all.to_string().replace("\"#\"", number)).unwrap();
    let reply = levee.send(Request::get("/special/1").bearer(&sign(&all, SECRET)));
    assert_eq!(reply.json(), json!({ "id": 1, "claim": number, "setting": number, "missing": "" }));
}

#[test]
fn the_path_is_the_resources_whichever_way_a_row_is_asked_for() {
    let world = application(World::new());
    let levee =
        Levee::start(with_view(&world, "SELECT 1 AS id, current_setting('request.path', true) AS path"));
    assert_eq!(levee.send(by(1, "/special/1")).json()["path"], "/special");
}

#[test]
fn sql_that_may_read_any_header_needs_the_headers_to_be_named() {
    let world = application(World::new());
    let view = "SELECT 1 AS id, current_setting('request.headers', true)::json #>> '{x-team}' AS team";
    let config = with_view(&world, view);
    config.run(&["check"]).fails_with(&["policies.headers"]);
    let levee = Levee::start(config.with("policies.headers = ['x-team']"));
    assert_eq!(levee.send(by(1, "/special/1").header("x-team", "7")).json()["team"], "7");
}

#[test]
fn a_refusal_tells_of_no_hidden_row_and_of_no_table_without_a_grant() {
    let world = application(World::new());
    world.sql(
        "CREATE FUNCTION is_title(text) RETURNS bool STABLE LANGUAGE sql AS 'SELECT EXISTS (SELECT FROM todos WHERE title = $1)';
         CREATE DOMAIN title AS text CHECK (is_title(VALUE));
         CREATE TYPE pair AS (title title, n int);
         CREATE FUNCTION second(p pair) RETURNS int STABLE LANGUAGE sql AS 'SELECT p.n'",
    );
    let levee = Levee::start(config(&world).with("[resources.second]\nfunction = 'second'\nread = 'policy'"));
    let refusal = |title| levee.send(by(1, &format!("/rpc/second?p=({title},1)"))).is(400).body;
    assert_eq!(refusal("test"), refusal("none"));
    for path in ["/teams?select=x", "/teams/x", "/teams?x=eq.1"] {
        assert!(!levee.get(path).is(401).body.contains("name"), "{path}");
    }
}

#[test]
fn a_refusal_does_not_name_the_columns_of_an_embedded_table_that_the_role_may_not_read() {
    let world = application(World::new());
    world.sql("REVOKE SELECT ON comments FROM authenticated");
    let levee = Levee::start(config(&world));
    assert_eq!(levee.send(by(1, "/todos?select=comments(nothing)")).problem(403), "forbidden");
}
