//! `/openapi.json` and `/docs` describe what is configured, and nothing else.

use crate::access::{guarded, user};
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

#[test]
fn the_document_shows_each_caller_only_what_they_may_read() {
    let world = World::new();
    let levee = Levee::start(guarded(
        &world,
        "resources.products.read = 'service'
         [resources.names]
         table = 'users'
         columns = ['id', 'name']
         read = 'public'
         methods = ['GET', 'PATCH']
         writable = ['name', 'password_hash']",
    ));
    let document = || Request::get("/openapi.json");
    for (request, expected) in [
        (document(), vec!["/names"]),
        (document().bearer(&user(1)), vec!["/names", "/users", "email"]),
        (document().bearer("read-only"), vec!["/names", "/users", "email", "products", "stock"]),
        (document().authorised(), vec!["/names", "/users", "email", "products", "stock", "password_hash"]),
    ] {
        let reply = levee.send(request).is(200);
        let words = ["/names", "/users", "email", "products", "stock", "password_hash"];
        assert_eq!(words.into_iter().filter(|word| reply.body.contains(word)).collect::<Vec<_>>(), expected);
        assert_eq!(reply.header("cache-control"), Some("private, no-store"));
    }
    levee.send(document().bearer("wrong")).problem(401);
}

#[test]
fn the_docs_page_shows_private_resources_while_a_token_is_given() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, ""));
    let browser = Browser::open(levee.address(), 1200);
    browser.evaluate("location.assign('/docs')");
    browser.await_text("#api", "/products");
    assert!(!browser.text("#api").contains("/users"));

    let click = |selector: &str| {
        let script =
            format!("[...document.querySelectorAll({selector:?})].map((button) => button.click()).length");
        eventually(&format!("{selector} is there"), || browser.evaluate(&script) != 0);
    };
    let authorize = |token: &str| {
        browser.await_text(".modal-ux .auth-btn-wrapper", "Authorize");
        // React hears only of a value that is set as the browser sets it.
        browser.evaluate(&format!(
            "((input) => {{
                Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, 'value').set.call(input, {token:?});
                input.dispatchEvent(new Event('input', {{ bubbles: true }}));
            }})(document.querySelector('.modal-ux input'))"
        ));
        click(".modal-ux button.authorize");
    };
    let log_out = || click(".modal-ux button[aria-label='Remove authorization']");

    click(".auth-wrapper button.authorize");
    authorize("wrong");
    browser.await_text("#refusal", "not valid");
    log_out();
    authorize("read-only");
    browser.await_text("#api", "/users");
    log_out();
    eventually("they are hidden again", || !browser.text("#api").contains("/users"));
}
