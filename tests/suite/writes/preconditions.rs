//! `If-Match` and `If-None-Match` on writes.

use crate::harness::*;

fn conditional(method: &str, id: i64, header: &str, value: &str) -> Request {
    let request = Request::new(method, &format!("/products/{id}")).authorised().header(header, value);
    request.json(json!({ "name": "written" }))
}

#[test]
fn if_none_match_keeps_a_row_from_being_overwritten() {
    let world = World::new();
    let levee = world.levee("");
    let etag = levee.get("/products/1").etag().to_owned();
    for method in ["PUT", "PATCH", "DELETE"] {
        for value in ["*", &etag, &format!("\"0\", W/{etag}")] {
            levee.send(conditional(method, 1, "If-None-Match", value)).problem(412);
        }
    }
    let count = Request::new("POST", "/products/1/stock/increment").authorised();
    levee.send(count.header("If-None-Match", "*")).problem(400);
    assert_eq!(levee.strict("/products/1").etag(), etag);

    levee.send(conditional("PUT", 2, "If-None-Match", &etag)).is(200);
    levee.send(conditional("PUT", -1, "If-None-Match", "*")).is(201);
}

#[test]
fn if_none_match_yields_to_an_insert_that_commits_meanwhile() {
    let world = World::new();
    let levee = world.levee("");
    let mut application = world.session();
    application.run("BEGIN; INSERT INTO products (id, name) VALUES (-1, 'by SQL')");
    let mut put = levee.begin(conditional("PUT", -1, "If-None-Match", "*"));
    world.await_lock_wait(WRITE);
    application.run("COMMIT");
    put.reply().problem(412);
    assert_eq!(levee.strict("/products/-1").name(), "by SQL");
}

#[test]
fn a_tag_that_a_compressing_proxy_has_changed_still_matches() {
    let world = World::new();
    let levee = world.levee("");
    let tag = |id: u64| levee.get(format!("/products/{id}")).etag().trim_matches('"').to_owned();
    for (id, sent) in [(1, format!("W/\"{}\"", tag(1))), (2, format!("\"{}-zstd\"", tag(2)))] {
        levee.send(conditional("PATCH", id, "If-Match", &sent)).is(200);
        levee.send(conditional("PATCH", id, "If-Match", &sent)).problem(412);
    }
}

#[test]
fn two_versions_of_a_row_that_a_weak_hash_confuses_are_told_apart() {
    // In XXH3, what the first difference adds, the second takes away.
    let name =
        |one: &str, other: &str| format!("{:x<176}{one}xxxBtad{:x<120}{other}xxx98tZ{:x<2000}", "", "", "");
    let (old_name, new_name) = (name("b", "c"), name("c", "b"));
    let world = World::new();
    let levee = world.levee("resources.products.live = true");
    let gzipped = || levee.send(Request::get("/products/1").header("Accept-Encoding", "gzip"));
    let old = levee.write("PATCH", "/products/1", json!({ "name": old_name })).is(200);
    let old_gzip = gzipped();
    let mut stream = levee.watch("/products/1");
    assert_eq!(stream.value()["name"], old_name);

    let new = levee.write("PATCH", "/products/1", json!({ "name": new_name })).is(200);
    let weak = |reply: &Reply| xxhash_rust::xxh3::xxh3_64(&reply.bytes);
    assert_eq!(weak(&old), weak(&new));
    levee.send(Request::get("/products/1").header("If-None-Match", old.etag())).is(200);
    assert!(old_gzip.header("content-encoding") == Some("gzip") && gzipped().bytes != old_gzip.bytes);
    assert_eq!(stream.value()["name"], new_name);
    for tag in [old.etag(), &format!("\"{:016x}\"", weak(&old))] {
        levee.send(conditional("PATCH", 1, "If-Match", tag)).problem(412);
    }
}
