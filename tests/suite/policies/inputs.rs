//! What a request gives Postgres: its claims, its headers and an application's own settings, and the hook.

use super::*;

const HEADER: &str = "current_setting('request.headers', true)::json ->> 'x-team'";

#[test]
fn an_entry_outlives_its_token_but_not_a_claim_that_is_read() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    let with = |more| Request::get("/todos").bearer(&token(1, more));
    eventually("it is cached", || loads(&world, &levee, &[with(json!({}))]) == 0);
    assert_eq!(loads(&world, &levee, &[with(json!({ "session_id": "another", "app": { "team": 2 } }))]), 0);

    world.sql("ALTER POLICY theirs ON todos USING (team = (current_setting('request.jwt.claims')::jsonb -> 'app' ->> 'team')::int)");
    assert_eq!(seen(&levee, with(json!({ "app": { "team": 2 } }))), [3, 4]);
    assert_eq!(seen(&levee, with(json!({ "app": { "team": "1" } }))), [1, 2]);
    assert_eq!(seen(&levee, with(json!({}))), [0; 0]);
    let refusal = levee.send(with(json!({ "app": { "team": "'); DROP TABLE todos; --" } }))).is(400).body;
    assert!(refusal.contains("22P02"), "{refusal}");
}

#[test]
fn an_applications_own_setting_comes_from_a_claim() {
    let world = application(World::new());
    world.sql(
        "ALTER POLICY theirs ON todos USING (team = nullif(current_setting('app.team', true), '')::int)",
    );
    let own = "policies.role = 'authenticated'\npolicies.settings = { 'app.team' = 'org.id' }";
    let levee = Levee::start(serving(&world, &["todos"]).with(own));
    let of =
        |team| Request::get("/todos").bearer(&token(1, json!({ "role": "postgres", "org": { "id": team } })));
    assert_eq!(
        [json!(1), json!("2"), Value::Null].map(|team| seen(&levee, of(team))),
        [vec![1, 2], vec![3, 4], vec![]]
    );
    assert_eq!(loads_after(&world, &levee, &[of(json!(1))], "INSERT INTO todos (id, team) VALUES (5, 2)"), 0);
    assert_eq!(seen(&levee, of(json!("2"))), [3, 4, 5]);
}

#[test]
fn only_a_declared_header_reaches_a_policy() {
    let world = application(World::new());
    world.sql(&format!("CREATE POLICY chosen ON todos AS RESTRICTIVE USING (team = ({HEADER})::int)"));
    config(&world).run(&["check"]).fails_with(&["x-team", "policies.headers"]);
    let levee = Levee::start(config(&world).with("policies.headers = ['X-Team']"));
    let of = |team| by(21, "/todos").header("x-team", team);
    assert_eq!(["1", "2"].map(|team| seen(&levee, of(team))), [vec![2], vec![3, 4]]);
    assert!(levee.send(of("1")).header("vary").unwrap().contains("x-team"));
    assert_eq!(ids(&levee.watch(of("2")).value()), [3, 4]);

    world.sql("ALTER POLICY chosen ON todos USING (current_setting('request.cookies', true)::json ->> 'ban' IS NULL)");
    levee.refuses(of("1"));
    assert!(levee.problem_with("todos").unwrap().contains("cookie"));
}

#[test]
fn the_hook_guards_own_and_shared_entries() {
    let world = application(World::new());
    world.sql(
        "CREATE TABLE bans (person uuid PRIMARY KEY);
         CREATE FUNCTION auth.guard() RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
             IF EXISTS (SELECT FROM public.bans WHERE person = auth.uid()) THEN
                 RAISE insufficient_privilege USING MESSAGE = 'you are banned';
             END IF;
         END $$;
         ALTER ROLE authenticator SET pgrst.db_pre_request = 'auth.guard'",
    );
    config(&world).run(&["check"]).fails_with(&["pre_request = \"auth.guard\""]);
    let levee = Levee::start(config(&world).set("policies.pre_request", "auth.guard"));
    let reads = [by(1, TEAM), by(1, "/todos")];
    eventually("the other's is cached", || loads(&world, &levee, &[by(2, TEAM), by(2, "/todos")]) == 0);
    assert_eq!(loads_after(&world, &levee, &reads, "INSERT INTO bans VALUES (auth.person(2))"), 0);
    for path in [TEAM, "/todos"] {
        assert_eq!(levee.send(by(2, path).strict()).is(403).json()["detail"], "you are banned");
    }
    world.sql("TRUNCATE bans");
    assert_eq!(seen(&levee, by(2, TEAM)), [1, 2]);
}

#[test]
fn a_hook_that_sets_something_gives_each_user_an_entry_for_the_bound() {
    let world = application(World::new());
    world.sql(
        "CREATE FUNCTION auth.prepare() RETURNS void LANGUAGE sql SECURITY DEFINER AS $$
             SELECT set_config('app.team', (SELECT team::text FROM public.members WHERE person = auth.uid()), true)
         $$;
         ALTER POLICY theirs ON todos USING (team = nullif(current_setting('app.team', true), '')::int)",
    );
    let levee =
        Levee::start(config(&world).set("policies.pre_request", "auth.prepare").with("feed.max_lag = '1s'"));
    assert_eq!([1, 21].map(|user| seen(&levee, by(user, TEAM))), [vec![1, 2], vec![]]);
    world.sql("DELETE FROM members WHERE person = auth.person(1)");
    levee.shows(by(1, TEAM), |reply| ids(&reply.json()).is_empty());
}
