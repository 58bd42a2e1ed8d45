//! `/docs` in a real browser: its reads work as they stand, and its writes change only a row that was named.

use crate::commands::demo::Demo;
use crate::harness::*;
use crate::users::access::{guarded, user};

const NOTES: &str = "
    CREATE TYPE mood AS ENUM ('glad', 'sad');
    CREATE TABLE notes (
        id uuid PRIMARY KEY DEFAULT gen_random_uuid(), product_id bigint NOT NULL REFERENCES products,
        title varchar(12) NOT NULL UNIQUE, mood mood NOT NULL, due timestamptz NOT NULL, tags text[] NOT NULL,
        extra jsonb NOT NULL, views bigint NOT NULL, weight numeric, secret text DEFAULT 'default');
    INSERT INTO notes VALUES (
        '00000000-0000-4000-8000-000000000001', 7, 'first', 'sad', now(), '{a}', '[1]', 73519, 1.50, 'kept');
    CREATE TABLE sizes (shop text, size int, label text, PRIMARY KEY (shop, size));
    INSERT INTO sizes VALUES ('1', 1, 'small')";

const SETTINGS: &str = "
    resources.products.sort = ['price']
    resources.products.live = true
    [resources.notes]
    columns = ['id', 'product_id', 'title', 'mood', 'due', 'tags', 'extra', 'views', 'weight']
    read = 'public'
    methods = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE']
    writable = ['product_id', 'title', 'mood', 'due', 'tags', 'extra', 'views', 'weight', 'secret']
    [resources.sizes]
    key = ['shop', 'size']
    columns = ['shop', 'size', 'label']
    read = 'service'
    methods = ['GET', 'POST', 'PATCH']
    writable = ['shop', 'size', 'label']";

struct ApiPage(Browser);

impl ApiPage {
    fn open(levee: &Levee) -> Self {
        let browser = Browser::open_url(&format!("http://{}/docs/", levee.address()), 1200);
        browser.await_text("#api", "/products");
        Self(browser)
    }

    fn authorize(&self, token: &str) {
        self.0.click(".auth-wrapper button.authorize");
        self.0.await_text(".modal-ux", "auth.read_token");
        self.0.fill(".modal-ux input", token);
        self.0.click(".modal-ux button.authorize");
        self.0.await_text(".auth-wrapper button.authorize.locked", "Authorize");
        self.0.click(".modal-ux button.btn-done");
    }

    fn operations(&self) -> Vec<String> {
        let ids = self.0.evaluate("[...document.querySelectorAll('.opblock')].map((block) => block.id)");
        serde_json::from_value(ids).unwrap()
    }

    /// Presses Execute, and gives the reply's status and body. Only an `id` is ever typed.
    fn run(&self, operation: &str, id: Option<&str>) -> (u16, Value) {
        let within = |selector: &str| format!("#{operation} {selector}");
        self.0.click(&within(".opblock-summary-control"));
        self.0.await_text(&within(".opblock-description"), "Needs");
        self.0.click(&within(".try-out__btn"));
        if let Some(id) = id {
            let input = within("[data-param-name=id] input:enabled");
            assert_eq!(self.0.fill(&input, id), "", "{operation} would harm a row that it names");
            // Swagger UI takes over what was typed after a delay.
            eventually("the id is sent", || {
                self.0.evaluate(&format!("document.querySelector({:?})?.click()", within(".execute")));
                self.0.text(&within(".request-url")).contains(id)
            });
        } else {
            self.0.click(&within(".execute"));
        }
        let status = || self.0.text(&within(".live-responses-table tbody .response-col_status"));
        eventually(&format!("{operation} is answered"), || !status().is_empty());
        let body = self.0.text(&within(".live-responses-table .highlight-code pre"));
        let reply = (status()[..3].parse().unwrap(), serde_json::from_str(&body).unwrap_or_default());
        self.0.click(&within(".opblock-summary-control"));
        reply
    }
}

