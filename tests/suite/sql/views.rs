//! A view needs no `depends_on`, and its rows and lists are pinned through its joins.

use super::*;

const THINGS: &str = "[resources.things]
    read = 'public'
    columns = ['id', 'name', 'category', 'price', 'brand', 'stars']
    filter = ['category', 'brand']
    sort = ['price', 'stars']";

const ROWS: [&str; 3] = ["/things/1", "/things/2", "/things/3"];

#[test]
fn a_change_drops_only_the_rows_that_show_it() {
    let world = shop(World::new());
    let levee = Levee::start(only(&world, THINGS));
    let dropped = |change| dropped(&world, &levee, &ROWS, change);
    assert_eq!(dropped("UPDATE brands SET name = 'new' WHERE id = 1"), ["/things/2"]);
    assert_eq!(dropped("UPDATE brands SET name = 'unused' WHERE id = 3"), [""; 0]);
    assert_eq!(dropped("UPDATE reviews SET product = 3 WHERE product = 2"), ["/things/2", "/things/3"]);
    assert_eq!(dropped("UPDATE products SET stock = 1"), [""; 0]);
    assert_eq!(dropped("UPDATE products SET brand = 3 WHERE id = 1"), ["/things/1"]);
    assert_eq!(dropped("UPDATE brands SET name = 'used' WHERE id = 3"), ["/things/1"]);
    assert_eq!(levee.get("/things/1").json()["brand"], "used");
}

#[test]
fn a_pinned_list_outlasts_changes_to_rows_that_it_does_not_show() {
    let world = shop(World::new());
    let levee = Levee::start(only(&world, THINGS));
    let [cheap, liked] =
        ["/things?category=eq.0&order=price&limit=1", "/things?category=eq.0&order=stars&limit=1"];
    let dropped = |change| dropped(&world, &levee, &[cheap, liked], change);
    assert_eq!(dropped("UPDATE products SET price = 1, name = 'x' WHERE category = 1"), [""; 0]);
    assert_eq!(dropped("UPDATE products SET name = 'x' WHERE id = 50"), [""; 0]);
    assert_eq!(dropped("INSERT INTO reviews (product, stars) VALUES (500, 1)"), [""; 0]);
    assert_eq!(dropped("INSERT INTO reviews (product, stars) VALUES (50, 1)"), [liked]);
    assert_eq!(dropped("UPDATE products SET price = 2 WHERE id = 51"), [cheap]);
    assert_eq!(dropped("UPDATE brands SET name = 'new' WHERE id = 1"), [liked]);
    assert_eq!(dropped("UPDATE products SET category = 0 WHERE id = 101"), [cheap, liked]);
    assert_eq!(levee.get(cheap).json()[0]["id"], 101);
}

#[test]
fn a_batch_of_rows_needs_one_lookup_and_another_gateway_gets_their_tags_from_redis() {
    let world = shop(World::with_redis());
    let fleet = [(); 2].map(|()| Levee::start(only(&world, THINGS)));
    fleet[0].get(batch("things", 1..=200)).is(200);
    assert_eq!((world.loads(), world.calls("/* levee lookup */")), (1, 1));
    eventually("the second has it from Redis", || fleet[1].get("/things/2").source() != Source::Postgres);
    world.sql("UPDATE brands SET name = 'new' WHERE id = 1");
    assert_eq!(fleet[1].strict("/things/2").json()["brand"], "new");
}

#[test]
fn a_row_that_moves_between_its_load_and_its_lookup_is_not_kept() {
    let world = shop(World::new());
    // The load waits for a lock after it has taken its snapshot.
    world.sql(
        "CREATE FUNCTION wait_for(bigint) RETURNS void IMMUTABLE LANGUAGE internal AS 'pg_advisory_xact_lock_int8';
         CREATE VIEW slow AS SELECT id, brand || wait_for(id)::text AS brand FROM things",
    );
    let levee = Levee::start(only(&world, "[resources.slow]\nread = 'public'\ncolumns = ['brand']"));
    let mut session = world.session();
    session.run("SELECT pg_advisory_lock(2)");
    let mut client = levee.begin("/slow/2");
    world.await_lock_wait("levee-read");
    session.run("UPDATE products SET brand = 3 WHERE id = 2; SELECT pg_advisory_unlock(2)");
    assert_eq!(client.reply().json()["brand"], "acme");
    assert_eq!(levee.strict("/slow/2").json()["brand"], "zeta");
}

