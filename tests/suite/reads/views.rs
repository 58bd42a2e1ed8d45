//! A view with `depends_on` is one cached document that is as fresh as a row.

use crate::harness::*;
use crate::reads::schemas::things;

const PAGE: &str = "
    CREATE TABLE brands (id int PRIMARY KEY, name text); INSERT INTO brands VALUES (1, 'acme');
    ALTER TABLE products ADD brand int DEFAULT 1 REFERENCES brands;
    CREATE TABLE reviews (id serial PRIMARY KEY, product int REFERENCES products, stars int, at timestamptz);
    INSERT INTO reviews (product, stars) VALUES (1, 5);
    CREATE VIEW things AS
    SELECT p.id, p.name, b.name AS brand, coalesce(r.stars, '[]') AS stars,
        (SELECT to_char(max(at), 'YYYY') FROM reviews WHERE product = p.id) AS reviewed
    FROM products p JOIN brands b ON b.id = p.brand
    LEFT JOIN (SELECT product, json_agg(stars) AS stars FROM reviews GROUP BY product) r ON r.product = p.id";

const SETTINGS: &str = "columns = ['id', 'name', 'brand', 'stars']
    depends_on = [{ table = 'products', column = 'id' }, { table = 'reviews', column = 'product' }, { table = 'brands' }]";

#[test]
fn a_change_to_any_of_its_tables_shows_and_spares_other_keys() {
    let world = World::with_redis();
    world.sql(PAGE);
    let levee = Levee::start(things(&world, SETTINGS));
    assert_eq!(
        levee.get(batch("things", 1..=3)).json()[0],
        json!({ "id": 1, "name": "product 1", "brand": "acme", "stars": [5] })
    );

    world.sql("UPDATE reviews SET product = 2");
    levee.shows("/things/1", |reply| reply.json()["stars"] == json!([]));
    levee.shows("/things/2", |reply| reply.json()["stars"] == json!([5]));
    assert_eq!(levee.get("/things/3").source(), Source::Local);
    world.sql("UPDATE brands SET name = 'apex'");
    levee.shows("/things/3", |reply| reply.json()["brand"] == "apex");
    world.sql("TRUNCATE reviews");
    levee.shows("/things/2", |reply| reply.json()["stars"] == json!([]));
}

#[test]
fn init_finds_its_tables_and_only_the_columns_that_hold_the_key() {
    let world = World::new();
    world.sql(PAGE);
    world.sql("CREATE VIEW ranks AS SELECT id, rank() OVER (ORDER BY price) FROM products");
    let init = |view| run(&["init", view], &[("DATABASE_URL", &world.postgres.url())]).succeeds();
    let printed = init("things");
    for line in [
        r#""public.products", column = "id" }"#,
        r#""public.reviews", column = "product" }"#,
        r#""public.brands" }"#,
    ] {
        assert!(printed.contains(line), "{printed}");
    }
    assert!(init("ranks").contains(r#"{ table = "public.products" }"#));
}

#[test]
fn a_view_that_can_change_unseen_is_refused_at_start_and_when_replaced() {
    let world = World::new();
    world.sql(
        "CREATE FUNCTION peek(bigint) RETURNS text STABLE LANGUAGE sql AS 'SELECT name FROM users WHERE id = $1';
         CREATE FUNCTION gathered(text, bigint) RETURNS text STABLE LANGUAGE sql AS 'SELECT peek($2)';
         CREATE AGGREGATE gather(bigint) (sfunc = gathered, stype = text);
         CREATE VIEW inner_view AS SELECT id, name FROM products; CREATE VIEW things AS TABLE inner_view",
    );
    let config = things(&world, "columns = ['name']\ndepends_on = [{ table = 'products', column = 'id' }]");
    let levee = Levee::start(config.clone());
    let replace = |name: &str| {
        world.sql(&format!("CREATE OR REPLACE VIEW inner_view AS SELECT id, {name} AS name FROM products p"))
    };
    for (name, named) in [
        ("(SELECT name FROM users WHERE id = p.id)", "public.users"),
        ("now()::text", "now()"),
        ("current_date::text", "current_date"),
        ("random()::text", "random()"),
        ("current_setting('port')", "current_setting()"),
        ("peek(id)", "peek()"),
        ("(SELECT gather(p.id + n) FROM generate_series(0, 1) n)", "gathered()"),
        ("'now'::text::date::text", "cast to a time"),
    ] {
        eventually("it is cached", || {
            levee.get("/things/1").header("cache-status") == Some("levee; hit; detail=local")
        });
        replace(name);
        eventually("it is refused", || {
            levee.problem_with("things").is_some_and(|cause| cause.contains(named))
        });
        levee.get("/things/1").problem(503);
        assert!(Levee::spawn(config.clone(), &[]).fails().contains(named));
        replace("concat(upper(name))");
        levee.shows("/things/1", |reply| reply.name() == "PRODUCT 1");
    }
}

#[test]
fn a_depends_on_column_of_another_type_is_refused() {
    let world = World::new();
    world.sql("CREATE VIEW things AS TABLE products");
    let config = things(&world, "columns = ['id']\ndepends_on = [{ table = 'products', column = 'price' }]");
    config.run(&["check"]).fails_with(&["products.price", "numeric"]);
}
