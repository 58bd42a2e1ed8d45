//! Tables as people really have them: odd names, types and keys, partitions and filters.

use crate::harness::*;

/// Serves only `things`, from a table of that name unless `settings` says otherwise.
pub fn things(world: &World, settings: &str) -> Config {
    world.config().without("resources").with(&format!("[resources.things]\nread = 'public'\n{settings}"))
}

/// A value of every type that can be a column's.
#[rustfmt::skip]
const SAMPLES: &[(&str, &str)] = &[
    ("bool", "t"), ("int2", "-32768"), ("int4", "7"), ("int8", "9007199254740993"), ("float4", "NaN"),
    ("float8", "0.1234567890123456"), ("numeric", "1234567890123456789012345678901234567890.5"), ("money", "12.34"),
    ("text", "é \"q\" \\ \n 😀"), ("varchar", "v"), ("bpchar", "c  "), ("char", "c"), ("name", "n"), ("bytea", "\\x00ff"),
    ("date", "infinity"), ("time", "24:00"), ("timetz", "01:02+03"), ("timestamp", "-infinity"),
    ("timestamptz", "2024-03-31 01:30+05"), ("interval", "1 year -2 days 03:04:05"),
    ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"), ("json", "{\"b\": 1,\n \"b\": 1e400}"), ("jsonb", "[1.0, null]"),
    ("jsonpath", "$.a"), ("xml", "<a b=\"c\"/>"), ("inet", "::1/64"), ("cidr", "10.0.0.0/8"),
    ("macaddr", "08:00:2b:01:02:03"), ("macaddr8", "08:00:2b:01:02:03:04:05"), ("bit", "1"), ("varbit", "101"),
    ("point", "(1.5,2)"), ("line", "{1,2,3}"), ("lseg", "(0,0),(1,1)"), ("box", "(0,0),(1,1)"), ("path", "(0,0),(1,1)"),
    ("polygon", "(0,0),(1,1),(2,0)"), ("circle", "<(0,0),1>"), ("tsvector", "a:1 b"), ("tsquery", "a & b"),
    ("int4range", "[1,5)"), ("int8range", "empty"), ("numrange", "(1.5,)"), ("daterange", "[2024-01-31,)"),
    ("tsrange", "[2024-01-31 01:00,)"), ("tstzrange", "[2024-01-31 01:00+05,)"), ("int4multirange", "{[1,2),[4,5)}"),
    ("int8multirange", "{}"), ("nummultirange", "{(1,2)}"), ("datemultirange", "{[2024-01-31,)}"),
    ("tsmultirange", "{[2024-01-31,)}"), ("tstzmultirange", "{[2024-01-31 01:00+05,)}"), ("oid", "1"), ("oid8", "1"),
    ("tid", "(1,2)"), ("xid", "1"), ("xid8", "1"), ("cid", "1"), ("pg_lsn", "0/1"), ("pg_snapshot", "1:2:"),
    ("txid_snapshot", "1:2:"), ("int2vector", "1 2"), ("oidvector", "1 2"), ("aclitem", "postgres=r/postgres"),
    ("refcursor", "c"), ("regclass", "pg_class"), ("regcollation", "\"C\""), ("regconfig", "simple"),
    ("regdatabase", "postgres"), ("regdictionary", "simple"), ("regnamespace", "public"), ("regoper", "||/"),
    ("regoperator", "+(int4,int4)"), ("regproc", "now"), ("regprocedure", "now()"), ("regrole", "postgres"),
    ("regtype", "int4"), ("mood", "glad"), ("positive", "5"), ("pair", "(1,\"a b\")"),
];