#[test]
fn tables_and_views_without_a_key_have_lists_and_nothing_else() {
    let world = shop(World::new());
    world
        .sql("CREATE VIEW totals AS SELECT category, brand, sum(stock) AS stock FROM products GROUP BY 1, 2");
    let levee = Levee::start(only(
        &world,
        "[resources.totals]\nread = 'public'\nkey = false\ncolumns = ['category', 'brand', 'stock']
         filter = ['category']\nsort = ['brand']
         [resources.reviews]\nread = 'public'\nkey = false\ncolumns = ['product', 'stars']",
    ));
    let paths = ["/totals?category=eq.1&order=brand.desc", "/totals?category=eq.2", "/reviews"];
    assert_eq!(dropped(&world, &levee, &paths, "UPDATE products SET stock = 0 WHERE id = 101"), paths[..1]);
    assert_eq!(levee.get(paths[0]).json()[0], json!({ "category": 1, "brand": 2, "stock": 4900 }));
    assert_eq!(dropped(&world, &levee, &paths, "DELETE FROM reviews WHERE product = 2"), paths[2..]);
    levee.get("/totals/1").problem(404);
    assert!(levee.get("/totals?ids=1").is(400).body.contains("ids: totals has no such parameter"));
    assert!(levee.get("/openapi.json").json()["paths"]["/totals"]["get"].is_object());
    let written = "resources.reviews.methods = ['GET', 'DELETE']";
    levee.config.clone().with(written).run(&["check"]).fails_with(&["methods needs a key"]);
}

#[test]
fn a_replaced_view_or_function_and_a_captured_name_take_effect() {
    let world = shop(World::new());
    world.sql(
        "CREATE SCHEMA early;
         CREATE FUNCTION label(p int) RETURNS text STABLE LANGUAGE plpgsql SET search_path = early, public
             AS 'BEGIN RETURN (SELECT name FROM brands WHERE id = p); END';
         CREATE VIEW labels AS SELECT id, label(brand) AS name FROM products",
    );
    let levee = Levee::start(only(&world, "[resources.labels]\nread = 'public'\ncolumns = ['name']"));
    for (change, name) in [
        ("CREATE TABLE early.brands AS SELECT 1 AS id, 'captured' AS name", "captured"),
        ("UPDATE early.brands SET name = 'changed'", "changed"),
        (
            "CREATE OR REPLACE FUNCTION label(p int) RETURNS text STABLE LANGUAGE sql AS 'SELECT name FROM users WHERE id = p'",
            "user 1",
        ),
        ("UPDATE users SET name = 'renamed' WHERE id = 1", "renamed"),
        ("CREATE OR REPLACE VIEW labels AS SELECT id, name FROM products", "product 2"),
    ] {
        eventually("it is watched", || levee.strict("/labels/2").source() == Source::Local);
        world.sql(change);
        assert_eq!(levee.strict("/labels/2").name(), name);
    }
}

#[test]
fn a_join_that_levees_role_may_not_follow_is_table_wide_and_check_says_so() {
    let world = shop(World::new());
    let owner = only(&world, THINGS);
    world.sql("CREATE ROLE guest LOGIN; GRANT SELECT ON things TO guest");
    owner.run(&["migrate", "--role", "guest"]).succeeds();
    let config = owner.clone().set("database.url", world.postgres.url_for("guest", "postgres"));
    let printed = config.run(&["check"]).succeeds();
    assert!(
        printed.contains("a row is table-wide")
            && printed.contains("may not read all rows of public.products")
    );
    let levee = Levee::start(config);
    assert_eq!(dropped(&world, &levee, &ROWS, "UPDATE brands SET name = 'new' WHERE id = 3"), ROWS);
}

