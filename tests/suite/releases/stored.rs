//! What a release has stored must open in every later one. These samples are never edited.

use aws_lc_rs::hmac;

use crate::harness::*;
use crate::releases::upgrade::{RELEASES, install_first_release, install_second_release};
use crate::users::access::{guarded, user};
use crate::writes::behind::rename;

const QUEUED_BY_0_1: &str = r#"{"claim":{"id":"11111111-1111-4111-8111-111111111111","digest":""},"change":{
    "target":{"schema":"public","table":"products","key":"id","key_type":"bigint","filter":"stock > 0",
        "served":[["id","::text"],["name",""]],"writable":[["name","text"]]},
    "method":"PATCH","key":"1","values":{"name":"from the queue"},"if_match":"any",
    "announce":[{"source":1,"column":"name"}]}}"#;

const OUTCOMES_OF_0_1: [(&str, &str); 5] = [
    (r#"{"result":"created","key":"7","row":"{}"}"#, "applied"),
    (r#"{"result":"updated","key":null,"row":"{}"}"#, "applied"),
    (r#"{"result":"deleted"}"#, "applied"),
    (r#"{"result":"counted","value":3}"#, "applied"),
    (r#"{"result":"refused","reason":"invalid_value","detail":"too long"}"#, "refused"),
];

/// Each has a condition that names the `ETag` which its product had then.
const QUEUED_BY_0_2: [&str; 2] = [
    r#"{"claim":{"id":"d36be649-4248-ee06-ac18-f38ea1119dfe","digest":"fe914860-885a-8b93-a1f2-5f95e5ccc45e"},
    "write":{"target":{"schema":"public","table":"products","key":"id","key_type":"bigint","filter":null,
    "served":[["id",""],["name",""],["price",""],["stock",""]],
    "writable":[["name","text"],["price","numeric(10,2)"],["stock","integer"]]},
    "method":"PATCH","key":"1","values":{"name":"from the queue"},"edit":"replace",
    "if_match":{"tags":[7180944877209736613]},"if_none_match":null,"announce":[]}}"#,
    r#"{"claim":{"id":"85f80030-90e6-424a-92be-d48d6814cc38","digest":""},
    "write":{"target":{"schema":"public","table":"products","key":"id","key_type":"bigint","filter":null,
    "served":[["id",""],["name",""],["price",""],["stock",""]],
    "writable":[["name","text"],["price","numeric(10,2)"],["stock","integer"]]},
    "method":"PATCH","key":"2","values":{"name":"from the queue"},"edit":"replace",
    "if_match":null,"if_none_match":{"tags":[14603310997142668328]},"announce":[]}}"#,
];

/// The same from the first release, whose only condition was `If-Match`. The second names product 1 for product 2.
const CONDITIONS_OF_0_1: [&str; 2] = [
    r#"{"claim":{"id":"d36be649-4248-ee06-ac18-f38ea1119dfe","digest":""},"change":{
    "target":{"schema":"public","table":"products","key":"id","key_type":"bigint","filter":null,
        "served":[["id",""],["name",""],["price",""],["stock",""]],"writable":[["name","text"]]},
    "method":"PATCH","key":"1","values":{"name":"from the queue"},"if_match":{"tags":[7180944877209736613]},
    "announce":[]}}"#,
    r#"{"claim":{"id":"85f80030-90e6-424a-92be-d48d6814cc38","digest":""},"change":{
    "target":{"schema":"public","table":"products","key":"id","key_type":"bigint","filter":null,
        "served":[["id",""],["name",""],["price",""],["stock",""]],"writable":[["name","text"]]},
    "method":"PATCH","key":"2","values":{"name":"from the queue"},"if_match":{"tags":[7180944877209736613]},
    "announce":[]}}"#,
];

/// The two writes of each of those samples.
const FIRST_WRITE: &str = "/_writes/d36be649-4248-ee06-ac18-f38ea1119dfe";
const SECOND_WRITE: &str = "/_writes/85f80030-90e6-424a-92be-d48d6814cc38";

/// Puts `writes` in the queue of a resource that is served no more.
fn enqueue(world: &World, writes: &[&str]) {
    let prefix = world.sql(
        "SELECT format('levee:{%s.%s.%s}', id, oid, system_identifier)
         FROM levee.installation, pg_database, pg_control_system() WHERE datname = current_database()",
    );
    let key =
        hmac::Key::new(hmac::HMAC_SHA256, world.sql("SELECT secret FROM levee.installation").as_bytes());
    let stream = format!("{prefix}:writes:retired");
    for write in writes.iter().map(|write| write.as_bytes()) {
        let signature = hmac::sign(&key, write);
        let entry: [&[u8]; 9] = [
            b"XADD",
            stream.as_bytes(),
            b"*",
            b"id",
            b"1",
            b"signature",
            signature.as_ref(),
            b"write",
            write,
        ];
        world.redis().call_bytes(&entry).unwrap();
    }
    world.redis().call(&["SADD", &format!("{prefix}:streams"), "retired"]).unwrap();
}

fn report(levee: &Levee, write: &str) -> Value {
    levee.send(Request::get(write).authorised()).json()
}

#[test]
fn a_write_queued_by_the_first_release_is_applied() {
    let world = World::with_redis();
    install_first_release(&world);
    enqueue(&world, &[QUEUED_BY_0_1]);
    let levee = world.levee("");
    eventually("it is applied", || levee.get("/products/1").name() == "from the queue");
}

