//! What a reply depends on besides rows is fixed by Levee, or drops the reply when it changes.

use crate::harness::*;
use crate::postgres::poolers::PgBouncer;
use crate::queries::{ids, shop, with_shop};
use crate::users::access::{guarded, user};

const DAYS: &str = "
    [resources.days]
    key = 'day'
    columns = ['day', 'at', 'note']
    read = 'public'
    sort = ['day']
    methods = ['GET', 'PATCH']
    writable = ['note']
";

#[test]
fn a_pooler_that_drops_start_up_parameters_changes_no_reply() {
    let world = World::new();
    world.sql(
        "CREATE TABLE days (day date PRIMARY KEY, at timestamptz, note text);
         INSERT INTO days VALUES ('2024-03-04', '2024-03-04 10:00Z', 'caf\u{e9}');
         ALTER DATABASE postgres SET DateStyle = 'SQL, DMY';
         ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo';
         ALTER DATABASE postgres SET client_encoding = 'LATIN1'",
    );
    let pooler = PgBouncer::start(&world.postgres, 1, "pool_mode = transaction");
    for (port, mode) in
        [(pooler.port(), "auto"), (world.postgres.port(), "auto"), (world.postgres.port(), "none")]
    {
        let relay = Relay::to(port);
        relay.drop_start_up_settings();
        let config = world.config().with(DAYS).set("database.pooler", mode);
        let levee = Levee::start(config.set("database.url", world.postgres.url_at(relay.port())));
        let row = json!({ "day": "2024-03-04", "at": "2024-03-04T10:00:00+00:00", "note": "caf\u{e9}" });
        levee.await_cached("/days");
        assert_eq!(
            (levee.get("/days").json(), levee.get("/days/2024-03-04").json()),
            (json!([row]), row.clone())
        );

        world.sql("UPDATE days SET note = 'new'");
        assert_eq!(levee.strict("/days").json()[0]["note"], "new");
        let written = levee.write("PATCH", "/days/2024-03-04", json!({ "note": "caf\u{e9}" }));
        assert_eq!((written.json(), world.number("SELECT length(note) FROM days")), (row, 4));
    }
}

