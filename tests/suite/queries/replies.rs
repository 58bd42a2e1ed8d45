//! The status and the headers of a list.

use std::io::Read;

use super::*;

#[test]
fn a_page_says_where_it_is_and_links_to_the_next() {
    let (_world, levee) = open_shop("");
    let (mut next, mut seen) = (Some("/items?order=color.desc&limit=5".to_owned()), Vec::new());
    while let Some(path) = next {
        let page = levee.get(path).is(200);
        let first = seen.len();
        seen.extend(ids(&page));
        assert_eq!(page.header("content-range").unwrap(), format!("{first}-{}/*", seen.len() - 1));
        next = page.header("link").map(|link| link[1..].strip_suffix(">; rel=\"next\"").unwrap().into());
    }
    assert_eq!(seen, [12, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
    assert_eq!(levee.get("/items?limit=12").header("link"), None);
}

#[test]
fn a_count_makes_a_part_a_206_and_an_offset_beyond_it_a_416() {
    let (_world, levee) = open_shop("");
    for (path, status, range) in [
        ("/items", 200, "0-11/12"),
        ("/items?limit=2&offset=3", 206, "3-4/12"),
        ("/items?limit=0", 206, "*/12"),
        ("/items?offset=12", 206, "*/12"),
        ("/items?offset=13", 416, "*/12"),
        ("/items?id=eq.0", 200, "*/0"),
    ] {
        let reply = levee.send(counted(path));
        assert_eq!((reply.status, reply.header("content-range")), (status, Some(range)), "{path}");
    }
}

#[test]
fn a_client_that_accepts_an_object_gets_the_one_row_or_a_406() {
    let (world, levee) = open_shop("");
    let object = "application/vnd.pgrst.object+json";
    let read = || levee.send(Request::get("/items?price=eq.10&select=id").header("Accept", object).strict());
    let only = read();
    assert_eq!((only.json(), only.header("content-type")), (json!({"id": 1}), Some(object)));
    assert!(only.header("vary").is_some_and(|vary| vary.starts_with("Accept,") && vary.contains("Prefer")));
    assert_eq!(ids(&levee.get("/items?price=eq.10&select=id")), [1]);
    for price in [10, 11] {
        world.sql(&format!("UPDATE items SET price = {price}"));
        assert_eq!(read().problem(406), "not_one_row");
    }
}

#[test]
fn an_etag_covers_the_rows_the_count_and_whether_there_is_more() {
    let (world, levee) = open_shop("");
    let path = format!("{PAGE}&limit=4");
    for (request, change) in [
        (Request::get(&path), "UPDATE items SET name = 'new' WHERE id = 1"),
        (Request::get(&path), "INSERT INTO items (id, category) VALUES (20, 1)"),
        (counted(&path), "INSERT INTO items (id, category) VALUES (21, 1)"),
    ] {
        let conditional = request.clone().header("If-None-Match", levee.send(request).etag()).strict();
        levee.send(conditional.clone()).is(304);
        world.sql(change);
        assert_eq!(ids(&levee.send(conditional)), [1, 2, 3, 4], "{change}");
    }
}

#[test]
fn gzip_and_head_give_the_same_list() {
    let (world, levee) = open_shop("");
    for price in [1, 2] {
        world.sql(&format!("UPDATE items SET price = {price}"));
        let plain = levee.send(counted("/items?limit=10").strict()).is(206);
        let packed = levee.send(counted("/items?limit=10").header("Accept-Encoding", "gzip")).is(206);
        let mut unpacked = String::new();
        flate2::read::GzDecoder::new(&packed.bytes[..]).read_to_string(&mut unpacked).unwrap();
        assert_eq!((&unpacked, packed.header("content-encoding")), (&plain.body, Some("gzip")));

        let head =
            levee.send(Request::new("HEAD", "/items?limit=10").header("Prefer", "count=exact")).is(206);
        for name in ["content-length", "content-range", "etag", "link"] {
            assert_eq!(head.header(name).unwrap(), plain.header(name).unwrap(), "{name}");
        }
    }
    assert_eq!(queries(&world), 2);
}

#[test]
fn a_page_of_another_origin_may_ask_for_a_count_and_read_it() {
    let (_world, levee) = open_shop("server.cors_origins = ['https://shop.example']");
    let preflight = Request::new("OPTIONS", PAGE)
        .header("Origin", "https://shop.example")
        .header("Access-Control-Request-Method", "GET")
        .header("Access-Control-Request-Headers", "prefer,accept-profile");
    assert_eq!(levee.send(preflight).header("access-control-allow-headers"), Some("prefer,accept-profile"));
    let reply = levee.send(counted(PAGE).header("Origin", "https://shop.example"));
    let exposed = reply.header("access-control-expose-headers").unwrap();
    assert!(exposed.contains("content-range") && exposed.contains("link"), "{exposed}");
}

#[test]
fn a_row_looks_the_same_in_a_list_and_as_string_leaves_its_order_numeric() {
    let (_world, levee) = open_shop("resources.items.as_string = ['id', 'price']");
    let row = levee.get("/items/10").body;
    assert!(row.contains(r#""price":"100""#), "{row}");
    assert_eq!(levee.get("/items?id=eq.10").body, format!("[{row}]"));
    let reply = levee.get("/makers/3?select=items(id)&items.price=gte.90&items.order=price&items.limit=2");
    assert_eq!(reply.json(), json!({"items": [{"id": "9"}, {"id": "10"}]}));
}