#[test]
fn a_queued_condition_of_either_release_is_judged_by_the_etag_of_its_time() {
    for (install, writes) in RELEASES.into_iter().zip([CONDITIONS_OF_0_1, QUEUED_BY_0_2]) {
        let world = World::with_redis();
        install(&world);
        enqueue(&world, &writes);
        let levee = world.levee("");
        eventually("both are done with", || report(&levee, SECOND_WRITE)["state"] == "refused");
        assert_eq!(report(&levee, FIRST_WRITE)["state"], "applied");
        assert_eq!(report(&levee, SECOND_WRITE)["problem"]["status"], 412);
        assert_eq!(
            world.sql("SELECT name FROM products WHERE id < 3 ORDER BY id"),
            "from the queue\nproduct 2"
        );
    }
}

#[test]
fn the_receipts_of_the_second_release_answer_repeats_and_retries() {
    let world = World::new();
    install_second_release(&world);
    world.sql(include_str!("released/receipts_3.sql"));
    world.sql("CREATE TABLE notes (id int PRIMARY KEY, user_id bigint, name text); INSERT INTO notes VALUES (1, 1, 'later')");
    let notes = "[resources.notes]\ncolumns = ['id', 'name']\nread = 'owner'\nowner = 'user_id'
                 user_methods = ['PATCH']\nuser_writable = ['name']";
    let levee = Levee::start(guarded(&world, notes));

    let own = Request::new("PATCH", "/notes/1").bearer(&user(1)).json(json!({ "name": "first" }));
    let direct = rename(3, "direct").header("If-Match", "\"1d9911dba2d5b7f4\"");
    let queued = rename(1, "from the queue").header("If-Match", "\"63a7d751cdbf55a5\"");
    let shown = [(own, "own"), (direct, "direct"), (queued, "queued")]
        .map(|(request, key)| levee.send(request.header("Idempotency-Key", key)).is(200).name());
    assert_eq!(shown, ["first", "direct", "from the queue"]);
    let names = "SELECT name FROM notes UNION ALL (SELECT name FROM products WHERE id < 4 ORDER BY id)";
    assert_eq!(world.sql(names), "later\nproduct 1\nproduct 2\nproduct 3");

    // It was refused by its If-None-Match, which holds until the row changes.
    assert_eq!(report(&levee, SECOND_WRITE)["request"]["body"]["name"], "from the queue");
    for state in ["refused", "applied"] {
        let retry = Request::new("POST", &format!("{SECOND_WRITE}/retry")).authorised();
        assert_eq!(levee.send(retry).json()["state"], state);
        world.sql("UPDATE products SET stock = 1 WHERE id = 2");
    }
}

#[test]
fn receipts_of_the_first_release_are_read() {
    let world = World::new();
    let levee = world.levee("");
    for (outcome, state) in OUTCOMES_OF_0_1 {
        let id = world.sql(&format!(
            "INSERT INTO levee.receipts (id, digest, resource, queued, outcome)
             VALUES (gen_random_uuid(), '', 'products', true, '{outcome}') RETURNING id"
        ));
        assert_eq!(levee.send(Request::get(&format!("/_writes/{id}")).authorised()).json()["state"], state);
    }
}

#[test]
fn a_repeat_of_a_request_to_the_first_release_matches_its_receipt() {
    let world = World::new();
    let levee = world.levee("");
    let short = |text: &str| {
        let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
        uuid::Uuid::from_slice(&hash.as_ref()[..16]).unwrap()
    };
    let patch = Request::new("PATCH", "/products/1").header("If-Match", "\"10\"");
    for (key, hashed, request) in [
        (
            "patch",
            r#"["products",{"method":"PATCH","key":"1","values":{"price":1.50,"stock":2},"if_match":{"tags":[16]}}]"#,
            patch
                .header("Content-Type", "application/merge-patch+json")
                .body(r#"{"stock":2.0,"id":1,"price":1.50}"#),
        ),
        ("count", r#"["products","1","stock",-1]"#, Request::new("POST", "/products/1/stock/decrement")),
    ] {
        world.sql(&format!(
            "INSERT INTO levee.receipts (id, digest, resource, queued, outcome)
             VALUES ('{}', '{}', 'products', false, '{{\"result\":\"deleted\"}}')",
            short(key),
            short(hashed)
        ));
        levee.send(request.authorised().header("Idempotency-Key", key)).is(204);
    }
}

#[test]
fn a_refused_request_is_shown_whether_or_not_its_change_was_kept_beside_it() {
    let world = World::new();
    let levee = world.levee("");
    let request = json!({ "method": "PATCH", "id": "1", "body": { "name": "from the queue" } });
    let mut with_change = request.clone();
    with_change["change"] = QUEUED_BY_0_1.parse::<Value>().unwrap()["change"].clone();
    for (kept, retried) in [(&request, 409), (&with_change, 200)] {
        let id = world.sql(&format!(
            "INSERT INTO levee.receipts VALUES (gen_random_uuid(), '', 'products', true, '{}', '{kept}') RETURNING id",
            OUTCOMES_OF_0_1[4].0
        ));
        assert_eq!(
            levee.send(Request::get(&format!("/_writes/{id}")).authorised()).json()["request"],
            request
        );
        levee.send(Request::new("POST", &format!("/_writes/{id}/retry")).authorised()).is(retried);
    }
    assert_eq!(levee.get("/products/1").name(), "from the queue");
}