#[test]
fn every_example_works_as_given_and_harms_no_row() {
    let world = World::new();
    world.sql(NOTES);
    let levee = world.levee(SETTINGS);
    let rows = "SELECT * FROM products ORDER BY id; TABLE notes; SELECT * FROM sizes WHERE size = 1";
    let before = world.sql(rows);
    let page = ApiPage::open(&levee);
    page.authorize(TOKEN);
    page.0.await_text("#api", "/sizes");

    let operations = page.operations();
    let (as_given, changes): (Vec<_>, Vec<_>) =
        operations.iter().partition(|id| id.contains("-get_") || id.contains("-create_"));
    assert_eq!((as_given.len(), changes.len()), (11, 9));
    for operation in as_given {
        let (status, body) = page.run(operation, None);
        assert_eq!(status, if operation.contains("create") { 201 } else { 200 }, "{operation}: {body}");
    }
    // The others are sent to the rows that were just created, and the deletes go last.
    let new_note = world.sql("SELECT id FROM notes WHERE title = 'example titl'");
    let (deletes, updates): (Vec<_>, Vec<_>) = changes.into_iter().partition(|id| id.contains("delete"));
    for operation in updates.into_iter().filter(|id| !id.contains("sizes")).chain(deletes) {
        let (status, body) =
            page.run(operation, Some(if operation.contains("notes") { &new_note } else { "1001" }));
        let outcomes = [("delete", 204), ("replace", 412)];
        let expected = outcomes.iter().find(|(verb, _)| operation.contains(verb)).map_or(200, |it| it.1);
        assert_eq!(status, expected, "{operation}: {body}");
    }
    assert_eq!(world.sql(rows), before);
}

#[test]
fn a_stranger_gets_the_errors_that_the_examples_show_and_a_user_their_own_row() {
    let world = World::new();
    let more = "resources.users.user_methods = ['PATCH']\nresources.users.user_writable = ['name']";
    let levee = Levee::start(guarded(&world, more));
    let document = levee.get("/openapi.json").json();
    let example = |path: &str, method: &str, status: &str| {
        document["paths"][path][method]["responses"][status]["content"]["application/problem+json"]["example"]
            .clone()
    };
    let page = ApiPage::open(&levee);
    assert_eq!(page.run("operations-products-get_products", None).1["name"], "product 1");
    assert_eq!(
        page.run("operations-products-create_products", None),
        (401, example("/products", "post", "401"))
    );
    assert_eq!(levee.get("/products/5000").json(), example("/products/{id}", "get", "404"));
    let create = || Request::new("POST", "/products");
    assert_eq!(
        levee.send(create().bearer("read-only").json("{}")).json(),
        example("/products", "post", "403")
    );
    for (request, status) in [
        (create().authorised().header("Content-Type", "text/plain").body("{}"), 415),
        (create().authorised().json(json!({ "name": "a", "stock": -1 })), 422),
    ] {
        assert_eq!(
            levee.send(request).problem(status),
            example("/products", "post", &status.to_string())["code"]
        );
    }

    page.authorize(&user(3));
    page.0.await_text("#api", "/users/me");
    assert_eq!(page.run("operations-users-get_own_users", None).1["name"], "user 3");
    assert_eq!(page.run("operations-users-update_own_users", None).0, 200);
    assert_eq!(world.sql("SELECT id FROM users WHERE name = 'example name'"), "3");
}

#[test]
fn no_example_shows_a_real_row_and_only_those_of_reads_name_one() {
    let world = World::new();
    world.sql(NOTES);
    let levee = world.levee(&format!("resources.products.min_id = 500\n{SETTINGS}"));
    let reply = levee.send(Request::get("/openapi.json").authorised());
    let document = reply.json();
    assert!(!document.to_string().contains("73519"));
    assert_eq!(document["paths"]["/products/{id}"]["get"]["parameters"][0]["example"], 500);
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let parameters = operation["parameters"].as_array().unwrap();
            for id in parameters.iter().filter(|parameter| parameter["in"] == "path") {
                assert_eq!(id.get("example").is_some(), method == "get", "{method} {path}");
            }
        }
    }
}

#[test]
fn the_document_describes_streams_where_a_resource_is_live() {
    let world = World::new();
    let levee = world.levee("resources.products.live = true");
    let document = levee.get("/openapi.json").json();
    for (path, is_live) in [("/products/{id}", true), ("/products", true), ("/users/{id}", false)] {
        let operation = &document["paths"][path]["get"];
        assert_eq!(operation["responses"]["200"]["content"]["text/event-stream"].is_object(), is_live);
        for name in ["access_token", "Last-Event-ID"] {
            let parameters = operation["parameters"].as_array().unwrap();
            assert_eq!(
                parameters.iter().any(|parameter| parameter["name"] == name),
                is_live,
                "{path} {name}"
            );
        }
    }
}