#[test]
fn a_label_that_is_renamed_and_added_again_ends_the_old_memberships() {
    let world = World::new();
    world.sql(
        "CREATE TYPE state AS ENUM ('active');
         CREATE TABLE members (user_id int, team int, state state);
         CREATE TABLE notes (id int PRIMARY KEY, team int, text text, state state DEFAULT 'active');
         INSERT INTO members VALUES (1, 1, 'active');
         INSERT INTO notes VALUES (1, 1)",
    );
    let config = guarded(
        &world,
        "[resources.notes]
         columns = ['id', 'text']
         read = 'owner'
         owner = 'team'
         member = { table = 'members', user = 'user_id', group = 'team', where = \"state = 'active'\" }
         user_methods = ['PATCH']
         user_writable = ['text']
         [resources.active]
         table = 'notes'
         columns = ['id']
         read = 'public'
         where = \"state = 'active'\"",
    );
    let levee = Levee::start(config);
    let statuses = || {
        let write = Request::new("PATCH", "/notes/1").json(json!({ "text": "new" }));
        [Request::get("/notes/1").strict(), Request::get("/active/1").strict(), write]
            .map(|request| levee.send(request.bearer(&user(1))).status)
    };
    assert_eq!(statuses(), [200; 3]);
    world.sql("BEGIN; ALTER TYPE state RENAME VALUE 'active' TO 'lapsed'; ALTER TYPE state ADD VALUE 'active'; COMMIT");
    assert_eq!(statuses(), [404; 3]);
}

#[test]
fn searches_follow_the_default_configuration_however_it_is_set() {
    let world = with_shop(World::new());
    world.sql(
        "ALTER SYSTEM SET default_text_search_config = 'english'; SELECT pg_reload_conf();
         CREATE VIEW stems AS SELECT id, to_tsvector('items')::text AS name FROM makers",
    );
    let stems = "[resources.stems]\ncolumns = ['name']\nread = 'public'\ndepends_on = [{ table = 'makers' }]";
    let pooler = PgBouncer::start(&world.postgres, 1, "pool_mode = transaction");
    let gateways = [world.postgres.port(), pooler.port()]
        .map(|port| Levee::start(shop(&world, stems).set("database.url", world.postgres.url_at(port))));
    let search = "/items?words=plfts.items";
    // Only English finds "item" under "items".
    for (change, is_english) in [
        ("SELECT", true),
        ("ALTER DATABASE postgres SET default_text_search_config = 'Simple'", false),
        ("ALTER ROLE postgres SET default_text_search_config = 'english'", true),
        ("ALTER ROLE postgres RESET default_text_search_config", false),
        ("ALTER DATABASE postgres RESET default_text_search_config", true),
        ("ALTER SYSTEM SET default_text_search_config = 'simple'; SELECT pg_reload_conf()", false),
    ] {
        world.sql(change);
        // A pooler's sessions keep a setting that has been reset, until the pooler replaces them.
        let is_reset = change.starts_with("ALTER DATABASE postgres RESET") || change.contains("SYSTEM");
        for levee in &gateways[..if is_reset { 1 } else { 2 }] {
            levee.shows(search, |reply| ids(reply).is_empty() != is_english);
            levee
                .shows("/stems/1", |reply| reply.name() == if is_english { "'item':1" } else { "'items':1" });
            levee.await_cached(search);
        }
    }
}

#[test]
fn a_view_follows_the_labels_and_dictionaries_that_only_its_definition_names() {
    let world = World::new();
    world.sql(
        "CREATE TYPE mood AS ENUM ('sad');
         CREATE TEXT SEARCH CONFIGURATION own (COPY = english);
         CREATE VIEW moods AS SELECT id, concat('sad'::mood, to_tsvector('own', 'items')) AS name FROM users",
    );
    let levee = world
        .levee("[resources.moods]\ncolumns = ['name']\nread = 'public'\ndepends_on = [{ table = 'users' }]");
    for (change, name) in [
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'low'", "low'item':1"),
        ("ALTER TEXT SEARCH CONFIGURATION own ALTER MAPPING FOR asciiword WITH simple", "low'items':1"),
    ] {
        levee.await_cached("/moods/1");
        world.sql(change);
        assert_eq!(levee.strict("/moods/1").name(), name);
    }
}

#[test]
fn a_label_that_only_a_range_holds_is_followed() {
    let world = World::new();
    // Postgres 13 has no multiranges.
    let (kind, value) =
        if world.version() < 14 { ("sizes", "[s,s]") } else { ("sizes_multirange", "{[s,s]}") };
    world.sql(&format!(
        "CREATE TYPE size AS ENUM ('s'); CREATE TYPE sizes AS RANGE (subtype = size);
         CREATE TABLE fits (id int PRIMARY KEY, name {kind}); INSERT INTO fits VALUES (1, '{value}')"
    ));
    let levee = world.levee("[resources.fits]\ncolumns = ['name']\nread = 'public'");
    levee.await_cached("/fits/1");
    world.sql("ALTER TYPE size RENAME VALUE 's' TO 'xs'");
    assert_eq!(levee.strict("/fits/1").name(), value.replace('s', "xs"));
}

#[test]
fn a_renamed_type_and_a_search_path_that_others_leave_in_a_pooler_break_no_filter() {
    let world = World::new();
    world.sql(
        "CREATE TYPE size AS ENUM ('s', 'm');
         CREATE TABLE shirts (id int PRIMARY KEY, size size); INSERT INTO shirts VALUES (1, 's'), (2, 'm')",
    );
    let pooler = PgBouncer::start(&world.postgres, 1, "pool_mode = transaction");
    let shirts = "[resources.shirts]\ncolumns = ['id', 'size']\nread = 'public'\nfilter = ['size']";
    let levee = Levee::start(pooler.config(&world).with(shirts));
    assert_eq!(ids(&levee.get("/shirts?size=eq.s")), [1]);

    let mut sessions: Vec<_> =
        (0..12).map(|_| Session::open_plain(&world.postgres.url_at(pooler.port()))).collect();
    sessions.iter_mut().for_each(|session| drop(session.run("BEGIN; SET search_path = ''")));
    sessions.iter_mut().for_each(|session| drop(session.run("COMMIT")));
    assert_eq!(ids(&levee.get("/shirts?size=eq.m")), [2]);

    world.sql("ALTER TYPE size RENAME TO old_size");
    eventually("the filter works again", || levee.get("/shirts?size=neq.m").status == 200);
}

#[test]
fn a_membership_that_has_changed_before_ends_as_soon_as_the_gateway_knows() {
    let world = World::new();
    world.sql(crate::users::scopes::TEAMS);
    let levee = Levee::start(guarded(&world, crate::users::scopes::BY_MEMBER).with("feed.max_lag = '30s'"));
    let status_after = |change: &str| {
        world.sql(change);
        levee.strict("/products/1").is(200);
        levee.send(Request::get("/projects/1").bearer(&user(2))).status
    };
    assert_eq!(status_after("SELECT"), 200);
    assert_eq!(status_after("INSERT INTO memberships VALUES (2, 2)"), 200);
    assert_eq!(status_after("DELETE FROM memberships WHERE user_id = 2"), 404);
}

#[test]
fn a_search_configuration_that_levees_role_may_not_use_stops_no_read() {
    let world = World::new();
    world.sql("CREATE SCHEMA hidden; CREATE TEXT SEARCH CONFIGURATION hidden.own (COPY = english)");
    let levee = Levee::start(world.config().set("database.url", world.application_url()));
    world.sql("ALTER SYSTEM SET default_text_search_config = 'hidden.own'; SELECT pg_reload_conf()");
    eventually("it applies", || world.sql("SHOW default_text_search_config") == "hidden.own");
    (1..=20).for_each(|id| drop(levee.strict(format!("/products/{id}")).is(200)));
}

#[test]
fn the_search_path_that_a_pooler_sets_chooses_the_table() {
    let world = World::new();
    world.sql(
        "CREATE SCHEMA tenant; CREATE TABLE tenant.users (LIKE users INCLUDING ALL);
         INSERT INTO tenant.users (id, name) VALUES (1, 'of the tenant')",
    );
    let settings = format!(
        "pool_mode = transaction\n[databases]\npostgres = host=127.0.0.1 port={} \
         connect_query='SET search_path = tenant, public'",
        world.postgres.port()
    );
    let pooler = PgBouncer::start(&world.postgres, 1, &settings);
    assert_eq!(Levee::start(pooler.config(&world)).get("/users/1").name(), "of the tenant");
}

#[test]
fn a_write_renders_its_row_as_a_read_does_where_all_names_are_quoted() {
    let world = World::new();
    world.sql("ALTER TABLE products ADD kind regclass DEFAULT 'users'; ALTER ROLE postgres SET quote_all_identifiers = on");
    let levee = world.levee("resources.products.columns = ['id', 'name', 'price', 'stock', 'kind']");
    let written = levee.write("PATCH", "/products/1", json!({ "stock": 1 })).is(200);
    assert_eq!(written.json(), levee.strict("/products/1").json());
}
