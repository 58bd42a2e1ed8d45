//! A STABLE function is a resource, at `/rpc/NAME`.

use super::*;
use crate::users::access::{guarded, user};

const FUNCTIONS: &str = "
    CREATE FUNCTION cheapest(category int, most int DEFAULT 2) RETURNS TABLE (id bigint, price numeric) STABLE LANGUAGE sql
        AS 'SELECT id, price FROM products p WHERE p.category = $1 ORDER BY price, id LIMIT most';
    CREATE FUNCTION stock_of(ids bigint[]) RETURNS bigint STABLE LANGUAGE sql
        AS 'SELECT sum(stock) FROM products WHERE id = ANY (ids)';
    CREATE FUNCTION brand_names() RETURNS SETOF text STABLE LANGUAGE sql AS 'SELECT name FROM brands ORDER BY id DESC';
    CREATE FUNCTION brand(wanted int) RETURNS brands STABLE LANGUAGE sql AS 'SELECT * FROM brands WHERE id = wanted';
    CREATE FUNCTION halves(n int, OUT low int, OUT high int) IMMUTABLE LANGUAGE sql AS 'SELECT n / 2, n - n / 2';
    CREATE FUNCTION echo(word text DEFAULT 'none', doc jsonb DEFAULT NULL, code char(3) DEFAULT NULL, VARIADIC more int[] DEFAULT '{}')
        RETURNS json IMMUTABLE LANGUAGE sql AS 'SELECT json_build_array(word, doc, code, more)';
    CREATE FUNCTION doubled(price numeric, words text[] DEFAULT '{}') RETURNS text IMMUTABLE LANGUAGE sql
        AS 'SELECT (price * 2)::text';
    CREATE DOMAIN short AS varchar(3);
    CREATE FUNCTION coded(code short, more short[] DEFAULT '{}') RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT concat(code, more[1])';
    CREATE FUNCTION searched(words text) RETURNS text STABLE LANGUAGE sql AS 'SELECT to_tsquery(words)::text';
    CREATE FUNCTION person(wanted int) RETURNS users STABLE LANGUAGE sql AS 'SELECT * FROM users WHERE id = wanted';
    CREATE FUNCTION checked(n int) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN
        IF n < 0 THEN RAISE 'n must not be negative'; END IF;
        IF n > 99 THEN RAISE 'n is too large' USING ERRCODE = CASE n WHEN 100 THEN '08006' ELSE '53400' END; END IF;
        RETURN CASE n WHEN 1 THEN (SELECT password_hash FROM users WHERE id = 1)::int ELSE n END;
    END $$";

fn serving(world: &World, more: &str) -> Levee {
    world.sql(FUNCTIONS);
    let names =
        "cheapest stock_of brand_names brand halves echo doubled coded searched person checked".split(' ');
    let resource = |name| format!("[resources.{name}]\nread = 'public'\nfunction = '{name}'\n");
    Levee::start(only(world, &names.map(resource).collect::<String>()).with(more))
}

fn post(path: &str, arguments: Value) -> Request {
    Request::new("POST", path).json(arguments)
}

#[test]
fn each_return_type_has_the_shape_that_postgrest_gives_it() {
    let world = shop(World::new());
    let levee = serving(&world, "");
    for (path, expected) in [
        ("cheapest?category=1", json!([{ "id": 101, "price": 9.5 }, { "id": 102, "price": 9.5 }])),
        ("cheapest?category=1&most=3&select=id&limit=1&offset=2", json!([{ "id": 103 }])),
        ("cheapest?category=77", json!([])),
        ("stock_of?ids=%7B1,2%7D", json!(200)),
        ("stock_of?ids=%7B%7D", Value::Null),
        ("brand_names", json!(["zeta", "apex", "acme"])),
        ("brand?wanted=2", json!({ "id": 2, "name": "apex" })),
        ("brand?wanted=9", json!({ "id": null, "name": null })),
        ("halves?n=5&select=high", json!({ "high": 3 })),
        ("doubled?price=19.90", json!("39.80")),
        ("doubled?price=19.9", json!("39.8")),
        ("coded?code=a%22%5C&more=%7B%22b,%22%7D", json!("a\"\\b,")),
        ("echo", json!(["none", null, null, []])),
        (
            "echo?word=it%27s+%22a%22&doc=%7B%22a%22:1%7D&code=abc&more=1&more=2",
            json!(["it's \"a\"", { "a": 1 }, "abc", [1, 2]]),
        ),
    ] {
        assert_eq!(levee.get(format!("/rpc/{path}")).is(200).json(), expected, "{path}");
    }
}

