//! The questions that carry a pin across a join cost no more than the read that they belong to.

use super::*;

#[test]
fn a_page_reads_a_table_without_an_index_once_for_all_its_rows() {
    let world = shop(World::new());
    world.sql(
        "CREATE TABLE offers AS SELECT id AS product, brand FROM products; ANALYZE;
         CREATE VIEW offered AS
         SELECT p.id, p.category, b.name FROM products p JOIN offers o ON o.product = p.id JOIN brands b ON b.id = o.brand",
    );
    let levee = Levee::start(only(
        &world,
        "[resources.offered]\nread = 'public'\ncolumns = ['name']\nsort = ['name']",
    ));
    levee.get("/offered?limit=250").is(200);
    let blocks = "SELECT sum(shared_blks_hit + shared_blks_read) FROM stats.pg_stat_statements WHERE query ~ 'levee [l]ookup'";
    assert!((1..250).contains(&world.number(blocks)), "{}", world.number(blocks));
    let dropped = |change| dropped(&world, &levee, &["/offered?limit=250"], change);
    assert!(dropped("UPDATE brands SET name = 'unused' WHERE id = 3").is_empty());
    assert!(!dropped("UPDATE brands SET name = 'used' WHERE id = 2").is_empty());
}
