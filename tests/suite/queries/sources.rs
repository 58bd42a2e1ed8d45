//! Lists over what is not a plain table with a trigger.

use super::*;
use crate::reads::schemas::things;

#[test]
fn a_list_over_a_view_follows_each_table_that_it_reads() {
    let world = with_shop(World::new());
    world.sql(
        "CREATE VIEW things AS SELECT id, price, (SELECT count(*) FROM reviews WHERE item_id = items.id) AS reviews
         FROM items",
    );
    let levee = Levee::start(things(
        &world,
        "columns = ['id', 'price', 'reviews']\nfilter = ['reviews']\nsort = ['price']
         depends_on = [{ table = 'items', column = 'id' }, { table = 'reviews', column = 'item_id' }]",
    ));
    let after = |change| after(&world, &levee, "/things?reviews=in.(1,3)&order=price", change);
    assert_eq!(ids(&after("INSERT INTO reviews VALUES (9, 7)")), [1, 2, 7]);
    assert_eq!(ids(&after("UPDATE items SET price = 1 WHERE id = 7")), [7, 1, 2]);
    assert_eq!(after("UPDATE items SET stock = 0; UPDATE reviews SET stars = 0").source(), Source::Local);
}

#[test]
fn a_list_over_partitions_follows_rows_that_move_and_partitions_that_come_and_go() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int PRIMARY KEY, kind int, user_id bigint REFERENCES users) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF things FOR VALUES FROM (0) TO (10);
         CREATE TABLE middle PARTITION OF things FOR VALUES FROM (10) TO (20);
         CREATE TABLE high (LIKE things); INSERT INTO high VALUES (25, 1, 1)",
    );
    let levee = world.levee(
        "resources.users.embed = ['things']\n[resources.things]\nread = 'public'\ncolumns = ['id', 'kind']\nfilter = ['kind']",
    );
    let (list, document) = ("/things?kind=eq.1", "/users/1?select=things(id,kind)");
    let changes: [(&str, &[u64]); 5] = [
        ("INSERT INTO low VALUES (1, 1, 1), (2, 1, 1)", &[1, 2]),
        ("UPDATE things SET id = 11 WHERE id = 1", &[2, 11]),
        ("ALTER TABLE things ATTACH PARTITION high FOR VALUES FROM (20) TO (30)", &[2, 11, 25]),
        ("ALTER TABLE things DETACH PARTITION middle", &[2, 25]),
        ("TRUNCATE low", &[25]),
    ];
    for (change, expected) in changes {
        eventually("the document is cached", || levee.strict(document).source() == Source::Local);
        let reply = after(&world, &levee, list, change);
        assert_eq!(ids(&reply), expected, "{change}");
        assert_eq!(levee.strict(document).json()["things"], reply.json(), "{change}");
    }
}

#[test]
fn without_capture_a_query_lasts_for_the_ttl_or_until_a_write_through_levee() {
    let (world, levee) = open_shop("resources.reviews.capture = false\nresources.reviews.ttl = '1h'");
    let (list, document) = ("/reviews?stars=eq.5", "/items/1?select=reviews(id)&reviews.stars=eq.5");
    let assert_shown = |read: &dyn Fn(&str) -> Reply, expected: &[u64]| {
        assert_eq!(ids(&read(list)), expected);
        assert_eq!(read(document).json()["reviews"].as_array().unwrap().len(), expected.len());
    };
    let (get, strict) = (|path: &str| levee.get(path), |path: &str| levee.strict(path));
    assert_shown(&get, &[]);
    world.sql("UPDATE reviews SET stars = 5 WHERE id = 1");
    catch_up(&levee);
    assert_shown(&get, &[]);
    assert_shown(&strict, &[1]);
    levee.write("PATCH", "/reviews/2", json!({"stars": 5})).is(200);
    assert_shown(&get, &[1, 2]);

    levee.reload(&shop(&world, "resources.reviews.capture = false\nresources.reviews.ttl = '200ms'"));
    assert_shown(&get, &[1, 2]);
    world.sql("UPDATE reviews SET stars = 5 WHERE id = 3; SELECT pg_sleep(0.2)");
    assert_shown(&get, &[1, 2, 3]);
}

#[test]
fn a_row_whose_key_is_null_or_below_min_id_is_in_no_list() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int UNIQUE, n int); INSERT INTO things VALUES (NULL, 1), (0, 2), (5, 3)",
    );
    let levee = Levee::start(things(&world, "columns = ['id', 'n']\nsort = ['n']\nmin_id = 1"));
    assert_eq!(ids(&levee.get("/things?order=n")), [5]);
    assert_eq!(
        ids(&after(&world, &levee, "/things?order=n", "UPDATE things SET id = 7 WHERE n = 1")),
        [7, 5]
    );
}