#[test]
fn a_post_gives_the_same_entry_as_a_get() {
    let world = shop(World::new());
    let levee = serving(&world, "");
    let first = levee.get("/rpc/stock_of?ids=%7B1,02%7D");
    let second = levee.send(post("/rpc/stock_of", json!({ "ids": [1, "2"] })));
    assert_eq!((second.source(), second.etag()), (Source::Local, first.etag()));
    let arguments = json!({ "word": null, "doc": "text", "code": null, "more": [3] });
    assert_eq!(levee.send(post("/rpc/echo", arguments)).json(), json!([null, "text", null, [3]]));
    assert_eq!(levee.send(Request::new("POST", "/rpc/brand_names?limit=1")).json(), json!(["zeta"]));
    levee.send(Request::get("/rpc/stock_of?ids=%7B1,2%7D").header("If-None-Match", first.etag())).is(304);
}

#[test]
fn a_call_is_pinned_by_its_arguments_and_shared_through_redis() {
    let world = shop(World::with_redis());
    let levee = serving(&world, "");
    let paths = ["/rpc/cheapest?category=1", "/rpc/cheapest?category=2", "/rpc/stock_of?ids=%7B1,101%7D"];
    let dropped = |change| dropped(&world, &levee, &paths, change);
    assert_eq!(dropped("UPDATE products SET price = 1 WHERE id = 150"), paths[..1]);
    assert_eq!(dropped("UPDATE products SET stock = 1 WHERE id = 101"), paths[2..]);
    assert_eq!(dropped("UPDATE products SET name = 'new', stock = 2 WHERE id = 102"), [""; 0]);
    assert_eq!(Levee::start(levee.config.clone()).get(paths[1]).source(), Source::Redis);
}

#[test]
fn its_rows_can_be_filtered_sorted_counted_and_watched() {
    let world = shop(World::new());
    let levee = serving(
        &world,
        "[resources.cheapest]\nfilter = ['id']\nsort = ['id']\ncount = true\nlive = true\nmax_rows = 2",
    );
    let counted = Request::get("/rpc/cheapest?category=1&most=9&id=gt.103&order=id.desc")
        .header("Prefer", "count=exact");
    let reply = levee.send(counted).is(206);
    assert_eq!((&reply.json()[0]["id"], reply.header("content-range")), (&json!(109), Some("0-1/6")));
    assert!(reply.header("link").unwrap().starts_with("</rpc/cheapest?category=1&"));

    let mut streams = [
        levee.watch("/rpc/cheapest?category=1"),
        levee.watch(post("/rpc/cheapest", json!({ "category": 1 }))),
    ];
    streams.iter_mut().for_each(|stream| assert_eq!(stream.value()[0]["id"], 101));
    world.sql("UPDATE products SET price = 1 WHERE id = 150");
    streams.iter_mut().for_each(|stream| assert_eq!(stream.value()[0]["id"], 150));
}

