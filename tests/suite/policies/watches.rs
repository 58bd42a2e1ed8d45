//! Each watch of `POST /_live` gets what Postgres gives the user of the stream.

use super::*;
use crate::streams::many::{OBJECT, answer, answers, gist, live};

#[test]
fn the_watches_of_a_stream_follow_its_users_rights_one_by_one() {
    let world = application(World::new());
    let levee = Levee::start(config(&world).with("resources.count_todos.live = true"));
    let watches = json!([
        { "path": "/todos?team=eq.1&select=id" },
        { "path": "/todos?id=eq.3&select=id", "accept": OBJECT },
        { "path": "/rpc/count_todos", "arguments": { "of_team": 1 } },
        { "path": "/teams?select=name" },
    ]);
    let gists = |events: &mut Events, count| answers(events, count).iter().map(gist).collect::<Value>();
    let [mut red, mut blue] =
        [2, 22].map(|user| levee.watch(live(watches.clone()).bearer(&token(user, json!({})))));
    assert_eq!(gists(&mut red, 4), json!([[{ "id": 1 }, { "id": 2 }], null, 2, [{ "name": "red" }]]));
    assert_eq!(gists(&mut blue, 4), json!([[], { "id": 3 }, 0, [{ "name": "blue" }]]));

    world.sql("DELETE FROM members WHERE person = auth.person(2)");
    assert_eq!(gists(&mut red, 3), json!([[], 0, []]));

    world.sql("REVOKE SELECT ON teams FROM authenticated");
    let refusal = answer(&mut blue);
    assert_eq!((refusal.watch, gist(&refusal)), (Some(3), json!({ "refused": 403 })));
    world.sql("DELETE FROM comments; DELETE FROM todos WHERE id = 3");
    eventually("the others go on", || {
        let event = answer(&mut blue);
        (event.watch, event.data) == (Some(1), Value::Null)
    });
}

#[test]
fn the_anonymous_key_and_the_declared_headers_apply_to_each_watch() {
    let world = application(World::new());
    world.sql(
        "CREATE POLICY named ON todos FOR SELECT TO anon
         USING (title = current_setting('request.headers', true)::json ->> 'x-title')",
    );
    let settings = "policies.anonymous_keys = ['publishable']\npolicies.headers = ['x-title']";
    let levee = Levee::start(config(&world).with(settings));
    let first = |key| {
        let watches = live(json!([{ "path": "/todos?select=id" }, { "path": "/teams" }]));
        let request = watches.bearer("publishable").header("apikey", key).header("X-Title", "plan");
        answers(&mut levee.watch(request), 2).iter().map(gist).collect::<Value>()
    };
    assert_eq!(first("publishable"), json!([[{ "id": 1 }, { "id": 4 }], { "refused": 401 }]));
    assert_eq!(first("unknown"), json!([{ "refused": 401 }, { "refused": 401 }]));
}
