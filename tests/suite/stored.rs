//! What a release has stored must open in every later one. These samples are never edited.

use aws_lc_rs::hmac;

use crate::harness::*;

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

#[test]
fn a_write_queued_by_the_first_release_is_applied() {
    let world = World::with_redis();
    world.config().run(&["migrate"]).succeeds();
    let prefix = world.sql(
        "SELECT format('levee:{%s.%s.%s}', id, oid, system_identifier)
         FROM levee.installation, pg_database, pg_control_system() WHERE datname = current_database()",
    );
    let key =
        hmac::Key::new(hmac::HMAC_SHA256, world.sql("SELECT secret FROM levee.installation").as_bytes());
    let (stream, signature) =
        (format!("{prefix}:writes:retired"), hmac::sign(&key, QUEUED_BY_0_1.as_bytes()));
    let entry: [&[u8]; 9] = [
        b"XADD",
        stream.as_bytes(),
        b"*",
        b"id",
        b"1",
        b"signature",
        signature.as_ref(),
        b"write",
        QUEUED_BY_0_1.as_bytes(),
    ];
    world.redis().call_bytes(&entry).unwrap();
    world.redis().call(&["SADD", &format!("{prefix}:streams"), "retired"]).unwrap();

    let levee = world.levee("");
    eventually("it is applied", || levee.get("/products/1").name() == "from the queue");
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

/// The first release needs a field `change`, and pauses its queue at an entry that has none.
#[test]
fn the_first_release_cannot_parse_what_is_queued_now() {
    let world = crate::behind::durable_world();
    let (levee, relay) = world.relayed_levee(crate::behind::BEHIND);
    relay.refuse(WRITE);
    levee.write("PATCH", "/products/1", json!({ "name": "new" })).is(202);
    let stream = world.redis().call(&["KEYS", "*:writes:products"]).unwrap();
    let script = "return redis.call('XRANGE', KEYS[1], '-', '+')[1][2][6]";
    let entry: Value = world.redis().call(&["EVAL", script, "1", &stream]).unwrap().parse().unwrap();
    assert!(entry.get("claim").is_some() && entry.get("change").is_none(), "{entry}");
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