#[test]
fn bad_arguments_are_refused_by_name_before_postgres_is_asked() {
    let world = shop(World::new());
    let levee = serving(&world, "");
    let too_many = json!({ "ids": Vec::from_iter(0..251) });
    for (request, words) in [
        (Request::get("/rpc/cheapest"), "category: this argument is missing"),
        (
            Request::get("/rpc/cheapest?categroy=1"),
            "categroy: the function has no such argument. It has category, most",
        ),
        (Request::get("/rpc/cheapest?category=x"), "takes a whole number"),
        (Request::get("/rpc/cheapest?category=1&category=2"), "category: it is given twice"),
        (Request::get("/rpc/brand?wanted=1&limit=1"), "limit: the function has no such argument"),
        (Request::get("/rpc/stock_of?ids=1"), "ids: it takes an array"),
        (Request::get("/rpc/brand_names?select=name"), "no columns to choose from"),
        (Request::get("/rpc/echo?word=%00"), "without NUL"),
        (Request::get("/rpc/echo?more=1"), "word: Postgres takes a variadic argument only"),
        (post("/rpc/brand", json!({ "wanted": 1, "other": 2 })), "other: the function has no such argument"),
        (post("/rpc/brand", json!({ "wanted": [1] })), "takes a whole number"),
        (post("/rpc/brand", json!([1])), "must be a JSON object"),
        (post("/rpc/brand?wanted=1", json!({})), "wanted: a POST gives its arguments in the body"),
        (
            post("/rpc/doubled", json!({ "price": 1, "words": [["a"]] })),
            "words: it takes an array of one level",
        ),
        (
            Request::new("POST", "/rpc/echo").json(r#"{"word": "\ud800"}"#),
            "word: its string is not valid Unicode",
        ),
        (post("/rpc/stock_of", too_many), "at most 250 values"),
    ] {
        let reply = levee.send(request).is(400);
        assert!(reply.json()["detail"].as_str().unwrap().contains(words), "{reply:?}");
    }
    levee.send(post("/rpc/echo", json!({ "word": "x".repeat(70_000) }))).problem(413);
    levee.send(Request::new("DELETE", "/rpc/brand")).problem(405);
    levee.get("/brand").problem(404);
    assert_eq!(world.calls("/* levee query */"), 0);
}

#[test]
fn an_error_in_the_function_is_a_400_that_quotes_only_what_it_raised() {
    let world = shop(World::new());
    let levee = serving(&world, "");
    let raised = levee.get("/rpc/checked?n=-1").is(400).json();
    assert_eq!(
        (&raised["code"], &raised["message"]),
        (&json!("function_failed"), &json!("n must not be negative"))
    );
    let failed = levee.get("/rpc/checked?n=1").is(400);
    assert!(failed.body.contains("22P02") && !failed.body.contains("never served"), "{failed:?}");
    assert_eq!(levee.get("/rpc/checked?n=2").json(), 2);
    assert!(levee.get("/rpc/searched?words=two+words").is(400).body.contains("42601"));
    for n in [100, 101] {
        assert_eq!(levee.get(format!("/rpc/checked?n={n}")).is(400).json()["message"], "n is too large");
    }
    for too_long in ["code=abcd", "code=a&more=%7Babcd%7D"] {
        assert!(levee.get(format!("/rpc/coded?{too_long}")).is(400).body.contains("22001"));
    }
}

#[test]
fn what_it_raises_is_kept_from_users_who_may_see_only_their_own_rows() {
    let world = World::new();
    world.sql(
        "CREATE FUNCTION profile(wanted int) RETURNS TABLE (id bigint) STABLE LANGUAGE plpgsql
         AS $$ BEGIN RAISE '% has no profile', (SELECT name FROM users u WHERE u.id = wanted); END $$",
    );
    let levee = Levee::start(guarded(
        &world,
        "[resources.profile]\nread = 'owner'\nowner = 'id'\nfunction = 'profile'",
    ));
    let reply = levee.send(Request::get("/rpc/profile?wanted=1").bearer(&user(7))).is(400);
    assert!(reply.body.contains("P0001") && !reply.body.contains("user 1"), "{reply:?}");
}

#[test]
fn a_tables_columns_that_look_secret_are_served_only_if_they_are_listed() {
    let world = shop(World::new());
    let levee = serving(&world, "");
    assert_eq!(
        levee.get("/rpc/person?wanted=1").json(),
        json!({ "id": 1, "name": "user 1", "email": "1@example.com" })
    );
    assert!(levee.run(&["check"]).succeeds().contains("password_hash looks secret"));
    let listed = Levee::start(levee.config.clone().with("resources.person.columns = ['password_hash']"));
    assert_eq!(listed.get("/rpc/person?wanted=1").json(), json!({ "password_hash": "never served" }));
}

#[test]
fn explain_calls_a_read_table_wide_if_its_optional_argument_is_left_out() {
    let world = shop(World::new());
    world.sql(
        "CREATE FUNCTION optional(wanted int DEFAULT NULL) RETURNS bigint STABLE LANGUAGE sql
         AS 'SELECT count(*) FROM products WHERE wanted IS NULL OR category = wanted'",
    );
    let levee = Levee::start(only(&world, "[resources.optional]\nread = 'public'\nfunction = 'optional'"));
    let [given, left_out] =
        ["?wanted=1", ""].map(|rest| levee.run(&["explain", &format!("/rpc/optional{rest}")]).succeeds());
    assert!(given.contains("is pinned") && given.contains("whose category is 1\n"), "{given}");
    assert!(left_out.contains("is table-wide") && left_out.contains("Giving that argument"), "{left_out}");
}

#[test]
fn a_function_can_neither_write_nor_leave_a_setting_behind() {
    let world = World::new();
    world.sql(
        "CREATE FUNCTION really_write() RETURNS int LANGUAGE sql AS 'UPDATE products SET stock = 0 RETURNING 1';
         CREATE FUNCTION write() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN really_write(); END';
         CREATE FUNCTION swap(new text) RETURNS text STABLE LANGUAGE sql
             AS $$ SELECT concat(current_setting('app.left', true), left(set_config('app.left', new, false), 0)) $$",
    );
    let resource = |name| format!("[resources.{name}]\nread = 'public'\nfunction = '{name}'\n");
    let levee = Levee::start(
        only(&world, &["write", "swap"].map(resource).concat()).with("database.query_pool_size = 1"),
    );
    assert!(levee.get("/rpc/write").is(400).body.contains("may only read"));
    assert_eq!(world.number("SELECT min(stock) FROM products"), 100);
    assert_eq!([levee.get("/rpc/swap?new=a").json(), levee.get("/rpc/swap?new=b").json()], ["", ""]);
}

#[test]
fn a_private_function_needs_its_token_and_is_described_only_to_those_who_have_it() {
    let world = shop(World::new());
    let levee = serving(&world, "resources.brand.read = 'service'");
    levee.get("/rpc/brand?wanted=1").problem(401);
    levee.send(post("/rpc/brand", json!({ "wanted": 1 }))).problem(401);
    levee.send(post("/rpc/brand", json!({ "wanted": 1 })).authorised()).is(200);
    let paths = &levee.get("/openapi.json").json()["paths"];
    assert!(paths["/rpc/brand"].is_null());
    let cheapest = &paths["/rpc/cheapest"];
    assert!(
        cheapest["get"]["parameters"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["name"] == "category" && it["required"] == true)
    );
    assert_eq!(
        cheapest["post"]["requestBody"]["content"]["application/json"]["schema"]["required"],
        json!(["category"])
    );
}

#[test]
fn a_function_that_cannot_be_served_is_a_fault_that_says_what_to_do() {
    let world = World::new();
    world.sql(
        "CREATE FUNCTION unsteady() RETURNS int LANGUAGE sql AS 'SELECT 1';
         CREATE FUNCTION unnamed(int) RETURNS int STABLE LANGUAGE sql AS 'SELECT 1';
         CREATE FUNCTION any_type(p anyelement) RETURNS int STABLE LANGUAGE sql AS 'SELECT 1';
         CREATE FUNCTION shapeless() RETURNS SETOF record STABLE LANGUAGE sql AS 'SELECT 1, 2';
         CREATE FUNCTION both_ways(p int) RETURNS int STABLE LANGUAGE sql AS 'SELECT 1';
         CREATE FUNCTION both_ways(p text) RETURNS int STABLE LANGUAGE sql AS 'SELECT 2'",
    );
    let config = |settings: &str| only(&world, &format!("[resources.f]\nread = 'public'\n{settings}"));
    for (settings, words) in [
        ("function = 'unsteady'", "ALTER FUNCTION ... STABLE"),
        ("function = 'unnamed'", "a parameter without a name"),
        ("function = 'any_type'", "without a fixed type"),
        ("function = 'shapeless'", "RETURNS TABLE"),
        ("function = 'both_ways'", "function = \"public.both_ways(text)\""),
        ("function = 'absent'", "there is no function"),
        ("function = 'both_ways(text)'\nwhere = 'true'", "where is for tables and views"),
        ("function = 'both_ways(text)'\nsort = ['nope']", "has no column \"nope\""),
    ] {
        config(settings).run(&["check"]).fails_with(&[words]);
    }
    assert_eq!(Levee::start(config("function = 'both_ways(text)'")).get("/rpc/f?p=1").json(), 2);
}

#[test]
fn migrate_grants_the_rights_to_run_it_and_uninstall_takes_those_back() {
    let world = shop(World::new());
    world.sql(&format!("{FUNCTIONS}; CREATE ROLE guest LOGIN; REVOKE ALL ON FUNCTION brand FROM PUBLIC"));
    let owner = only(&world, "[resources.brand]\nread = 'public'\nfunction = 'brand'");
    let guest = owner.clone().set("database.url", world.postgres.url_for("guest", "postgres"));
    guest.run(&["check"]).fails_with(&["GRANT SELECT ON public.brands TO guest"]);
    world.sql(&guest.run(&["migrate", "--print"]).succeeds());
    let mut levee = Levee::start(guest);
    eventually("it is watched", || levee.strict("/rpc/brand?wanted=1").source() == Source::Local);
    levee.kill();
    owner.run(&["uninstall"]).succeeds();
    assert_eq!(world.sql("SELECT has_function_privilege('guest', 'brand(int)', 'EXECUTE')"), "f");
    assert_eq!(world.sql("SELECT has_table_privilege('guest', 'brands', 'SELECT')"), "f");
}

#[test]
fn row_security_on_a_table_that_it_reads_as_levees_role_is_a_fault() {
    let world = shop(World::new());
    world.sql(&format!(
        "{FUNCTIONS}; CREATE ROLE guest LOGIN; GRANT SELECT ON brands TO guest; ALTER TABLE brands ENABLE ROW LEVEL SECURITY"
    ));
    let owner = only(&world, "[resources.brand]\nread = 'public'\nfunction = 'brand'");
    owner.run(&["migrate", "--role", "guest"]).succeeds();
    let guest = owner.set("database.url", world.postgres.url_for("guest", "postgres"));
    guest.run(&["check"]).fails_with(&["Row security on public.brands applies to Levee's role"]);
    world.sql("ALTER FUNCTION brand SECURITY DEFINER; REVOKE SELECT ON brands FROM guest");
    assert_eq!(Levee::start(guest).get("/rpc/brand?wanted=1").name(), "acme");
}
