//! `/openapi.json` and `/docs` describe what is configured, and nothing else.

use crate::harness::*;
use crate::users::access::{guarded, user};
use crate::users::writes as user_writes;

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

    let authorize = |token: &str| {
        browser.await_text(".modal-ux .auth-btn-wrapper", "Authorize");
        browser.fill(".modal-ux input", token);
        browser.click(".modal-ux button.authorize");
    };
    let log_out = || browser.click(".modal-ux button[aria-label='Remove authorization']");

    browser.click(".auth-wrapper button.authorize");
    authorize("wrong");
    browser.await_text("#refusal", "not valid");
    authorize("read-only");
    browser.await_text("#api", "/users");
    assert_eq!(browser.text("#refusal"), "");
    log_out();
    eventually("they are hidden again", || !browser.text("#api").contains("/users"));
}

const REVIEWS: &str = "
    CREATE TABLE reviews (id int PRIMARY KEY, product_id bigint REFERENCES products, stars int);
    INSERT INTO reviews SELECT n, 1, n FROM generate_series(1, 5) n;
    CREATE TABLE teams (user_id bigint, team bigint, PRIMARY KEY (user_id, team))";

const LISTS: &str = "
    [resources.products]
    filter = ['name', 'stock']
    sort = ['price']
    max_rows = 50
    count = true
    embed = ['reviews']
    [resources.reviews]
    columns = ['id', 'stars']
    read = 'public'
    filter = ['stars']";

/// Each parameter of the GET at `path`, by its name.
fn parameters(document: &Value, path: &str) -> serde_json::Map<String, Value> {
    let listed = document["paths"][path]["get"]["parameters"].as_array().unwrap();
    listed.iter().map(|parameter| (parameter["name"].as_str().unwrap().into(), parameter.clone())).collect()
}

#[test]
fn the_document_describes_lists_as_the_gateway_answers_them() {
    let world = World::new();
    world.sql(REVIEWS);
    let levee = world.levee(LISTS);
    let document = levee.get("/openapi.json").json();
    let names = |path| parameters(&document, path).keys().cloned().collect::<Vec<_>>().join(" ");
    let common = "select reviews.stars reviews.or reviews.and reviews.limit reviews.offset Levee-Consistency If-None-Match";
    assert_eq!(names("/products/{id}"), format!("id {common}"));
    assert_eq!(names("/products"), format!("name stock or and order limit offset ids Prefer {common}"));
    assert_eq!(names("/users"), "ids select Levee-Consistency If-None-Match");

    let (list, batch) = (parameters(&document, "/products"), parameters(&document, "/users"));
    assert_eq!([&list["ids"]["required"], &batch["ids"]["required"]], [false, true]);
    assert!(batch["ids"]["schema"]["minItems"].is_null());
    assert_eq!(levee.get("/users?ids=").is(200).body, "[]");
    let has_like = |name: &str| list[name]["description"].as_str().unwrap().contains("`ilike`");
    assert!(has_like("name") && !has_like("stock"));
    for name in ["limit", "offset", "reviews.limit"] {
        let most = list[name]["schema"]["maximum"].as_u64().unwrap();
        levee.get(format!("/products?select=reviews(id)&{name}={most}")).is(200);
        levee.get(format!("/products?select=reviews(id)&{name}={}", most + 1)).problem(400);
    }

    let counted = |path| Request::get(path).header("Prefer", "count=exact");
    let object = |path| Request::get(path).header("Accept", "application/vnd.pgrst.object+json");
    for (request, status) in [
        (Request::get("/products"), 200),
        (object("/products?name=eq.product+1"), 200),
        (counted("/products"), 206),
        (object("/products"), 406),
        (counted("/products?offset=2000"), 416),
    ] {
        let reply = levee.send(request).is(status);
        let described = &document["paths"]["/products"]["get"]["responses"][status.to_string()];
        assert!(
            described["content"][reply.header("content-type").unwrap()].is_object(),
            "{status}: {described}"
        );
        if status >= 400 {
            let members = reply.json().as_object().unwrap().keys().cloned().collect();
            assert_eq!(
                document["components"]["schemas"]["_Problem"]["required"],
                Value::from_iter::<Vec<_>>(members)
            );
        } else {
            assert!(["Content-Range", "Link"].iter().all(|name| described["headers"][name].is_object()));
        }
    }
    let uncounted = &document["paths"]["/reviews"]["get"]["responses"];
    assert!(
        uncounted["206"].is_null() && uncounted["416"].is_null() && !names("/reviews").contains("Prefer")
    );
}

#[test]
fn the_document_names_neither_a_private_embedded_resource_nor_a_member_table() {
    let world = World::new();
    world.sql(REVIEWS);
    let private = "resources.reviews.read = 'service'
                   resources.users.member = { table = 'teams', user = 'user_id', group = 'team' }";
    let levee = Levee::start(guarded(&world, LISTS).with(private));
    let document = || Request::get("/openapi.json");
    for (request, sees_reviews) in [
        (document(), false),
        (document().bearer(&user(1)), false),
        (document().bearer("read-only"), true),
        (document().authorised(), true),
    ] {
        let reply = levee.send(request).is(200);
        assert_eq!([reply.body.contains("reviews"), reply.body.contains("stars")], [sees_reviews; 2]);
        assert!(!reply.body.contains(".member") && !reply.body.contains("team"));
        let security = &reply.json()["paths"]["/products"]["get"]["security"];
        assert_eq!(*security, if sees_reviews { json!([{}, { "bearer": [] }]) } else { json!([]) });
    }
}

#[test]
fn the_document_describes_users_writes_as_a_user_sends_them() {
    let world = user_writes::teams();
    let more = "resources.reviews.methods = ['GET', 'POST']\nresources.reviews.writable = ['user_id']
                resources.tasks.read = 'service'";
    let levee = Levee::start(user_writes::config(&world, more));
    let document = || Request::get("/openapi.json");
    let [strangers, users, services] = [document(), document().bearer(&user(1)), document().authorised()]
        .map(|request| levee.send(request).is(200).json());
    let names = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    let new_review = |document: &Value| {
        let schema =
            &document["paths"]["/reviews"]["post"]["requestBody"]["content"]["application/json"]["schema"];
        (names(&schema["properties"]), schema["required"].clone())
    };
    assert_eq!(new_review(&strangers), ("product_id stars title user_id".into(), json!(["stars"])));
    assert_eq!(new_review(&users), ("product_id stars mood title user_id".into(), json!(["stars"])));
    assert_eq!(new_review(&services), ("user_id".into(), json!(["user_id"])));

    assert_eq!(names(&users["paths"]["/tasks/{id}"]), "patch delete");
    assert!(users["paths"]["/tasks"]["post"]["responses"]["201"].is_null());
    assert!(!users.to_string().contains("\"cost\"") && !strangers.to_string().contains("tasks"));
}
