//! Levee's SQL gives Postgres's planner no way to lose rows, or to do far more than a query needs.

use super::*;
use crate::users::access::{SECRET, claims, guarded, sign, user};

#[test]
fn a_default_partition_loses_no_row() {
    let world = World::new();
    world.sql(
        "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (1) TO (10);
         CREATE TABLE parts_rest PARTITION OF parts DEFAULT;
         INSERT INTO parts VALUES (2), (50);
         CREATE VIEW seen AS TABLE parts;
         CREATE VIEW present AS SELECT * FROM parts WHERE id IS NOT NULL",
    );
    let resources = [
        ("parts", ""),
        ("seen", "table = 'seen'\ndepends_on = [{ table = 'parts', column = 'id' }]"),
        ("present", "table = 'present'\ndepends_on = [{ table = 'parts', column = 'id' }]"),
        ("known", "where = 'id IS NOT NULL'"),
        ("chosen", "where = 'id IN (2, 50)'"),
        ("own", "read = 'owner'\nowner = 'id'\nclaim = 'teams'"),
    ];
    let settings = resources.map(|(name, more)| {
        format!("[resources.{name}]\ntable = 'parts'\ncolumns = ['id']\nread = 'public'\nfilter = ['id']\n{more}\n")
    });
    let levee = Levee::start(guarded(&world, &settings.concat()));
    let token = sign(&claims(json!("1"), json!({ "teams": [2, 50] })), SECRET);
    for (name, _) in resources {
        for filter in [
            "",
            "id=in.(2,50)",
            "or=(id.eq.2,id.eq.50)",
            "id=not.is.null&id=in.(2,50)",
            "not.or=(id.is.null,id.not.in.(2,50))",
        ] {
            let path = format!("/{name}?{filter}");
            assert_eq!(ids(&levee.send(Request::get(&path).bearer(&token))), [2, 50], "{path}");
        }
    }
    levee.await_gate("chosen");
    levee.get("/chosen/50").is(200);
}

