//! `init`, `check`, `explain` and `verify` under row security.

use super::*;

#[test]
fn init_writes_a_file_that_needs_only_addresses_and_secrets() {
    let world = application(World::new());
    world.sql(
        "DROP TABLE products, users;
         CREATE TABLE events (at date, what text); GRANT SELECT ON events TO authenticated;
         CREATE TABLE internal (id int PRIMARY KEY);
         CREATE ROLE service_role BYPASSRLS; GRANT service_role TO authenticator;
         CREATE FUNCTION forget() RETURNS void LANGUAGE sql AS 'DELETE FROM events';
         CREATE FUNCTION auth.guard() RETURNS void LANGUAGE sql AS '';
         ALTER ROLE authenticator SET pgrst.db_pre_request = 'auth.guard';
         CREATE POLICY chosen ON teams AS RESTRICTIVE
             USING (current_setting('request.headers', true)::json ->> 'x-hide' IS NULL)",
    );
    let (own, login) = (world.postgres.url(), world.postgres.url_for("authenticator", "postgres"));
    let variables = [
        ("DATABASE_URL", own.as_str()),
        ("LEVEE_POLICIES__URL", &login),
        ("LEVEE_AUTH__JWT_SECRET", SECRET),
        ("LEVEE_AUTH__ISSUER", "https://login.example"),
        ("LEVEE_AUTH__AUDIENCE", "shop"),
    ];
    let file = run(&["init", "--all", "--read", "policy"], &variables[..1]).succeeds();
    let (settings, password): (toml::Table, _) = (file.parse().unwrap(), world.postgres.password());
    let expected = toml::toml! {
        roles = ["authenticated"]
        anonymous_role = "anon"
        headers = ["x-hide"]
        pre_request = "auth.guard"
    };
    assert_eq!(settings["policies"], expected.into(), "{file}");
    let names = Vec::from_iter(settings["resources"].as_table().unwrap().keys());
    assert_eq!(names, ["comments", "count_todos", "events", "labels", "members", "teams", "titles", "todos"]);
    assert!(!file.contains(password));

    let settings = file.lines().filter(|line| !line.starts_with('#'));
    let settings = settings.map(|line| line.split("   #").next().unwrap()).collect::<Vec<_>>().join("\n");
    let levee = Levee::start_with(
        Config::empty().with(&settings).with("feed.max_lag = '5s'\ndatabase.timeout = '20s'"),
        &variables,
    );
    let mut stream = levee.watch(by(1, "/todos?team=eq.1&select=id,comments(body)&order=title"));
    assert_eq!(ids(&stream.value()), [2, 1]);
    assert_eq!(levee.send(by(21, "/rpc/count_todos?of_team=1")).json(), 1);
    assert_eq!(seen(&levee, by(1, "/teams").header("x-hide", "yes")), [0; 0]);
    levee.send(by(1, "/events")).is(200);
}

#[test]
fn check_says_what_each_role_depends_on_and_what_shows_more_than_the_policies() {
    let world = application(World::new());
    let open = "[resources.open_todos]\ntable = 'todos'\ncolumns = ['id']\nread = 'public'";
    let report = config(&world).with(open).run(&["check"]).succeeds();
    for words in [
        "resources.todos as authenticated: a row is pinned",
        "the claim sub",
        "resources.open_todos: read = \"public\" may show rows that row security hides",
    ] {
        assert!(report.contains(words), "no {words:?} in {report}");
    }
    assert!(!report.contains("\"title\""), "{report}");

    config(&world).with("policies.roles = ['nobody']").run(&["check"]).fails_with(&["nobody", "GRANT"]);
    config(&world).without("policies.url").run(&["check"]).fails_with(&["LEVEE_POLICIES__URL"]);
    config(&world)
        .set("policies.url", world.postgres.url())
        .run(&["check"])
        .fails_with(&["bypasses row security"]);
    let mixed = config(&world).with(open).with("resources.teams.embed = ['open_todos']");
    mixed.run(&["check"]).fails_with(&["cannot mix"]);
}

#[test]
fn explain_says_whether_a_user_shares_the_entry() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    let explained = |user| levee.run(&["explain", TEAM, "--token", &token(user, json!({}))]).succeeds();
    assert!(explained(1).contains("shares one entry") && explained(21).contains("an entry of their own"));
}

#[test]
fn verify_compares_a_users_replies_with_plain_sql_under_their_role() {
    let world = application(World::new());
    let levee = Levee::start(config(&world).with("feed.max_lag = '1s'"));
    let verify =
        |targets: &[&str]| levee.run(&[&["verify", "--token", &token(2, json!({}))], targets].concat());
    let report = verify(&[]).succeeds();
    assert!(report.contains("todos: 4 rows compared, 0 differ"), "{report}");
    levee.run(&["verify"]).succeeds();
    let without_token = config(&world).without("auth.token").set("server.listen", levee.address());
    without_token.run(&["verify"]).fails_with(&["--token"]);

    // Without its line in the log, nothing tells the gateway of the removal.
    verify(&[TEAM]).succeeds();
    world.sql("BEGIN; DELETE FROM members WHERE person = auth.person(2); DELETE FROM levee.log_1; DELETE FROM levee.log_2; COMMIT");
    verify(&[TEAM]).fails_with(&["todos?team=eq.1 differs"]);
    levee.run(&["verify", "--token", "forged"]).fails_with(&["--token"]);
}