#[test]
fn every_type_is_served_as_postgres_renders_it_from_each_tier_whatever_the_roles_settings() {
    let world = World::with_redis();
    world.sql("CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TYPE pair AS (n int, s text)");
    let types = world.sql(
        "SELECT typname FROM pg_type WHERE typarray <> 0 AND typname <> 'gtsvector' AND (typname IN ('mood', 'positive', 'pair')
         OR typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm'))",
    );
    let (mut values, mut columns) = (vec!["1 AS id".to_owned()], vec!["id".to_owned()]);
    for name in types.lines() {
        let (_, sample) =
            SAMPLES.iter().find(|(known, _)| *known == name).unwrap_or_else(|| panic!("no sample of {name}"));
        let value = format!("$v${sample}$v$::\"{name}\"");
        values.push(format!("{value} AS \"{name}\", ARRAY[{value}] AS \"{name}[]\""));
        columns.extend([name.to_owned(), format!("{name}[]")]);
    }
    world.sql(&format!(
        "CREATE TABLE things AS SELECT {}; ALTER TABLE things ADD PRIMARY KEY (id)",
        values.join(", ")
    ));
    let expected = world.sql("SET TimeZone = UTC; SELECT row_to_json(things) FROM things");
    for setting in [
        "TimeZone = 'Asia/Tokyo'",
        "DateStyle = 'German'",
        "IntervalStyle = iso_8601",
        "bytea_output = escape",
        "extra_float_digits = -3",
    ] {
        world.sql(&format!("ALTER ROLE postgres SET {setting}"));
    }
    let [first, second] = [(); 2].map(|()| Levee::start(things(&world, &format!("columns = {columns:?}"))));
    for (levee, source) in [(&first, Source::Postgres), (&first, Source::Local), (&second, Source::Redis)] {
        let reply = levee.get("/things/1");
        assert_eq!((reply.source(), &reply.body), (source, &expected));
    }
}

