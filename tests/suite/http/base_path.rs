//! With `server.base_path`, the API is under a prefix, and all that it points to is too.

use crate::harness::*;
use crate::streams::many::{answers, gist};

const PREFIXED: &str =
    "server.base_path = '/rest/v1'\nresources.products.live = true\nresources.products.sort = ['id']";

#[test]
fn reads_are_only_under_the_prefix_and_their_links_follow_a_reload() {
    let world = World::new();
    let levee = world.levee(PREFIXED);
    assert_eq!(levee.get("/rest/v1/products/1").name(), "product 1");
    for path in
        ["/products/1", "/rest/v1products/1", "/rest/products/1", "/rest/v1", "/openapi.json", "/docs"]
    {
        assert_eq!(levee.get(path).problem(404), "no_such_route", "{path}");
    }
    let link = |path| levee.get(path).is(200).header("link").unwrap().to_owned();
    assert_eq!(link("/rest/v1/products?limit=2"), "</rest/v1/products?limit=2&offset=2>; rel=\"next\"");

    levee.reload(&levee.config.clone().set("server.base_path", "/api"));
    assert_eq!(link("/api/products?limit=2"), "</api/products?limit=2&offset=2>; rel=\"next\"");
    levee.get("/rest/v1/products/1").problem(404);
}

#[test]
fn the_location_of_a_new_row_and_of_a_queued_write_can_be_followed() {
    let world = World::with_redis();
    let queued = "[resources.users]\nmethods = ['GET', 'PATCH']\nwritable = ['name']\nwrite = 'behind'";
    let levee = Levee::start(world.config().with(PREFIXED).with(queued).with("redis.assume_durable = true"));
    let created =
        levee.write("POST", "/rest/v1/products", json!({ "name": "new", "price": 1, "stock": 1 })).is(201);
    assert_eq!(levee.get(created.header("location").unwrap()).name(), "new");
    let queued = levee.write("PATCH", "/rest/v1/users/1", json!({ "name": "new" })).is(202);
    levee.send(Request::get(queued.header("location").unwrap()).authorised()).is(200);
}

#[test]
fn streams_are_under_the_prefix_and_the_paths_of_watches_are_without_it() {
    let world = World::new();
    let levee = world.levee(PREFIXED);
    let watches = json!({ "watches": [{ "path": "/products/1" }, { "path": "/rest/v1/products/1" }] });
    levee.send(Request::new("POST", "/_live").json(&watches)).problem(404);
    let request = Request::new("POST", "/rest/v1/_live").json(watches);
    let answers = answers(&mut levee.watch(request), 2);
    assert_eq!(gist(&answers[0])["name"], "product 1");
    assert_eq!(gist(&answers[1]), json!({ "refused": 404 }));
    assert_eq!(levee.watch("/rest/v1/products/2").value()["name"], "product 2");
}

#[test]
fn the_openapi_file_and_the_commands_know_the_prefix() {
    let world = World::new();
    let levee = world.levee(PREFIXED);
    let document = levee.get("/rest/v1/openapi.json").is(200).json();
    assert_eq!(document["servers"], json!([{ "url": "/rest/v1" }]));
    assert!(document["paths"]["/products"].is_object());
    assert!(levee.get("/rest/v1/docs").is(200).body.contains("\"docs/swagger-ui.css\""));
    levee.get("/rest/v1/docs/swagger-ui.css").is(200);

    let origin = format!("http://{}", levee.address());
    levee.run(&["verify", "--limit", "5"]).succeeds();
    for url in [origin.clone(), format!("{origin}/rest/v1/")] {
        levee.run(&["verify", "--limit", "5", "--url", &url]).succeeds();
    }
    for path in ["/products/1", "/rest/v1/products/1", &format!("{origin}/rest/v1/products/1")] {
        levee.run(&["explain", path]).succeeds();
    }
}

#[test]
fn a_prefix_that_clients_would_spell_otherwise_is_refused() {
    for path in ["rest", "/", "/rest/", "/a//b", "/a/..", "/a b", "/a?b", "/%61"] {
        let config = Config::new("postgres://127.0.0.1/shop").set("server.base_path", path);
        config.run(&["check", "--offline"]).fails_with(&["server.base_path"]);
    }
}
