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
fn init_writes_no_depends_on_and_warns_of_a_view_that_is_unwatched() {
    let world = World::new();
    world.sql(PAGE);
    world.sql("CREATE VIEW dice AS SELECT id, random() FROM products");
    let init = |view| run(&["init", view], &[("DATABASE_URL", &world.postgres.url())]).succeeds();
    let printed = init("things");
    assert!(!printed.contains("depends_on") && !printed.contains("max_lag"), "{printed}");
    assert!(
        init("dice")
            .contains("# It is cached for feed.max_lag only, as no row decides the value of `random()`")
    );
}

#[test]
fn a_table_that_depends_on_leaves_out_is_followed_too() {
    let world = World::new();
    world.sql(
        "CREATE FUNCTION peek(bigint) RETURNS text STABLE LANGUAGE sql AS 'SELECT name FROM users WHERE id = $1';
         CREATE FUNCTION gathered(text, bigint) RETURNS text STABLE LANGUAGE sql AS 'SELECT peek($2)';
         CREATE FUNCTION hidden() RETURNS text STABLE LANGUAGE plpgsql
             AS 'DECLARE v text; BEGIN EXECUTE ''SELECT name FROM users WHERE id = 1'' INTO v; RETURN v; END';
         CREATE AGGREGATE gather(bigint) (sfunc = gathered, stype = text);
         CREATE VIEW inner_view AS SELECT id, name FROM products; CREATE VIEW things AS TABLE inner_view",
    );
    let config = things(&world, "columns = ['name']\ndepends_on = [{ table = 'products', column = 'id' }]");
    let levee = Levee::start(config);
    let names = [
        "(SELECT name FROM users WHERE id = p.id)",
        "peek(id)",
        "(SELECT gather(p.id + n) FROM abs(0) n)",
        "hidden()",
    ];
    for (round, name) in names.into_iter().enumerate() {
        world.sql(&format!("CREATE OR REPLACE VIEW inner_view AS SELECT id, {name} AS name FROM products p"));
        levee.strict("/things/1").is(200);
        levee.await_cached("/things/1");
        world.sql(&format!("UPDATE users SET name = '{round}' WHERE id = 1"));
        assert_eq!(levee.strict("/things/1").name(), round.to_string(), "{name}");
    }
}

#[test]
fn a_depends_on_column_of_another_type_is_refused() {
    let world = World::new();
    world.sql("CREATE VIEW things AS TABLE products");
    let config = things(&world, "columns = ['id']\ndepends_on = [{ table = 'products', column = 'price' }]");
    config.run(&["check"]).fails_with(&["products.price", "numeric"]);
}