#[test]
fn renaming_an_enums_label_or_a_composites_field_shows() {
    let world = World::new();
    world.sql(
        "CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE wrap AS (moods mood[]);
         CREATE TABLE things (id int PRIMARY KEY, w wrap); INSERT INTO things VALUES (1, ROW('{glad}'))",
    );
    let levee = Levee::start(things(&world, "columns = ['w']"));
    for (change, body) in [
        ("TYPE mood RENAME VALUE 'glad' TO 'happy'", r#"{"w":{"moods":["happy"]}}"#),
        ("TYPE wrap RENAME ATTRIBUTE moods TO states", r#"{"w":{"states":["happy"]}}"#),
    ] {
        eventually("it is cached", || levee.get("/things/1").source() == Source::Local);
        world.sql(&format!("ALTER {change}"));
        levee.shows("/things/1", |reply| reply.body == body);
    }
}

#[test]
fn renaming_a_label_that_only_a_multirange_holds_shows() {
    let world = World::new();
    // Postgres 13 has only ranges.
    let has_multiranges = world.version() >= 14;
    let (column, value) =
        if has_multiranges { ("mood_multirange", "{[glad,)}") } else { ("mood_range", "[glad,)") };
    world.sql(&format!(
        "CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE mood_range AS RANGE (subtype = mood);
         CREATE TABLE things (id int PRIMARY KEY, moods {column}); INSERT INTO things VALUES (1, '{value}')"
    ));
    let levee = Levee::start(things(&world, "columns = ['id', 'moods']\nsort = ['id']"));
    let paths = ["/things/1", "/things"];
    paths.iter().for_each(|path| levee.await_cached(path));
    world.sql("ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'");
    for path in paths {
        levee.shows(path, |reply| reply.body.contains("[happy,)"));
    }
}

#[test]
fn odd_names_are_read_written_and_captured() {
    let world = World::new();
    world.sql(
        r#"CREATE SCHEMA "My.Shop"; CREATE TABLE "My.Shop"."Or""der" ("select" int PRIMARY KEY, "Or""der" text, "it's $1 {x}" int);
           INSERT INTO "My.Shop"."Or""der" VALUES (1, 'a', 5)"#,
    );
    let levee = Levee::start(things(
        &world,
        r#"table = 'My.Shop.Or"der'
           key = 'select'
           columns = ['select', 'Or"der', "it's $1 {x}"]
           methods = ['GET', 'PATCH']
           writable = ['Or"der']
           counters = ["it's $1 {x}"]"#,
    ));
    assert_eq!(levee.get("/things/1").json(), json!({ "select": 1, "Or\"der": "a", "it's $1 {x}": 5 }));
    levee.write("PATCH", "/things/1", json!({ "Or\"der": "b" })).is(200);
    levee.write("POST", "/things/1/it's%20$1%20%7Bx%7D/decrement", json!({})).is(200);
    assert_eq!(levee.get("/things/1").json(), json!({ "select": 1, "Or\"der": "b", "it's $1 {x}": 4 }));
    assert_eq!(levee.get("/things/1").source(), Source::Local);
}

#[test]
fn one_row_has_one_entry_and_every_spelling_is_fresh() {
    let world = World::with_redis();
    world.sql("CREATE DOMAIN code AS varchar(20)");
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    for (kind, key, spellings, others) in [
        ("smallint", "7", &["7", "007", "%37"][..], &[][..]),
        ("uuid", uuid, &[uuid, &uuid.to_uppercase(), &uuid.replace('-', "")], &[]),
        ("code", "a/b%c, d", &["a%2Fb%25c%2C%20d", "a%2fb%25c,%20d"], &["a%2Fb%25c"]),
        ("text", "Red", &["Red"], &["red"]),
        ("char(5)", "ab", &["ab"], &["ab%20"]),
    ] {
        world.sql(&format!("CREATE TABLE things (id {kind} PRIMARY KEY, name text); INSERT INTO things VALUES ('{key}', 'v1')"));
        let levee = Levee::start(things(&world, "columns = ['name']\nmethods = ['GET', 'DELETE']"));
        let path = |id: &str| format!("/things/{id}");
        levee.get(path(spellings[0])).is(200);
        spellings
            .iter()
            .for_each(|id| assert_eq!(levee.get(path(id)).is(200).source(), Source::Local, "{kind} {id}"));
        for id in others {
            levee.get(path(id)).is(404);
            levee.send(Request::new("DELETE", &path(id)).authorised()).is(404);
        }
        world.sql("UPDATE things SET name = 'v2'");
        spellings.iter().for_each(|id| drop(levee.shows(path(id), |reply| reply.name() == "v2")));
        drop(levee);
        world.sql("DROP TABLE things");
    }
}

#[test]
fn one_table_is_served_by_two_keys() {
    let world = World::new();
    let levee = world
        .levee("[resources.by-email]\ntable = 'users'\nkey = 'email'\ncolumns = ['name']\nread = 'public'");
    levee.get("/by-email/1@example.com").is(200);
    levee.get("/users/1").is(200);
    world.sql("UPDATE users SET email = 'new@example.com', name = 'moved' WHERE id = 1");
    levee.shows("/by-email/1@example.com", |reply| reply.status == 404);
    levee.shows("/by-email/new@example.com", |reply| reply.name() == "moved");
    levee.shows("/users/1", |reply| reply.name() == "moved");
}

#[test]
fn rows_follow_their_partitions() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int, name text, PRIMARY KEY (id, name)) PARTITION BY LIST (name);
         CREATE TABLE things_a PARTITION OF things FOR VALUES IN ('a');
         CREATE TABLE things_b PARTITION OF things FOR VALUES IN ('b');
         CREATE TABLE things_c (LIKE things); INSERT INTO things_c VALUES (2, 'c'); INSERT INTO things VALUES (1, 'a')",
    );
    let levee = Levee::start(things(&world, "columns = ['name']"));
    for (change, id, name) in [
        ("UPDATE things SET name = 'b'", 1, "b"),
        ("ALTER TABLE things ATTACH PARTITION things_c FOR VALUES IN ('c')", 2, "c"),
        ("DELETE FROM things_c", 2, ""),
        ("ALTER TABLE things DETACH PARTITION things_b", 1, ""),
        (
            "CREATE TABLE things_d PARTITION OF things FOR VALUES IN ('d'); INSERT INTO things VALUES (1, 'd')",
            1,
            "d",
        ),
        ("TRUNCATE things_d", 1, ""),
    ] {
        let path = format!("/things/{id}");
        eventually("it is cached", || levee.get(&path).source() != Source::Postgres);
        world.sql(change);
        levee.shows(&path, |reply| reply.name() == name);
    }
    world.sql("INSERT INTO things VALUES (3, 'a'), (3, 'c')");
    assert_eq!(levee.strict("/things/3").problem(503), "ambiguous_key");
}