#[test]
fn explain_names_the_level_and_quotes_the_sql_that_makes_a_read_table_wide() {
    let world = shop(World::new());
    world.sql("CREATE VIEW ranks AS SELECT id, rank() OVER (ORDER BY price) FROM products");
    let levee = Levee::start(only(
        &world,
        &format!("{THINGS}\n[resources.ranks]\nread = 'public'\ncolumns = ['rank']"),
    ));
    let pinned = levee.run(&["explain", "/things/7"]).succeeds();
    let brand = "a change of id, name in a row of public.brands whose id is the brand of a row of public.products whose id is 7";
    assert!(pinned.contains("This read is pinned") && pinned.contains(brand), "{pinned}");
    let wide = levee.run(&["explain", "/ranks/7"]).succeeds();
    for words in
        ["This read is table-wide", "window function around `FROM public.products`", "would narrow it"]
    {
        assert!(wide.contains(words), "{wide}");
    }
}

#[test]
fn depends_on_is_believed_only_for_what_the_sql_does_not_prove() {
    let world = shop(World::new());
    world.sql(
        "CREATE FUNCTION hidden(p bigint) RETURNS text STABLE LANGUAGE plpgsql AS $$ DECLARE v text;
             BEGIN EXECUTE 'SELECT name FROM users WHERE id = $1' INTO v USING p; RETURN v; END $$;
         CREATE VIEW named AS SELECT id, brand, hidden(id) AS name FROM things",
    );
    let config = only(
        &world,
        "[resources.named]\nread = 'public'\ncolumns = ['brand', 'name']
         depends_on = [{ table = 'users', column = 'id' }]
         [resources.things]\nread = 'public'\ncolumns = ['brand']
         depends_on = [{ table = 'products', column = 'id' }, { table = 'brands', column = 'id' }]",
    );
    let printed = config.run(&["check"]).succeeds();
    let trusted: Vec<_> = printed.lines().filter(|line| line.contains("taken on trust")).collect();
    assert!(
        matches!(trusted[..], [only] if only.contains("resources.named") && only.contains("users")),
        "{printed}"
    );
    let (levee, paths) = (Levee::start(config), ["/named/1", "/named/2", "/things/1", "/things/2"]);
    assert_eq!(dropped(&world, &levee, &paths, "UPDATE users SET name = 'new' WHERE id = 1"), ["/named/1"]);
    // The entry for brands is a mistake, as their id is not the key.
    assert_eq!(
        dropped(&world, &levee, &paths, "UPDATE brands SET name = 'new' WHERE id = 1"),
        ["/named/2", "/things/2"]
    );
}

#[test]
fn sql_past_the_limits_of_the_analysis_is_served_unwatched() {
    let (world, mut schema) = (World::new(), String::new());
    // Each function calls the last one twice, so the last has 2^30 mentions.
    schema += "CREATE FUNCTION double_0(p int) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN p; END';";
    for level in 1..=30 {
        let call = format!("double_{}(p)", level - 1);
        schema += &format!(
            "CREATE FUNCTION double_{level}(p int) RETURNS int STABLE LANGUAGE plpgsql
             AS 'BEGIN IF p < 0 THEN RETURN {call}; END IF; RETURN {call}; END';"
        );
    }
    let (sum, nested) = (vec!["p"; 2000].join(" + "), format!("{}p{}", "(".repeat(900), ")".repeat(900)));
    schema += &format!("CREATE FUNCTION long(p int) RETURNS int STABLE LANGUAGE sql AS 'SELECT {sum}';");
    schema += &format!("CREATE FUNCTION deep(p int) RETURNS int STABLE LANGUAGE sql AS 'SELECT {nested}';");
    world.sql(&schema);
    let resource = |name| format!("[resources.{name}]\nread = 'public'\nfunction = '{name}'\n");
    let levee = Levee::start(only(&world, &["double_30", "long", "deep"].map(resource).concat()));
    for (name, answer) in [("double_30", 1), ("long", 2000), ("deep", 1)] {
        assert_eq!(levee.get(format!("/rpc/{name}?p=1")).json(), answer);
    }
    assert!(levee.run(&["explain", "/rpc/double_30?p=1"]).succeeds().contains("limit of size or depth"));
}
