//! Each kind of read gives a user what plain SQL gives their role.

use super::*;

#[test]
fn rows_batches_lists_and_counts_hold_only_what_the_policies_show() {
    let world = application(World::with_redis());
    let fleet = [(); 2].map(|()| Levee::start(config(&world)));
    for levee in &fleet {
        assert_eq!(seen(levee, Request::get("/todos").authorised()), [1, 2, 3, 4]);
        levee.send(Request::get("/todos/3").authorised()).is(200);
        for (user, all, of_team) in [(1, &[1, 2][..], &[1, 2][..]), (21, &[2, 3, 4], &[2]), (99, &[], &[])] {
            assert_eq!(seen(levee, by(user, "/todos")), all);
            assert_eq!(seen(levee, by(user, TEAM)), of_team);
        }
        levee.send(by(1, "/todos/3")).problem(404);
        assert_eq!(levee.send(by(21, "/todos/3")).json()["title"], "test");
        assert_eq!(seen(levee, by(1, "/todos?id=eq.3")), [0; 0]);
        let batch = levee.send(by(1, "/todos?ids=3,1")).json();
        assert_eq!((&batch[0], &batch[1]["id"]), (&Value::Null, &json!(1)));
        let counted = levee.send(by(21, "/todos?limit=1").header("Prefer", "count=exact"));
        assert_eq!(counted.header("content-range"), Some("0-0/3"));
    }
}

#[test]
fn embeddings_views_and_functions_apply_the_policies_of_each_table() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    let path = "/todos/2?select=id,teams(name),labels(name)";
    let row = |team| json!({ "id": 2, "teams": team, "labels": { "name": "urgent" } });
    assert_eq!(levee.send(by(1, path)).json(), row(json!({ "name": "red" })));
    assert_eq!(levee.send(by(21, path)).json(), row(Value::Null));
    assert_eq!(seen(&levee, by(1, "/comments")), [1]);
    assert_eq!(seen(&levee, by(21, "/titles")), [3, 4]);
    let count = |user| levee.send(by(user, "/rpc/count_todos?of_team=1").strict()).json();
    assert_eq!([1, 21, 99].map(count), [2, 1, 0]);
    levee.send(by(1, "/labels")).problem(404);

    world.sql("INSERT INTO members VALUES (1, auth.person(21))");
    assert_eq!(levee.send(by(21, path).strict()).json(), row(json!({ "name": "red" })));
    assert_eq!(seen(&levee, by(21, "/comments")), [1, 2]);
    assert_eq!(seen(&levee, by(21, "/titles")), [1, 2, 3, 4]);
    assert_eq!(count(21), 2);
}

#[test]
fn a_role_reads_only_the_columns_that_it_was_granted() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    assert_eq!(levee.get("/todos?select=id,title").json(), json!([{ "id": 4, "title": "ship" }]));
    for path in
        ["/todos", "/todos/4", "/todos?select=id&team=eq.2", "/todos?select=id&order=author", "/teams"]
    {
        assert!(levee.get(path).is(401).body.contains("permission denied"), "{path}");
    }
    let paths = levee.get("/openapi.json").json()["paths"].clone();
    assert!(paths.get("/todos").is_some() && paths.get("/teams").is_none(), "{paths}");
}

#[test]
fn a_token_gets_only_a_listed_role() {
    let world = application(World::new());
    let levee = Levee::start(config(&world).with("policies.anonymous_keys = ['open-key']"));
    let path = "/todos?select=id";
    let with_role = |role| Request::get(path).bearer(&token(1, json!({ "role": role })));
    for role in [json!("postgres"), json!("authenticator"), json!("none"), json!(["authenticated"])] {
        levee.send(with_role(role)).problem(403);
    }
    assert_eq!(seen(&levee, with_role(Value::Null)), [4]);
    assert_eq!(seen(&levee, Request::get(path).bearer("open-key").header("apikey", "open-key")), [4]);
    levee.send(Request::get(path).bearer("forged")).problem(401);
    levee.send(by(1, path).header("apikey", "another-key")).problem(401);

    let closed = Levee::start(config(&world).without("policies.anonymous_role"));
    closed.get(path).problem(401);
    closed.send(with_role(Value::Null)).problem(401);
}

#[test]
fn a_reply_says_nothing_of_the_cache_and_is_private() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    for request in [by(1, TEAM), by(1, "/todos/1"), by(1, "/todos/3"), Request::get("/todos?select=id")] {
        let reply = levee.send(request);
        assert_eq!(reply.header("cache-status"), None, "{reply:?}");
        let control = reply.header("cache-control").unwrap();
        assert!(control.contains("private") || control.contains("no-store"), "{reply:?}");
    }
}

#[test]
fn a_star_follows_the_table() {
    let world = application(World::new());
    let levee = Levee::start(config(&world));
    levee.send(by(1, "/todos?rank=eq.1")).problem(400);
    world.sql(
        "ALTER TABLE todos ADD rank int, ADD extra json, DROP title CASCADE; UPDATE todos SET rank = id",
    );
    let path = "/todos?select=id,rank&rank=lt.5&order=rank.desc";
    levee.shows(by(1, path), |reply| reply.status == 200);
    assert_eq!(seen(&levee, by(1, path)), [2, 1]);
    world.sql("UPDATE todos SET rank = 3 WHERE id = 1");
    assert_eq!(seen(&levee, by(1, path)), [1, 2]);
    assert_eq!(seen(&levee, Request::get("/todos?rank=eq.3").authorised()), [1, 3]);
    world.sql("UPDATE todos SET rank = 3 WHERE id = 2");
    assert_eq!(seen(&levee, Request::get("/todos?rank=eq.3").authorised()), [1, 2, 3]);
    levee.send(by(1, "/todos?order=extra")).problem(400);
}