#[test]
fn rows_outside_where_do_not_exist() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (slug text, name text, gone date); CREATE UNIQUE INDEX ON things (slug) WHERE gone IS NULL;
         INSERT INTO things VALUES ('a', 'old', '2020-01-01'), ('a', 'live', NULL)",
    );
    let config =
        things(&world, "key = 'slug'\ncolumns = ['name']\nmethods = ['GET', 'PATCH']\nwritable = ['name']");
    config.run(&["check"]).fails_with(&["no unique index", "Some rows share a key"]);
    for (filter, named) in [
        ("name <> 'old'", "CREATE UNIQUE INDEX"),
        ("gone IS NULL OR gone > now()", "Some rows share a key"),
        ("gone IS NULL OR gone > 'Today'", "Compare with now()"),
        ("gone IS NULL AND name IN (SELECT name FROM users)", "subquery"),
    ] {
        config.clone().set("resources.things.where", filter).run(&["check"]).fails_with(&[named]);
    }
    let levee = Levee::start(
        config.set("resources.things.where", "things.gone IS NULL AND name <> 'hidden' -- a comment"),
    );
    assert_eq!(levee.write("PATCH", "/things/a", json!({ "name": "patched" })).name(), "patched");
    assert_eq!(levee.get("/things/a").name(), "patched");
    world.sql("UPDATE things SET gone = '2021-01-01'");
    levee.shows("/things/a", |reply| reply.status == 404);
    levee.write("PATCH", "/things/a", json!({ "name": "x" })).is(404);
    world.sql("UPDATE things SET gone = NULL WHERE name = 'old'");
    levee.shows("/things/a", |reply| reply.name() == "old");
}

#[test]
fn min_id_as_string_and_cache_control_shape_the_reply() {
    let world = World::new();
    let settings = "table = 'products'\ncolumns = ['id', 'price']\nmin_id = 5\nas_string = ['id']\ncache_control = 'public, s-maxage=10'";
    let levee = Levee::start(things(&world, settings));
    levee.get("/things/4").problem(400);
    let reply = levee.get("/things/5");
    assert_eq!(
        (reply.body.as_str(), reply.header("cache-control")),
        (r#"{"id":"5","price":9.50}"#, Some("public, s-maxage=10"))
    );
}

#[test]
fn without_capture_the_ttl_is_the_promise_but_own_writes_show_at_once() {
    let world = World::with_redis();
    let config = world
        .config()
        .with("resources.products.capture = false\nresources.products.ttl = '1h'")
        .without("resources.users");
    let [here, there] = [(); 2].map(|()| Levee::start(config.clone()));
    assert_eq!(world.number("SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal"), 0);
    there.get(batch("products", [1, 2])).is(200);
    world.sql("UPDATE products SET name = 'by SQL' WHERE id = 1");
    here.write("PATCH", "/products/2", json!({ "name": "through Levee" })).is(200);
    assert_eq!(here.get("/products/2").name(), "through Levee");
    there.shows("/products/2", |reply| reply.name() == "through Levee");
    assert_eq!(
        [there.get("/products/1").name(), there.strict("/products/1").name()],
        ["product 1", "by SQL"]
    );

    let brief = Levee::start(config.with("resources.products.ttl = '200ms'"));
    brief.get("/products/3").is(200);
    world.sql("UPDATE products SET name = 'later' WHERE id = 3");
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(brief.get("/products/3").name(), "later");
}

#[test]
fn what_cannot_be_proven_is_refused_with_its_reason() {
    let world = World::new();
    world.sql("CREATE TABLE keyless (id int); CREATE TABLE timed (id timestamp PRIMARY KEY)");
    for (table, named) in [
        ("keyless", r#"CREATE UNIQUE INDEX CONCURRENTLY ON "public"."keyless" ("id");"#),
        ("timed", "integer, uuid, text, date or enum"),
        ("Users", "no table or view"),
    ] {
        let config = things(&world, &format!("table = '{table}'\ncolumns = ['id']"));
        config.run(&["check"]).fails_with(&[named]);
        assert!(Levee::spawn(config, &[]).fails().contains(named));
    }
    assert_eq!(world.sql("SELECT to_regnamespace('levee')"), "", "a refused start installs nothing");
}
