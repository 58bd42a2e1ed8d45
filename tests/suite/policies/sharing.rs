//! Users who see the same rows share one entry, and nobody else gets it.

use super::*;

const RENAME: &str = "UPDATE todos SET title = 'new' WHERE id = 1";

#[test]
fn one_change_costs_a_team_of_a_hundred_watchers_one_load() {
    let world = application(World::new());
    world.sql("INSERT INTO members SELECT 1, auth.person(n) FROM generate_series(101, 200) n");
    let levee = Levee::start(config(&world));
    let mut streams: Vec<_> = (101..=200).map(|user| levee.watch(by(user, TEAM))).collect();
    streams.iter_mut().for_each(|stream| stream.await_value(|rows| ids(rows) == [1, 2]));
    let before = world.calls("/* levee query */");
    world.sql(RENAME);
    streams.iter_mut().for_each(|stream| stream.await_value(|rows| rows[0]["title"] == "new"));
    assert_eq!(world.calls("/* levee query */") - before, 1);
}

#[test]
fn a_stream_does_not_show_a_removed_member_what_was_written_with_their_removal() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    let [mut staying, mut leaving] = [2, 3].map(|user| levee.watch(by(user, TEAM)));
    assert_eq!([ids(&staying.value()), ids(&leaving.value())], [[1, 2], [1, 2]]);

    // The lock keeps the pass from being loaded before the shared list is.
    let mut session = world.session();
    session.run(&format!(
        "BEGIN; DELETE FROM members WHERE person = auth.person(3); {RENAME}; COMMIT AND CHAIN; LOCK members"
    ));
    staying.await_value(|rows| rows[0]["title"] == "new");
    session.run("COMMIT");
    leaving.await_value(|rows| {
        assert_ne!(rows[0]["title"], "new");
        ids(rows).is_empty()
    });
}

#[test]
fn a_list_is_shared_only_if_the_pass_holds_for_each_of_its_values() {
    let world = application(World::new());
    world.sql("INSERT INTO members VALUES (2, auth.person(1)), (2, auth.person(2))");
    let levee = Levee::start(config(&world));
    let both = "/todos?team=in.(1,2)&select=id,title,labels(name)";
    assert_eq!(loads_after(&world, &levee, &[by(1, both), by(2, both)], RENAME), 1);
    assert_eq!(seen(&levee, by(3, both)), [1, 2]);
    for path in ["/todos?team=not.eq.1", "/todos?or=(team.eq.1,id.eq.3)", "/todos?team=gte.1"] {
        assert!(seen(&levee, by(1, path)).contains(&3) && !seen(&levee, by(3, path)).contains(&3), "{path}");
    }
}

#[test]
fn what_reads_more_of_a_row_than_the_pin_is_not_shared() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    let path = "/todos?team=eq.1&select=id,comments(id)";
    world.sql("CREATE POLICY first_only ON comments AS RESTRICTIVE USING (auth.uid() = auth.person(1))");
    let comments = |user| levee.send(by(user, path).strict()).json()[0]["comments"].clone();
    assert_eq!([1, 2].map(comments), [json!([{ "id": 1 }]), json!([])]);

    assert_eq!(seen(&levee, by(2, TEAM)), [1, 2]);
    world.sql("CREATE POLICY own_only ON todos AS RESTRICTIVE USING (author = auth.uid())");
    assert_eq!([1, 2].map(|user| seen(&levee, by(user, TEAM))), [vec![1], vec![]]);

    world.sql("DROP POLICY own_only ON todos; REVOKE SELECT ON todos FROM authenticated; GRANT SELECT (id, team) ON todos TO authenticated");
    levee.send(by(2, TEAM).strict()).problem(403);
    assert_eq!(seen(&levee, by(2, "/todos?team=eq.1&select=id")), [1, 2]);
}

#[test]
fn a_policy_that_reads_no_input_has_one_entry_for_the_role() {
    let world = application(World::new());
    world.sql("ALTER POLICY theirs ON todos USING (is_public)");
    let levee = Levee::start(config(&world));
    let reads = [1, 21, 99].map(|user| by(user, "/todos"));
    assert_eq!(loads_after(&world, &levee, &reads, "UPDATE todos SET title = 'new' WHERE id = 4"), 1);
}
