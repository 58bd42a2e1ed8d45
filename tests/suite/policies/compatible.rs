//! `Levee-Compatible: postgrest` gets PostgREST's very answer, or a refusal.

use super::*;
use crate::queries::assert_refused;

fn compatible(path: &str) -> Request {
    by(1, path).header("Levee-Compatible", "postgrest").strict()
}

#[track_caller]
fn assert_incompatible(reply: Reply, reason: &str) {
    assert_eq!(reply.problem(400), "incompatible");
    assert_refused(&reply, &[reason]);
}

#[test]
fn what_only_levee_offers_is_refused_and_every_reply_announces_the_bound() {
    let world = application(World::new());
    let config =
        config(&world).with("feed.max_lag = '1500ms'\n[resources.products]\nread = 'public'\ncolumns = '*'");
    let levee = Levee::start(config.with("resources.comments.columns = ['id', 'todo']"));
    assert_eq!(seen(&levee, compatible(TEAM)), [1, 2]);
    for (path, reason) in [
        ("/todos/1", "no ids"),
        ("/todos?ids=1,2", "no ids"),
        ("/products?id=eq.1", "read = \"policy\""),
        ("/comments", "all columns"),
        ("/todos?select=comments(id)", "all columns"),
    ] {
        levee.send(by(1, path)).is(200);
        assert_incompatible(levee.send(compatible(path)), reason);
    }
    let of_service = Request::get(TEAM).authorised().header("Levee-Compatible", "postgrest");
    assert_incompatible(levee.send(of_service), "service tokens");
    assert_refused(&levee.send(compatible("/todos?id=eq.1&other.limit=1")), &["other"]);
    for path in
        ["/todos?title=in.(%22%22)", "/todos?select=id,labels()", "/todos?select=a:labels(id)&labels.id=eq.1"]
    {
        levee.send(by(1, path)).is(200);
        levee.send(compatible(path)).problem(400);
    }
    assert_eq!(levee.send(by(1, TEAM).header("Levee-Compatible", "hasura")).problem(400), "invalid_header");

    for path in [TEAM, "/todos/1", "/nothing"] {
        assert_eq!(levee.send(compatible(path)).header("levee-max-lag"), Some("1500"));
    }
}

#[test]
fn a_list_that_max_rows_would_cut_short_is_refused_unless_it_has_a_limit() {
    let world = application(World::new());
    let levee = Levee::start(config(&world).with("resources.todos.max_rows = 2"));
    let embedded = "/teams?select=id,todos(id)";
    assert_eq!([TEAM, embedded].map(|path| seen(&levee, compatible(path))), [vec![1, 2], vec![1]]);
    world.sql("INSERT INTO todos (id, team) VALUES (9, 1)");
    for path in [TEAM, embedded] {
        assert_incompatible(levee.send(compatible(path)), "max_rows");
        levee.send(by(1, path).strict()).is(200);
    }
    assert_eq!(seen(&levee, compatible("/todos?team=eq.1&limit=2")), [1, 2]);
    assert_eq!(seen(&levee, compatible("/teams?select=id,todos(id)&todos.limit=2")), [1]);
}

#[test]
fn a_table_is_refused_while_the_catalog_tells_postgrest_to_treat_it_specially() {
    let world = application(World::new());
    world.sql("CREATE DOMAIN color AS int; ALTER TABLE todos ADD color color");
    let levee = Levee::start(config(&world));
    for (change, reason, undoing) in [
        (
            "CREATE FUNCTION labels(todos) RETURNS SETOF labels STABLE LANGUAGE sql AS 'TABLE labels'",
            "stands in for a foreign key",
            "DROP FUNCTION labels",
        ),
        (
            "CREATE FUNCTION shown(color) RETURNS json IMMUTABLE LANGUAGE sql AS 'SELECT to_json(to_hex($1))';
             CREATE CAST (color AS json) WITH FUNCTION shown(color) AS IMPLICIT",
            "casts",
            "DROP FUNCTION shown CASCADE",
        ),
        ("ALTER ROLE authenticated SET timezone = 'Asia/Tokyo'", "time zone", "ALTER ROLE authenticated RESET ALL"),
        ("ALTER ROLE authenticator SET pgrst.db_max_rows = 10", "db-max-rows", "ALTER ROLE authenticator RESET ALL"),
    ] {
        eventually("it is served", || levee.send(compatible(TEAM)).status == 200);
        world.sql(change);
        eventually(reason, || levee.send(compatible(TEAM)).body.contains(reason));
        world.sql(undoing);
    }
}

#[test]
fn nothing_is_served_where_postgrest_would_show_times_in_another_zone() {
    let world = application(World::with_settings(&[("timezone", "Europe/Oslo")]));
    assert_incompatible(Levee::start(config(&world)).send(compatible(TEAM)), "time zone");
}
