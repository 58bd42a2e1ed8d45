//! Values stay values, and what the grammar does not offer is refused before any store is asked.

use super::*;
use crate::reads::schemas::things;

#[test]
fn a_value_stays_a_value_whatever_it_holds() {
    let (world, levee) = open_shop("");
    let values = [
        "it's",
        "\"q\"",
        "a,b",
        "(a)",
        "100%",
        "back\\",
        "'; DROP TABLE items; --",
        "$1 {x} é+&=",
        "null",
        " ",
    ];
    for (id, value) in (20..).zip(values) {
        world.sql(&format!(
            "INSERT INTO items (id, name, labels) VALUES ({id}, $v${value}$v$, ARRAY[$v${value}$v$])"
        ));
        let pattern = value.replace('\\', "\\\\").replace('%', "\\%");
        for (name, filter) in [
            ("name", format!("eq.{value}")),
            ("name", format!("like.{pattern}")),
            ("name", format!("in.(other,{})", quoted(value))),
            ("or", format!("(id.eq.0,name.eq.{})", quoted(value))),
            ("labels", format!("cs.{{{}}}", quoted(value))),
        ] {
            assert_eq!(ids(&levee.strict(format!("/items?{name}={}", escaped(&filter)))), [id], "{filter}");
        }
        let reply = levee.get(format!("/items/{id}?select={}:name", escaped(&quoted(value))));
        assert_eq!(reply.json(), json!({value: value}));
    }
}

#[test]
fn a_time_that_depends_on_the_clock_is_refused_in_every_type_that_holds_one() {
    let world = World::new();
    world.sql(
        "CREATE DOMAIN moment AS timestamptz; CREATE TYPE stamped AS (at timestamp);
         CREATE TABLE things (id int PRIMARY KEY, d date, t time, tz timetz, ts timestamp, m moment, ms moment[],
             ds date[], r tstzrange, s stamped)",
    );
    let columns = "['d', 't', 'tz', 'ts', 'm', 'ms', 'ds', 'r', 's']";
    let levee = Levee::start(things(&world, &format!("columns = {columns}\nfilter = {columns}")));
    for word in ["now", "NOW", "now()", " now", "today 10:00", "Tomorrow", "yesterday", "2024-03-04 now"] {
        let plain = ["d", "t", "tz", "ts", "m"].map(|column| (column, format!("gt.{word}")));
        let inside = [
            ("m", format!("in.(2024-03-04,{})", quoted(word))),
            ("ms", format!("cs.{{{word}}}")),
            ("ds", format!("eq.{{2024-03-04,{}}}", quoted(word))),
            ("r", format!("eq.[{word},)")),
            ("r", format!("ov.[{}\"\"{},)", &word[..2], &word[2..])),
            ("s", format!("eq.({word})")),
        ];
        for (column, filter) in plain.into_iter().chain(inside) {
            assert_refused(&levee.get(format!("/things?{column}={}", escaped(&filter))), &[column]);
        }
    }
    assert_eq!(queries(&world), 0);
    levee
        .get("/things?d=gt.2024-03-04&t=lt.10:30&ts=gt.2024-03-04&m=lt.2024-03-04T10:30%2B02&ms=cs.{}")
        .is(200);
}