#[test]
fn a_wrong_token_does_not_count_and_a_right_one_keeps_what_was_typed() {
    let world = World::new();
    let levee = Levee::start(guarded(&world, ""));
    let page = ApiPage::open(&levee);
    let within = |selector: &str| format!("#operations-products-update_products {selector}");
    page.0.click(&within(".opblock-summary-control"));
    page.0.click(&within(".try-out__btn"));
    page.0.fill(&within("[data-param-name=id] input:enabled"), "77");
    page.0.fill(&within("textarea"), r#"{"name":"typed"}"#);
    let is_answered = |status: &str| {
        page.0.evaluate(&format!("document.querySelector({:?})?.click()", within(".execute")));
        page.0.text(&within(".live-responses-table tbody .response-col_status")).contains(status)
    };
    eventually("it is refused", || {
        is_answered("401") && page.0.text(&within(".curl-command")).contains("typed")
    });

    page.0.click(".auth-wrapper button.authorize");
    page.0.fill(".modal-ux input", "wrong");
    page.0.click(".modal-ux button.authorize");
    page.0.await_text("#refusal", "not valid");
    assert!(!page.0.text(".modal-ux").contains("Authorized"));
    page.0.click(".modal-ux button.btn-done");

    page.authorize(TOKEN);
    page.0.await_text("#api", "/users");
    eventually("it is applied", || is_answered("200"));
    assert_eq!(world.sql("SELECT id FROM products WHERE name = 'typed'"), "77");
}

/// The request that `operation` gives as it stands, for the row `id` where it names none. It has `more` in its query.
fn example_request(method: &str, path: &str, operation: &Value, id: &str, more: &str) -> Request {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let (mut path, mut query, mut headers) = (path.to_owned(), more.to_owned(), Vec::new());
    for parameter in operation["parameters"].as_array().unwrap() {
        let (name, example) = (text(&parameter["name"]), parameter.get("example"));
        let example = example.map(|example| text(example.get(0).unwrap_or(example)));
        match (parameter["in"].as_str().unwrap(), example) {
            ("path", example) => {
                path = path.replace(&format!("{{{name}}}"), example.as_deref().unwrap_or(id))
            }
            ("query", Some(example)) => query += &format!("&{name}={}", example.replace(' ', "+")),
            ("header", Some(example)) => headers.push((name, example)),
            _ => {}
        }
    }
    let mut request = Request::new(&method.to_uppercase(), format!("{path}?{query}").trim_end_matches('?'));
    if let Some(body) = operation["requestBody"]["content"].get("application/json") {
        request = request.json(body.get("example").unwrap_or(&body["schema"]["examples"][0]));
    }
    headers.iter().fold(request, |request, (name, value)| request.header(name, value))
}

#[test]
fn every_example_works_alone_on_a_fresh_demo_and_leaves_its_rows_alone() {
    let demo = Demo::start(&[]);
    let ([token, jwt], address) = (demo.tokens(), demo.address().parse().unwrap());
    let send = |request: Request| Client::connect(address).unwrap().send(request);
    let rows = "SELECT md5(string_agg(p::text, '' ORDER BY id)) FROM products p WHERE id <= 10000";
    let (before, mut tried) = (demo.sql(rows), Vec::new());
    for (token, is_user) in [(&token, false), (&jwt, true)] {
        let document = send(Request::get("/openapi.json").bearer(token)).json();
        for (path, operations) in document["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                let needs = operation["description"].as_str().unwrap();
                if needs.contains("writes only rows that are theirs") != is_user {
                    continue;
                }
                let run = |id: &str, more: &str| {
                    send(example_request(method, path, operation, id, more).bearer(token))
                };
                // A write needs a row to be named. Each gets one of its own, from the example of the POST.
                let mut id = String::new();
                if let Some((list, _)) = path.split_once("/{").filter(|_| method != "get") {
                    let create = example_request("post", list, &document["paths"][list]["post"], "", "");
                    id = send(create.bearer(token)).is(201).json()["id"].to_string();
                }
                // The example of a PUT takes only an id that is free.
                if method == "put" {
                    run("42", "").problem(412);
                    send(Request::new("DELETE", &path.replace("{id}", &id)).bearer(token)).is(204);
                }
                let mut variants = vec![String::new()];
                for parameter in operation["parameters"].as_array().unwrap() {
                    let offered =
                        parameter["examples"].as_object().into_iter().flat_map(|it| it.values().skip(1));
                    let name = parameter["name"].as_str().unwrap();
                    variants.extend(offered.map(|it| format!("{name}={}", it["value"].as_str().unwrap())));
                }
                for more in variants {
                    let reply = run(&id, &more);
                    assert!(reply.status < 300, "{method} {path}?{more}: {}", reply.body);
                    tried.push(format!("{method} {path}?{more}"));
                }
            }
        }
    }
    for expected in [
        "post /products/{id}/stock/decrement?",
        "put /products/{id}?",
        "delete /reviews/{id}?",
        "get /products?category=eq.1",
        "get /products?order=price.desc",
        "get /products/{id}?select=*,brands(*)",
        "post /rpc/search?select=id,name",
    ] {
        assert!(tried.iter().any(|one| one == expected), "no {expected} in {tried:#?}");
    }
    assert_eq!(demo.sql(rows), before);
}
