//! Whatever takes a right away does so within the bound, on open streams too.

use super::*;

const REMOVAL: &str = "DELETE FROM members WHERE person = auth.person(2)";

/// Each takes the team's rows from user 2, and the second statement gives them back.
const WITHDRAWALS: [(&str, &str); 5] = [
    (REMOVAL, "INSERT INTO members VALUES (1, auth.person(2))"),
    ("ALTER POLICY theirs ON todos TO anon", "ALTER POLICY theirs ON todos TO authenticated"),
    ("CREATE POLICY closed ON todos AS RESTRICTIVE USING (false)", "DROP POLICY closed ON todos"),
    (
        "ALTER FUNCTION auth.is_member SET search_path = empty",
        "ALTER FUNCTION auth.is_member SET search_path = public",
    ),
    ("ALTER FUNCTION auth.is_member OWNER TO anon", "ALTER FUNCTION auth.is_member OWNER TO postgres"),
];

#[test]
fn a_removed_member_and_a_changed_policy_or_helper_end_reads_and_streams() {
    let world = application(World::new());
    world.sql(
        "CREATE SCHEMA empty; CREATE TABLE empty.members (LIKE members); GRANT SELECT ON members TO anon",
    );
    let levee = Levee::start(config(&world));
    let mut streams = [TEAM, "/todos"].map(|path| levee.watch(by(2, path)));
    for (withdrawal, grant) in WITHDRAWALS {
        for (change, rows) in [(withdrawal, &[][..]), (grant, &[1, 2])] {
            world.sql(change);
            for (path, stream) in [TEAM, "/todos"].into_iter().zip(&mut streams) {
                levee.shows(by(2, path), |reply| ids(&reply.json()) == rows);
                stream.shows(&levee, |value| ids(value) == rows);
            }
            levee.shows(by(2, "/todos/1"), |reply| (reply.status == 404) == rows.is_empty());
        }
    }
}

#[test]
fn a_revoked_grant_or_role_refuses_reads_and_ends_streams() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    for (right, holder) in [
        ("SELECT ON todos", "authenticated"),
        ("authenticated", "authenticator"),
        ("EXECUTE ON FUNCTION auth.is_member", "PUBLIC"),
        ("USAGE ON SCHEMA public", "PUBLIC"),
    ] {
        let streams = [TEAM, "/todos"].map(|path| {
            levee.shows(by(2, path), |reply| reply.status == 200);
            let mut stream = levee.watch(by(2, path));
            stream.await_value(|rows| ids(rows) == [1, 2]);
            stream
        });
        world.sql(&format!("REVOKE {right} FROM {holder}"));
        for path in [TEAM, "/todos", "/todos/1"] {
            levee.shows(by(2, path), |reply| reply.status == 403);
        }
        world.sql("UPDATE todos SET title = 'hidden'");
        for mut stream in streams {
            while let Some(event) = stream.news() {
                assert!(!event.data.to_string().contains("hidden"), "{right}: {event:?}");
            }
        }
        world.sql(&format!("UPDATE todos SET title = 'shown'; GRANT {right} TO {holder}"));
    }
}

#[test]
fn a_change_in_another_team_drops_nothing() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    let paths = [
        TEAM,
        "/todos?team=eq.1&select=id,comments(body)",
        "/teams",
        "/titles?team=eq.1",
        "/comments?todo=eq.1",
    ];
    let reads: Vec<_> =
        paths.into_iter().chain(["/todos/1", "/rpc/count_todos?of_team=1"]).map(|path| by(2, path)).collect();
    for change in [
        "UPDATE todos SET title = 'new', author = auth.person(23) WHERE id = 3",
        "INSERT INTO todos (id, team) VALUES (5, 2)",
        "DELETE FROM members WHERE person = auth.person(22)",
        "UPDATE teams SET name = 'green' WHERE id = 2",
        "INSERT INTO comments VALUES (3, 3, 'third')",
    ] {
        assert_eq!(loads_after(&world, &levee, &reads, change), 0, "{change}");
    }
}

#[test]
fn an_entry_that_cannot_be_watched_is_not_served_in_an_outage() {
    let world = application(World::new());
    world.sql("CREATE POLICY luck ON comments AS RESTRICTIVE USING (random() < 2)");
    let relay = Relay::to(world.postgres.port());
    let config = config(&world).set("database.url", world.postgres.url_at(relay.port()));
    let config = config.with("feed.max_lag = '1s'\ndatabase.timeout = '3s'");
    let levee = Levee::start(config);
    eventually("it is read", || levee.send(by(2, "/comments")).status == 200);
    relay.refuse(ALL);
    relay.cut(ALL);
    levee.refuses(by(2, "/comments"));
    levee.send(by(2, "/comments")).problem(503);
}

#[test]
fn a_table_without_a_trigger_makes_its_readers_last_only_for_the_bound() {
    let world = application(World::new());
    let url = world.application_url();
    world.sql(
        "ALTER ROLE app BYPASSRLS; ALTER TABLE todos OWNER TO app; GRANT SELECT ON members TO app;
         GRANT USAGE ON SCHEMA auth TO app",
    );
    let config = serving(&world, &["todos"]).with("policies.roles = ['authenticated']\nfeed.max_lag = '1s'");
    let config = config.set("database.url", url);
    assert!(config.run(&["check"]).succeeds().contains("trigger on public.members is missing"));
    let levee = Levee::start(config);
    levee.shows(by(2, TEAM), |reply| ids(&reply.json()) == [1, 2]);
    world.sql(REMOVAL);
    levee.shows(by(2, TEAM), |reply| ids(&reply.json()).is_empty());
}
