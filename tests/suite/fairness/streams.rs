//! One client's streams leave room for the requests and streams of others, and for its own requests.

use super::*;
use crate::queries::QUERY;

#[test]
fn slow_streams_of_one_address_delay_no_stream_of_another_on_the_same_resource() {
    let (world, levee) = open_texts();
    let _slow: Vec<_> = (0..200).map(|n| levee.begin(from(1, slow_search("texts", n)).streamed())).collect();
    levee.await_metric("levee_watchers", |watchers| watchers == 200.0);
    eventually("the searches run", || world.connections(QUERY, "state = 'active'") > 0);

    let first = levee.watch(from(2, "/texts?select=id&limit=1")).news().unwrap();
    assert_eq!((&*first.kind, first.data), ("message", json!([{ "id": 1 }])));
}

#[test]
fn a_browser_still_fetches_however_many_streams_it_opens_over_http2() {
    let (world, certificates) = (World::new(), Certificates::new());
    let levee = Levee::start(
        certificates
            .added_to(world.config())
            .with("server.max_streams_per_client = 1000\nresources.products.live = true"),
    );
    let browser = Browser::open_url(&format!("https://{}/products/1", levee.address()), 800);
    let open = |count: u32| {
        browser.evaluate(&format!(
            "Promise.all(Array.from({{ length: {count} }}, (_, n) => new Promise(resolve => {{
                 const source = new EventSource(`/products/${{n + 1}}`);
                 source.onopen = () => resolve(1);
                 source.onerror = () => resolve(0);
             }}))).then(opened => opened.reduce((sum, one) => sum + one))"
        ))
    };
    let fetch = || browser.evaluate("fetch('/products/7').then(reply => reply.json()).then(row => row.id)");

    assert_eq!([open(100), fetch()], [100, 7]);
    assert_eq!([open(200), fetch()], [124, 7]);
}

#[test]
fn a_client_that_holds_its_part_of_the_memory_makes_no_shared_stream_stale() {
    let sql = "UPDATE items SET details = to_jsonb(repeat('d', 900000)) WHERE id > 1";
    let (world, levee) = open_shop(sql, "server.buffer_size = '16MiB'");
    let first = levee.watch(from(1, "/items/1"));
    let mut second = levee.watch(from(2, "/items/1"));
    second.value();
    drop(first);
    let mut large: Vec<_> = Vec::new();
    eventually("the first client has its part", || {
        let mut events = levee.watch(from(1, format!("/items/{}", 2 + large.len())));
        let is_refused = events.news().unwrap().kind == "stale";
        large.push(events);
        is_refused
    });

    world.sql("UPDATE items SET name = 'new' WHERE id = 1");
    assert_eq!(second.value()["name"], "new");
}