#[test]
fn bad_input_is_a_400_that_names_the_cause_and_touches_no_store() {
    let world = with_shop(World::with_redis());
    let levee = Levee::start(shop(&world, ""));
    let before = key_accesses(world.redis());
    let paths: &[(&str, &[&str])] = &[
        ("/items?weight=eq.1", &["weight", "category"]),
        ("/items?is_shown=eq.false", &["is_shown", "category"]),
        ("/items?or=(maker_id.eq.1)", &["maker_id", "category"]),
        ("/items?category=1", &["category", "operator"]),
        ("/items?category=eq.x", &["category", "whole number"]),
        ("/items?category=eq.3000000000", &["category", "2147483647"]),
        ("/items?category=like.1", &["like", "gte"]),
        ("/items?name=adj.x", &["adj", "imatch"]),
        ("/items?name=neq(any).{a}", &["neq(any)"]),
        ("/items?labels=eq(all).{a}", &["eq(all)", "no array"]),
        ("/items?name=eq.a%00", &["name", "NUL"]),
        ("/items?name=eq.%FF", &["name", "UTF-8"]),
        ("/items?name=like.*item%5C", &["name", "backslash"]),
        ("/items?name=is.true", &["name", "null"]),
        ("/items?details=cs.{", &["details", "JSON"]),
        ("/items?details-%3E%3En-%3Em=eq.1", &["JSON path"]),
        ("/items?details-%3En=eq.red", &["details", "JSON"]),
        ("/items?words-%3E%3E0=like.*", &["words", "not served"]),
        ("/items?words=fts(klingon).a", &["klingon", "english"]),
        ("/items?or=(id.eq.1", &["or", "ends too early"]),
        ("/items?order=name", &["order", "name", "price"]),
        ("/items?order=price.up", &["order", "desc"]),
        ("/items?limit=251", &["limit", "250"]),
        ("/items?limit=-1", &["limit", "250"]),
        ("/items?limit=1&limit=2", &["limit", "twice"]),
        ("/items?offset=10001", &["offset", "10000"]),
        ("/items?select=words", &["select", "words", "price"]),
        ("/items?select=price::text", &["select", "Casts"]),
        ("/items?select=users(name)", &["users", "makers"]),
        ("/items?select=...makers(name)", &["spreads"]),
        ("/items?select=makers(name)&makers=eq.1", &["not.is.null", "makers.column"]),
        ("/items?select=makers(name)&makers.limit=1", &["makers.limit", "one row"]),
        ("/items?reviews.stars=eq.1", &["reviews", "select"]),
        ("/items/1?price=lt.5", &["price", "no filter"]),
        ("/items?ids=1,2&or=(id.eq.1)", &["or", "no filter"]),
        ("/users?name=eq.x", &["no lists"]),
    ];
    for (path, words) in paths {
        assert_refused(&levee.get(path), words);
    }
    for (name, value) in
        [("Accept-Profile", "other"), ("Prefer", "count=planned"), ("Range", "0-9"), ("Accept", "text/csv")]
    {
        assert_refused(&levee.send(Request::get(PAGE).header(name, value)), &[name]);
    }
    assert_eq!((queries(&world), world.loads(), key_accesses(world.redis())), (0, 0, before));
    levee.get("/items/1?select=id&utm_source=mail&limit=x").is(200);
}

