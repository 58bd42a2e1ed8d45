//! Replies that one client does not read leave memory for the others.

use super::*;

#[test]
fn slow_downloads_of_one_address_leave_memory_for_writes_and_for_others_lists() {
    let (_world, levee) =
        open_shop("UPDATE makers SET name = repeat('n', 60000)", "cache.local_size = '8MiB'");
    let large = |n: u32| {
        let aliases: Vec<_> = (0..60).map(|alias| format!("a{n}_{alias}:name")).collect();
        format!("/makers?select={}", aliases.join(","))
    };
    let begin = |n| {
        let mut client = Client::with_small_buffer(levee.address());
        client.begin(from(1, large(n))).unwrap();
        (client.head().unwrap().status == 200).then_some(client)
    };
    let mut downloads: Vec<_> = (0..22).filter_map(begin).collect();
    assert!(!downloads.is_empty());

    for round in 0..5 {
        // A client that reads nothing at all would be closed once memory is short.
        downloads.iter_mut().for_each(|client| drop(client.read(4096)));
        let write = Request::new("PATCH", "/products/1").authorised().header("X-Forwarded-For", "192.0.2.2");
        levee.send(write.json(json!({ "name": "n".repeat(50_000), "stock": round }))).is(200);
    }
    assert!(levee.send(from(2, large(99))).is(200).body.len() > 14_000_000);
    assert!(downloads.len() <= 3, "one address holds {} downloads", downloads.len());
}
