//! `/openapi.json` and `/docs` describe what is configured, and nothing else.

use crate::harness::*;

#[test]
fn the_document_has_the_served_columns_with_their_types_and_the_allowed_methods() {
    let world = World::new();
    let levee = world.levee("resources.users.as_string = ['id']");
    let reply = levee.get("/openapi.json").is(200);
    assert!(!reply.body.contains("password_hash"));
    let document = reply.json();
    let property =
        |resource: &str, column: &str| &document["components"]["schemas"][resource]["properties"][column];
    assert_eq!(
        [&property("products", "id")["type"], &property("users", "id")["type"]],
        ["integer", "string"]
    );
    assert_eq!(property("users", "email")["anyOf"], json!([{ "type": "string" }, { "type": "null" }]));

    let methods =
        |path: &str| document["paths"][path].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(methods("/products/{id}"), ["get", "put", "patch", "delete"]);
    assert_eq!(
        (methods("/users/{id}"), methods("/products/{id}/stock/decrement")),
        (vec!["get".into()], vec!["post".into()])
    );

    world.sql("ALTER TABLE products ALTER name TYPE boolean USING true");
    let name = || {
        levee.get("/openapi.json").json()["components"]["schemas"]["products"]["properties"]["name"].clone()
    };
    eventually("it follows the table", || name()["type"] == "boolean");
}

#[test]
fn the_docs_page_loads_only_what_the_gateway_serves() {
    let world = World::new();
    let levee = world.levee("");
    let page = levee.get("/docs").is(200).body;
    assert!(!page.contains("//"));
    let assets: Vec<_> = page.split('"').filter(|link| link.starts_with("docs/")).collect();
    assert_eq!(assets.len(), 2);
    assets.iter().for_each(|asset| assert!(levee.get(format!("/{asset}")).is(200).body.len() > 10_000));
    levee.get("/docs/..%2FCargo.toml").problem(404);
}