#[test]
fn a_value_that_only_postgres_can_judge_is_a_400_whichever_rows_there_are() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int PRIMARY KEY, address inet, f real, j jsonb, words tsvector);
         INSERT INTO things VALUES (1, '10.0.0.1', 0.1, '{}', 'a')",
    );
    let columns = "['id', 'address', 'f', 'j', 'words']";
    let levee = Levee::start(things(&world, &format!("columns = {columns}\nfilter = {columns}")));
    for (column, filter) in
        [("address", "eq.nowhere"), ("f", "gt.1e300"), ("j", r#"cs."\u0000""#), ("words", "fts.a & & b")]
    {
        // Often enough for Postgres to change to a generic plan.
        for rows in ["id=eq.1", "id=eq.2", "id=in.()", "limit=0"].repeat(3) {
            assert_refused(&levee.get(format!("/things?{rows}&{column}={}", escaped(filter))), &[column]);
        }
    }
    assert_eq!(ids(&levee.get("/things?address=eq.10.0.0.1&f=eq.0.1&j=cs.{}&words=fts(simple).a")), [1]);
}

#[test]
fn a_domain_that_forbids_null_can_be_filtered_and_sorted() {
    let world = World::new();
    world.sql(
        "CREATE DOMAIN weight AS float8 NOT NULL; CREATE DOMAIN rank AS int NOT NULL;
         CREATE TABLE things (id int PRIMARY KEY, w weight, r rank);
         INSERT INTO things VALUES (1, 1, 3), (2, 2, 2), (3, 3, 1)",
    );
    let levee = Levee::start(things(&world, "columns = ['id', 'w', 'r']\nfilter = ['w']\nsort = ['r']"));
    assert_eq!(ids(&levee.get("/things?w=gt.1&order=r")), [3, 2]);
}

#[test]
fn a_column_that_cannot_be_sorted_or_would_be_given_away_is_refused_by_check() {
    let world = World::new();
    world.sql("CREATE TABLE things (id int PRIMARY KEY, j json, secret text)");
    things(&world, "columns = ['j']\nsort = ['j']").run(&["check"]).fails_with(&["sort", "no order"]);
    things(&world, "columns = ['j']\nfilter = ['secret']").run(&["check"]).fails_with(&["filter", "secret"]);
}

#[test]
fn a_time_is_read_as_swift_and_ruby_print_it() {
    let (_world, levee) = open_shop("");
    for time in ["2024-01-02 12:00:00 +0000", "2024-01-02 12:00:00 UTC", "2024-01-02 06:30:00.000 -0530"] {
        for filter in [format!("eq.{time}"), format!("in.({time})")] {
            assert_eq!(ids(&levee.get(format!("/items?created={}", escaped(&filter)))), [2], "{filter}");
        }
    }
}

#[test]
fn a_time_is_refused_with_a_hint_about_its_plus_only_if_it_has_lost_one() {
    let (_world, levee) = open_shop("");
    for (time, has_lost_a_plus) in [
        ("2024-01-02T12:00:00+01:00", true),
        ("2024-01-02%2012:00:00%20+0000", true),
        ("2024-01-02%2012:00:00%20CET", false),
        ("02.01.2024", false),
        ("2024-01-02T23:59:60Z", false),
    ] {
        let reply = levee.get(format!("/items?created=gt.{time}"));
        assert_refused(&reply, &["created", "ISO 8601"]);
        assert_eq!(reply.body.contains("%2B"), has_lost_a_plus, "{reply:?}");
    }
}

#[test]
fn a_test_that_fails_on_some_values_never_meets_a_hidden_row() {
    let world = World::new();
    world.sql(
        r#"CREATE TABLE things (id int PRIMARY KEY, state text, data json);
           INSERT INTO things VALUES (1, 'shown', '{"a": "1"}'), (2, 'hidden', '{"a": "\u0000"}')"#,
    );
    let settings = "columns = '*'\nfilter = '*'\nwhere = \"lower(trim(state)) IN ('shown', 'a') OR lower(state) LIKE 'z%'\"";
    let levee = Levee::start(crate::reads::schemas::things(&world, settings));
    assert_eq!(ids(&levee.get("/things?data-%3E%3Ea=eq.1")), [1]);
}

#[test]
fn a_composite_with_one_null_field_is_neither_null_nor_not_null() {
    let world = World::new();
    world.sql(
        "CREATE TYPE pair AS (a int, b int); CREATE TABLE things (id int PRIMARY KEY, pair pair);
         INSERT INTO things VALUES (1, NULL), (2, '(1,)'), (3, '(1,2)')",
    );
    let levee = Levee::start(crate::reads::schemas::things(&world, "columns = '*'\nfilter = '*'"));
    let found = ["is.null", "not.is.null", "is.not_null", "not.is.not_null"]
        .map(|test| ids(&levee.get(format!("/things?pair={test}"))));
    assert_eq!(found, [vec![1], vec![2, 3], vec![3], vec![1, 2]]);
}

#[test]
fn a_regular_expression_that_is_malformed_or_would_be_huge_is_a_400() {
    let (_world, levee) = open_shop("");
    let matching = |pattern: &str| levee.get(format!("/items?id=gt.10&name=match.{}", escaped(pattern)));
    assert_eq!(ids(&matching("^(item|thing) \\d{2}$")), [11, 12]);
    assert_refused(&matching("(a"), &["name"]);
    assert_refused(&matching("((a?){255}){20}"), &["counted repeats"]);
}