#[test]
fn an_embedding_compares_as_its_foreign_key_does() {
    let world = World::new();
    world.sql(
        "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE codes (id text PRIMARY KEY);
         CREATE TABLE plain (id text COLLATE \"C\" PRIMARY KEY);
         CREATE TABLE uses (id int PRIMARY KEY, code text COLLATE blind, other text COLLATE \"und-x-icu\" REFERENCES plain);
         INSERT INTO codes VALUES ('GO'), ('go'); INSERT INTO plain VALUES ('go');
         INSERT INTO uses VALUES (1, 'go', 'go'), (2, 'GO', NULL)",
    );
    // Postgres 18 refuses a foreign key between a collation that is blind to case and another.
    if world.version() >= 18 {
        world.sql("ALTER TABLE uses ALTER code TYPE text COLLATE \"C\"");
    }
    world.sql("ALTER TABLE uses ADD FOREIGN KEY (code) REFERENCES codes");
    let resource =
        |name, embed| format!("[resources.{name}]\ncolumns = ['id']\nread = 'public'\nembed = {embed}\n");
    let levee = world.levee(
        &[
            resource("uses", "['codes', 'plain']"),
            resource("codes", "['uses']"),
            resource("plain", "['uses']"),
        ]
        .concat(),
    );
    for (path, embedded) in [
        ("/uses/1?select=x:codes(id)", json!({ "id": "go" })),
        ("/uses/2?select=x:codes(id)", json!({ "id": "GO" })),
        ("/codes/go?select=x:uses(id)", json!([{ "id": 1 }])),
        ("/uses/1?select=x:plain(id)", json!({ "id": "go" })),
        ("/plain/go?select=x:uses(id)", json!([{ "id": 1 }])),
    ] {
        assert_eq!(levee.get(path).is(200).json()["x"], embedded, "{path}");
    }
}

#[test]
fn a_foreign_key_over_a_period_is_no_link() {
    let world = World::new();
    world.sql(
        "CREATE EXTENSION btree_gist;
         CREATE TABLE rates (id int PRIMARY KEY, room int, during int4range);
         CREATE TABLE stays (id int PRIMARY KEY, room int, during int4range)",
    );
    // Earlier versions have no such key, and must say the same.
    if world.version() >= 18 {
        world.sql(
            "ALTER TABLE rates ADD UNIQUE (room, during WITHOUT OVERLAPS);
             ALTER TABLE stays ADD FOREIGN KEY (room, PERIOD during) REFERENCES rates (room, PERIOD during)",
        );
    }
    let config = world.config().with(
        "[resources.rates]\ncolumns = ['id']\nread = 'public'
         [resources.stays]\ncolumns = ['id']\nread = 'public'\nembed = ['rates']",
    );
    config.run(&["check"]).fails_with(&["no foreign key"]);
}

#[test]
fn a_small_tenants_list_is_not_planned_like_those_of_the_large_ones() {
    let world = World::new();
    world.sql(
        "CREATE TABLE notes (id int PRIMARY KEY, tenant int);
         INSERT INTO notes SELECT n, n % 12 FROM generate_series(1, 200000) n;
         INSERT INTO notes VALUES (200001, 99);
         CREATE INDEX ON notes (tenant); ANALYZE notes",
    );
    let levee =
        world.levee("[resources.notes]\ncolumns = ['id', 'tenant']\nread = 'public'\nfilter = ['tenant']");
    let blocks = || {
        world.number(
            "SELECT sum(shared_blks_hit + shared_blks_read) FROM stats.pg_stat_statements
             WHERE query LIKE '%/* levee query */%notes%' AND query NOT LIKE '%pg_stat_statements%'",
        )
    };
    for tenant in 0..12 {
        levee.get(format!("/notes?tenant=eq.{tenant}&limit=20")).is(200);
    }
    let before = blocks();
    assert_eq!(ids(&levee.get("/notes?tenant=eq.99&limit=20")), [200_001]);
    assert!(blocks() - before < 30, "it read {} blocks", blocks() - before);
}

#[test]
fn a_statement_that_postgres_does_not_cancel_keeps_its_place_in_the_pool() {
    assert_overdue_statements_are_bounded("SELECT");
}

#[test]
fn it_does_so_too_where_postgres_tracks_no_activity() {
    assert_overdue_statements_are_bounded("ALTER ROLE postgres SET track_activities = off");
}

fn assert_overdue_statements_are_bounded(set_up: &str) {
    let world = with_shop(World::new());
    world.sql(set_up);
    // Postgres looks for no timeout while it matches one value, which takes some seconds here.
    world.sql("UPDATE items SET color = repeat('a', 5000000) WHERE id = 1");
    let levee = Levee::start(shop(&world, "database.timeout = '200ms'\ndatabase.query_pool_size = 2"));
    let running = || world.connections(QUERY, "wait_event_type IS DISTINCT FROM 'Client'");
    for n in 0..5 {
        levee.get(format!("/items?select=id&color=like.*{}{n}", "a".repeat(900))).problem(503);
        eventually("the gateway has given up on the statement", || {
            levee.metric("levee_origin_errors_total") + levee.metric("levee_shed_total") > f64::from(n)
        });
        assert!(running() <= 2, "{} statements are running", running());
    }
    eventually("lists work again", || levee.get(PAGE).status == 200);
}

#[test]
fn a_users_foreign_key_is_checked_against_the_row_that_it_really_names() {
    let world = World::new();
    world.sql(
        "CREATE TABLE shelves (id int PRIMARY KEY, code text COLLATE \"C\", level int, owner int, UNIQUE (code, level));
         CREATE TABLE books (id int PRIMARY KEY, code text COLLATE \"und-x-icu\", level int, owner int,
             FOREIGN KEY (code, level) REFERENCES shelves (code, level));
         INSERT INTO shelves VALUES (1, 'a', 1, 1), (2, 'a', 2, 1), (3, 'a', 3, 2);
         INSERT INTO books VALUES (1, 'a', 1, 1)",
    );
    let owned = "columns = ['id', 'level']\nread = 'owner'\nowner = 'owner'";
    let settings = format!(
        "[resources.shelves]\n{owned}\n[resources.books]\n{owned}\nuser_methods = ['PATCH']\nuser_writable = ['level']"
    );
    let levee = Levee::start(guarded(&world, &settings));
    let move_to = |level| {
        levee.send(Request::new("PATCH", "/books/1").bearer(&user(1)).json(json!({ "level": level })))
    };
    assert_eq!((move_to(2).status, move_to(3).status), (200, 409));
}
