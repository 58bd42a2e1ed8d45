//! A value is stored as it was sent, or refused with its column's name.

use crate::harness::*;
use crate::reads::schemas::things;

const TYPES: &str = "
    CREATE EXTENSION hstore;
    CREATE DOMAIN code AS varchar(3);
    CREATE DOMAIN birthday AS date;
    CREATE TYPE visit AS (day date, room varchar(3))";

/// A type, and JSON of which Postgres alone would guess or drop a part, or that it cannot read.
const REFUSED: &[(&str, &[&str])] = &[
    ("date", &[r#""03.04.2024""#, r#""03/04/24""#, r#""24-03-04""#, r#""today""#, r#""epoch""#]),
    ("date", &[r#""2024-03-04T23:30:00-05:00""#, r#""2024-02-30""#]),
    ("timestamp", &[r#""now""#, r#""2024-03-04T10:00:00+09:00""#, r#""2024-03-04T10:00:00Z""#]),
    ("timestamptz", &[r#""2024-03-04T10:00:00""#, r#""2024-03-04""#, r#""2024-03-04 10:00 IST""#]),
    ("timestamptz", &[r#""2024-03-04T10:00:00.1234567Z""#, r#""2016-12-31T23:59:60Z""#]),
    ("timestamptz(0)", &[r#""2024-03-04T10:00:00.5Z""#]),
    ("time", &[r#""10:00+02""#, r#""2024-03-04 10:00""#, r#""allballs""#]),
    ("timetz", &[r#""10:00""#]),
    ("interval", &[r#""5""#, r#""1:30""#, r#""-1 day 02:00:00""#, r#""1.5 months""#, r#""PT0.0000001S""#]),
    ("interval year", &[r#""1 year 2 days""#, r#""P13M""#]),
    ("interval second(0)", &[r#""1.5 seconds""#]),
    ("name", &[r#""a name of more than sixty-three bytes is cut short without a word""#]),
    ("\"char\"", &[r#""ab""#, r#""é""#]),
    ("char(3)", &[r#""abc ""#]),
    ("code", &[r#""abc ""#, r#""abcd""#]),
    ("varchar(3)[]", &[r#"["abc "]"#, r#"[["abcd"]]"#]),
    ("text[]", &[r#"[{"a":1}]"#, r#"[["a"],"b"]"#, "[[]]"]),
    ("bool[]", &["[1]"]),
    ("birthday[]", &[r#"["03.04.2024"]"#]),
    ("daterange", &[r#""[03.04.2024,)""#, r#""[today,)""#]),
    ("tstzrange[]", &[r#"["[\"2024-03-04 10:00\",)"]"#]),
    ("visit", &[r#"{"dya":"2024-03-04"}"#, r#"{"day":"03.04.2024"}"#, r#"{"room":"a","room":"b"}"#]),
    ("visit", &[r#""(03.04.2024,a)""#, r#"{"room":"abc "}"#]),
    ("jsonb", &[r#"[{"a":1,"a":2}]"#]),
    ("hstore", &[r#""a=>""#, r#"{"a":"1","a":"2"}"#, r#""a=>1, a=>2""#, r#"{"a":{}}"#]),
    ("hstore", &[r#""\"a\" => 1, a => 2""#, r#""x=>a>b,x=>2""#]),
    ("interval", &[r#""1.5:00:00""#, r#""1:2.5:00""#, r#""PT90071992547.409931S""#]),
    ("tsvector", &[r#""a:99999""#, r#""'a b':1,16384A""#, r#""a:1A2""#]),
    ("tid", &[r#""(1,)""#, r#""(-1,1)""#, r#""(1,2)3""#]),
    ("real", &["1e-50", "1e50"]),
    ("money", &[r#""1.234""#, r#""1,5""#]),
    ("money[]", &[r#"["1.234"]"#]),
    ("cidr", &[r#""10""#]),
    ("xid", &[r#""junk""#]),
    ("oid", &[r#""-1""#]),
    ("regclass", &[r#""no_such_table""#]),
    ("tsquery", &[r#""a & &""#]),
];

/// A type, JSON, and the value that is stored.
const ACCEPTED: &[(&str, &str, &str)] = &[
    ("date", r#""2024-03-04""#, "2024-03-04"),
    ("date", r#""20240304""#, "2024-03-04"),
    ("timestamp", r#""2024-03-04""#, "2024-03-04 00:00:00"),
    ("timestamptz(0)", r#""2024-03-04T10:00:00.000+09:00""#, "2024-03-04 01:00:00+00"),
    ("timestamptz", r#""2024-03-04T10:00Z""#, "2024-03-04 10:00:00+00"),
    ("timestamptz", r#""2024-05-06 07:08:09 +0200""#, "2024-05-06 05:08:09+00"),
    ("timestamptz", r#""2024-05-06 07:08:09 UTC""#, "2024-05-06 07:08:09+00"),
    ("interval", r#""P1Y2M3DT4H5M6.5S""#, "1 year 2 mons 3 days 04:05:06.5"),
    ("interval", r#""1.5 hours""#, "01:30:00"),
    ("interval year", r#""24 months""#, "2 years"),
    ("daterange", r#""[2024-03-04, 2024-03-05]""#, "[2024-03-04,2024-03-06)"),
    ("code", r#""abc""#, "abc"),
    ("numeric(10, 2)", "1.235", "1.24"),
    ("int[]", r#"[[1, 2.0], [null, "4"]]"#, "{{1,2},{NULL,4}}"),
    ("text[]", r#"["NULL", null, ""]"#, r#"{"NULL",NULL,""}"#),
    ("jsonb[]", "[[1], [2]]", "{[1],[2]}"),
    ("json", r#"{"b":1, "b":2}"#, r#"{"b":1, "b":2}"#),
    ("jsonb", r#""{}""#, r#""{}""#),
    ("visit", r#"{"room":""}"#, r#"(,"")"#),
    ("hstore", r#""a=>x>y, \"a \" => x>z""#, r#""a"=>"x>y", "a "=>"x>z""#),
    ("interval", r#""PT900719925.409931000S""#, "250199:58:45.409931"),
    ("tsvector", r#""'a:99999':16383A b\\:99999""#, "'a:99999':16383A 'b:99999'"),
    ("tid", r#""(4294967295, 1)""#, "(4294967295,1)"),
    ("money", r#""-1234.5""#, "-$1,234.50"),
];

/// Serves a table whose column `cN` has the Nth of `types`.
fn serve<'a>(world: &World, types: impl Iterator<Item = &'a str>) -> Levee {
    let (names, declared): (Vec<_>, Vec<_>) =
        types.enumerate().map(|(n, sql)| (format!("c{n}"), format!("c{n} {sql}"))).unzip();
    world.sql(&format!(
        "{TYPES}; CREATE TABLE things (id int PRIMARY KEY, {}); INSERT INTO things VALUES (1)",
        declared.join(", ")
    ));
    Levee::start(things(world, &format!("columns = {names:?}\nwritable = {names:?}\nmethods = ['PATCH']")))
}

fn set(levee: &Levee, column: usize, value: &str) -> Reply {
    levee.send(Request::new("PATCH", "/things/1").authorised().json(format!("{{\"c{column}\":{value}}}")))
}

#[test]
fn a_value_of_which_a_part_would_be_guessed_or_dropped_is_refused() {
    let world = World::new();
    let levee = serve(&world, REFUSED.iter().map(|(sql, _)| *sql));
    let mut wrong = Vec::new();
    for (column, (sql, values)) in REFUSED.iter().enumerate() {
        for value in *values {
            let reply = set(&levee, column, value);
            if reply.status != 422 || !reply.body.contains(&format!("column \\\"c{column}\\\"")) {
                wrong.push(format!("{value} for {sql}: {} {:.100}", reply.status, reply.body));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(set(&levee, 0, r#""03.04.2024""#).body.contains("ISO 8601"));
}

#[test]
fn a_value_with_one_meaning_is_stored() {
    let world = World::new();
    let levee = serve(&world, ACCEPTED.iter().map(|(sql, ..)| *sql));
    for (column, (sql, value, stored)) in ACCEPTED.iter().enumerate() {
        set(&levee, column, value).is(200);
        assert_eq!(world.sql(&format!("SET TimeZone = UTC; SELECT c{column} FROM things")), *stored, "{sql}");
    }
}

#[test]
fn a_column_that_is_named_twice_is_refused() {
    let world = World::new();
    let twice = Request::new("PATCH", "/products/1").authorised().json(r#"{"stock":1,"stock":2}"#);
    assert!(world.levee("").send(twice).is(422).body.contains("stock"));
}

#[test]
fn a_merge_patch_merges_and_plain_json_replaces() {
    let world = World::new();
    let levee = serve(&world, ["jsonb", "json", "hstore", "visit"].into_iter());
    world.sql(
        r#"UPDATE things SET c0 = '{"a":1.10,"b":2,"c":{"d":1,"e":2}}', c1 = '[1]', c2 = 'a=>1,b=>2', c3 = '(2024-03-04,a)'"#,
    );
    let merged = |column: &str, patch: &str| {
        let request =
            Request::new("PATCH", "/things/1").header("Content-Type", "application/merge-patch+json");
        levee.send(request.authorised().body(format!("{{\"{column}\":{patch}}}"))).is(200);
        world.sql(&format!("SELECT {column} FROM things"))
    };
    assert_eq!(
        merged("c0", r#"{"b":3,"c":{"d":null},"f":{"g":null}}"#),
        r#"{"a": 1.10, "b": 3, "c": {"e": 2}, "f": {}}"#
    );
    assert_eq!(merged("c1", r#"{"z":1,"a":null}"#), r#"{"z":1}"#);
    assert_eq!(merged("c2", r#"{"a":null}"#), r#""b"=>"2""#);
    assert_eq!(merged("c3", r#"{"room":"b"}"#), "(2024-03-04,b)");
    assert_eq!(set(&levee, 0, r#"{"b":4}"#).json()["c0"], json!({ "b": 4 }));
}

#[test]
fn defaults_use_the_applications_zone_and_rows_are_rendered_in_utc() {
    let world = World::new();
    world.sql(
        "ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo'; ALTER DATABASE postgres SET DateStyle = German;
         CREATE TABLE things (id serial PRIMARY KEY, name text, local timestamp DEFAULT now(),
             at timestamptz DEFAULT now(), spelled timestamptz DEFAULT now())",
    );
    let levee = Levee::start(things(
        &world,
        "columns = ['at', 'local', 'spelled']\nas_string = ['spelled']\nmethods = ['GET', 'POST', 'PATCH']\nwritable = ['name']",
    ));
    let created = levee.write("POST", "/things", json!({})).is(201);
    assert_eq!(world.sql("SELECT local = at AT TIME ZONE 'Asia/Tokyo' FROM things"), "t");
    assert!(created.body.contains("+00:00") && created.body == levee.get("/things/1").body, "{created:?}");
    let patch = Request::new("PATCH", "/things/1").authorised().header("If-Match", created.etag());
    levee.send(patch.json(json!({ "name": "x" }))).is(200);
}

#[test]
fn a_write_that_waits_for_an_alter_uses_the_new_type() {
    let world = World::new();
    let levee = world.levee("");
    levee.write("PATCH", "/products/1", json!({ "price": 1 })).is(200);
    let mut migration = world.session();
    migration.run("BEGIN; ALTER TABLE products ALTER price TYPE numeric(10, 4)");
    let mut write =
        levee.begin(Request::new("PATCH", "/products/1").authorised().json(r#"{"price":1.2345}"#));
    world.await_lock_wait(WRITE);
    migration.run("COMMIT");
    write.reply().is(200);
    assert_eq!(world.sql("SELECT price FROM products WHERE id = 1"), "1.2345");
}

#[test]
fn a_write_follows_a_change_to_a_type_that_leaves_the_table_alone() {
    let world = World::new();
    let levee = serve(&world, ["visit"].into_iter());
    for (change, stored) in [
        ("SELECT", "(,a)"),
        ("ALTER TYPE visit RENAME TO stay", "(,a)"),
        ("ALTER TYPE stay DROP ATTRIBUTE day, ADD ATTRIBUTE floor int", "(a,)"),
    ] {
        world.sql(&format!("UPDATE things SET c0 = NULL; {change}"));
        set(&levee, 0, r#"{"room":"a"}"#).is(200);
        assert_eq!(world.sql("SELECT c0 FROM things"), stored);
    }
}

#[test]
fn no_row_is_given_an_id_that_the_sequence_has_yet_to_reach() {
    let world = World::new();
    world.sql("DELETE FROM products WHERE id IN (7, 1000)");
    let levee = world.levee("resources.products.writable = ['id', 'name']");
    for (method, path) in [("PUT", "/products/1001"), ("POST", "/products"), ("PATCH", "/products/1")] {
        let refused = levee.write(method, path, json!({ "id": 1001, "name": "ahead" }));
        assert!(refused.problem(409) == "conflict" && refused.body.contains("POST"), "{refused:?}");
    }
    assert_eq!(world.sql("INSERT INTO products (name) VALUES ('by SQL') RETURNING id"), "1001");
    for id in [7, 1000, -5] {
        levee.write("PUT", &format!("/products/{id}"), json!({ "name": "behind" })).is(201);
    }
}

#[test]
fn a_role_that_cannot_read_the_sequence_goes_by_the_highest_id() {
    let world = World::new();
    world.sql(&format!(
        "CREATE ROLE gateway LOGIN PASSWORD '{}'; GRANT ALL ON products, users TO gateway;
         DELETE FROM products WHERE id = 7",
        world.postgres.password()
    ));
    world.config().run(&["migrate", "--role", "gateway"]).succeeds();
    let levee =
        Levee::start(world.config().set("database.url", world.postgres.url_for("gateway", "postgres")));
    levee.write("PUT", "/products/1001", json!({ "name": "ahead" })).problem(409);
    levee.write("PUT", "/products/7", json!({ "name": "behind" })).is(201);
}

#[test]
fn a_time_in_where_means_the_same_to_reads_and_writes() {
    let world = World::new();
    world.sql(
        "ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo';
         CREATE TABLE things (id int PRIMARY KEY, at timestamptz);
         INSERT INTO things VALUES (1, '2023-12-31 20:00Z'), (2, '2024-01-01 01:00Z')",
    );
    let settings = "columns = ['id']\nmethods = ['GET', 'DELETE']\nwhere = \"at >= '2024-01-01'\"";
    let levee = Levee::start(things(&world, settings));
    for (path, read, deleted) in [("/things/1", 404, 404), ("/things/2", 200, 204)] {
        levee.get(path).is(read);
        levee.send(Request::new("DELETE", path).authorised()).is(deleted);
    }
}

#[test]
fn numbers_that_would_grow_hugely_are_refused_and_those_that_a_read_serves_are_not() {
    let world = World::new();
    let types = ["jsonb", "json", "numeric[]", "jsonb[]", "float8[]"];
    let levee = serve(&world, types.into_iter());
    let many = |number: &str, count| format!("[{}]", vec![number; count].join(","));
    let huge = many("1e131071", 9);
    for (column, value) in [
        (0, &huge),
        (1, &huge),
        (2, &huge),
        (3, &huge),
        (0, &many("0E-16000", 70)),
        (2, &many("\"1e131071\"", 9)),
    ] {
        let reply = set(&levee, column, value);
        assert!(reply.status == 422 && reply.body.contains(&format!("c{column}")), "{reply:?}");
    }
    let half = many("1e131071", 5);
    let both =
        Request::new("PATCH", "/things/1").authorised().json(format!(r#"{{"c0":{half},"c2":{half}}}"#));
    levee.send(both).is(422);

    world.sql(&format!("UPDATE things SET c1 = '{huge}'"));
    set(&levee, 0, &many("\"1e131071\"", 9)).is(200);
    set(&levee, 4, &many("1e+300", 4000)).is(200);
    let row = set(&levee, 2, "[1e131071]").is(200).body;
    assert_eq!(levee.send(Request::new("PATCH", "/things/1").authorised().json(&row)).is(200).body, row);
}

#[test]
fn a_merge_patch_sets_only_the_fields_that_it_names() {
    let world = World::new();
    world.sql(
        "CREATE TYPE part AS (a int, j jsonb, list int[], \"T\" text); CREATE TYPE whole AS (n int, part part);
         CREATE DOMAIN positive AS part CHECK ((VALUE).a > 0)",
    );
    let levee = serve(&world, ["part", "whole", "positive"].into_iter());
    let merged = |column: &str, patch: &str, shown: &str| {
        let request =
            Request::new("PATCH", "/things/1").header("Content-Type", "application/merge-patch+json");
        levee.send(request.authorised().body(format!("{{\"{column}\":{patch}}}"))).is(200);
        world.sql(&format!("SELECT {shown} FROM things"))
    };
    assert_eq!(merged("c1", r#"{"part":{"a":1}}"#, "c1"), r#"(,"(1,,,)")"#);
    let part = r#"'(1,null,"[0:1]={1,2}",x)'::part"#;
    world.sql(&format!("UPDATE things SET c0 = {part}, c1 = ROW(1, {part}), c2 = {part}"));
    assert_eq!(merged("c0", r#"{"a":2}"#, "c0"), r#"(2,null,"[0:1]={1,2}",x)"#);
    assert_eq!(merged("c0", "{}", "c0"), r#"(2,null,"[0:1]={1,2}",x)"#);
    assert_eq!(merged("c0", r#"{"j":{"k":1},"T":null}"#, "c0"), r#"(2,"{""k"": 1}","[0:1]={1,2}",)"#);
    assert_eq!(
        merged("c1", r#"{"n":2,"part":{"a":3}}"#, "(c1).n, (c1).part"),
        r#"2|(3,null,"[0:1]={1,2}",x)"#
    );
    assert_eq!(merged("c2", r#"{"a":4,"T":"y"}"#, "c2"), r#"(4,null,"[0:1]={1,2}",y)"#);
}

#[test]
fn no_row_is_given_an_id_that_a_session_may_have_cached() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int GENERATED BY DEFAULT AS IDENTITY (CACHE 20) PRIMARY KEY, name text)",
    );
    let levee =
        Levee::start(things(&world, "columns = ['id', 'name']\nwritable = ['name']\nmethods = ['PUT']"));
    let mut application = world.session();
    application.run("INSERT INTO things DEFAULT VALUES");
    for (id, status) in [(2, 409), (21, 409), (1, 200), (-1, 201)] {
        levee.write("PUT", &format!("/things/{id}"), json!({ "name": "put" })).is(status);
    }
    application.run("INSERT INTO things DEFAULT VALUES");
}

#[test]
fn a_value_is_kept_only_if_its_type_cannot_tell_it_from_the_one_that_was_sent() {
    // A type, the value that it holds, JSON, and the value that it holds then.
    let cases = [
        ("json[]", r#"{"{\"a\":1,\"b\":2}"}"#, r#"[{"b":2,"a":1}]"#, r#"{"{\"b\":2,\"a\":1}"}"#),
        ("json", r#""\u0061""#, r#""a""#, r#""a""#),
        ("numeric[]", "{{1.5}}", "[[1.500]]", "{{1.500}}"),
        ("jsonb[]", "{[1.5]}", "[[1.50]]", "{[1.50]}"),
        ("float8[]", "{0}", "[-0]", "{-0}"),
        ("priced", "(1.5)", r#"{"price":1.50}"#, "(1.50)"),
        ("numeric(4, 2)[]", "[0:0]={1.50}", "[1.5]", "[0:0]={1.50}"),
        ("float8[]", "[0:0]={100}", "[1e2]", "[0:0]={100}"),
        (
            "jsonb[]",
            r#"[0:0]={"{\"a\":1,\"b\":2}"}"#,
            r#"[{"b":2,"a":1}]"#,
            r#"[0:0]={"{\"a\": 1, \"b\": 2}"}"#,
        ),
    ];
    let world = World::new();
    world.sql("CREATE TYPE priced AS (price numeric)");
    let levee = serve(&world, cases.iter().map(|(sql, ..)| *sql));
    for (column, (sql, held, sent, stored)) in cases.into_iter().enumerate() {
        world.sql(&format!("UPDATE things SET c{column} = '{held}'"));
        set(&levee, column, sent).is(200);
        assert_eq!(world.sql(&format!("SELECT c{column} FROM things")), stored, "{sql}");
    }
}
