//! Each limit admits what is just within it, and refuses what is just beyond.

use super::*;

fn repeated(count: usize, part: impl Fn(usize) -> String) -> String {
    (1..=count).map(part).collect::<Vec<_>>().join(",")
}

#[test]
fn a_query_is_bounded_in_conditions_depth_values_and_lengths() {
    let (_world, levee) = open_shop("");
    let limits: [(usize, &dyn Fn(usize) -> String); 11] = [
        (32, &|count| format!("id=gt(all).{{{}}}", repeated(count, |n| n.to_string()))),
        (32, &|count| format!("order={}", repeated(count, |_| "price".into()))),
        (8, &|steps| format!("details{}=is.null", "-%3Ea".repeat(steps))),
        (32, &|count| format!("id=gt.0&or=({})", repeated(count - 1, |n| format!("id.eq.{n}")))),
        (8, &|depth| format!("or=({}id.eq.1{}", "and(".repeat(depth - 1), ")".repeat(depth))),
        (250, &|count| format!("id=in.({})", repeated(count, |n| n.to_string()))),
        (250, &|count| format!("labels=ov.{{{}}}", repeated(count, |n| n.to_string()))),
        (16, &|count| format!("select={}", repeated(count, |n| format!("m{n}:makers(id)")))),
        (63, &|length| format!("select={}:id", "a".repeat(length))),
        (1000, &|length| format!("name=like.{}", "*".repeat(length))),
        (1000, &|length| format!("words=wfts.{}", "x".repeat(length))),
    ];
    for (most, query) in limits {
        levee.get(format!("/items?{}", query(most))).is(200);
        assert_refused(&levee.get(format!("/items?{}", query(most + 1))), &[&most.to_string()]);
    }
    levee.get("/makers?select=items(makers(items(reviews(id))))").is(200);
    assert_refused(&levee.get("/makers?select=items(makers(items(reviews(users(id)))))"), &["four levels"]);
}

#[test]
fn a_reply_holds_at_most_ten_thousand_rows_with_the_embedded_ones() {
    let (world, levee) = open_shop("resources.items.max_rows = 10000");
    world.sql("INSERT INTO items (id, maker_id) SELECT n, 4 FROM generate_series(13, 10020) n");
    let most = levee.strict("/items?select=id");
    assert_eq!((ids(&most).len(), most.header("link").is_some()), (10_000, true));
    levee.get("/items?select=makers(id)&limit=5000").is(200);
    levee.get("/makers/4?select=items(id)&items.limit=9999").is(200);
    for path in [
        "/items?select=makers(id)&limit=5001",
        "/makers/4?select=items(id)",
        "/items?select=makers(items(id))",
    ] {
        assert_eq!(levee.get(path).problem(400), "reply_too_large", "{path}");
    }
}

#[test]
fn a_list_with_thousands_of_tags_is_still_fresh() {
    let (world, levee) = open_shop("resources.items.max_rows = 3000");
    world.sql("INSERT INTO items (id) SELECT generate_series(13, 3000)");
    let path = "/items?select=stock,reviews(id)";
    let reply = after(&world, &levee, path, "UPDATE items SET stock = 0 WHERE id = 3000");
    assert_eq!(reply.json()[2999]["stock"], 0);
    let reply = after(&world, &levee, path, "INSERT INTO reviews VALUES (9, 3000)");
    assert_eq!(reply.json()[2999]["reviews"], json!([{"id": 9}]));
}

#[test]
fn a_reply_holds_at_most_sixteen_mebibytes_and_a_large_one_is_not_cached() {
    let (world, levee) = open_shop("");
    world.sql("UPDATE items SET color = repeat('x', 2000000)");
    for _ in 0..2 {
        let reply = levee.strict("/items?select=color&limit=8").is(200);
        assert_eq!((reply.bytes.len() / 1_000_000, reply.source()), (16, Source::Postgres));
    }
    for path in ["/items?select=color&limit=9", "/items?select=color,again:color&limit=5"] {
        assert_eq!(levee.get(path).problem(400), "reply_too_large", "{path}");
    }
}
