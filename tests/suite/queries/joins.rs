//! Embeddings that decide their parent's rows or their order, and embeddings across a join table.

use super::*;

const SHELVES: &str = "
    CREATE TABLE shelves (id int PRIMARY KEY, item bigint REFERENCES items ON DELETE CASCADE, category int);
    INSERT INTO shelves VALUES (1, 1, 7), (2, 2, 7), (3, 3, 8);
    CREATE TABLE tags (id int PRIMARY KEY, name text);
    CREATE TABLE tagged (item bigint REFERENCES items, tag int REFERENCES tags, PRIMARY KEY (item, tag));
    INSERT INTO tags VALUES (1, 'new'), (2, 'sale'), (3, 'eco');
    INSERT INTO tagged VALUES (1, 1), (1, 2), (2, 2)";

const RESOURCES: &str = "
    resources.items.embed = ['makers', 'reviews', 'shelves', 'tagged']
    [resources.shelves]
    read = 'public'
    columns = ['id', 'category']
    filter = ['category']
    [resources.tagged]
    read = 'public'
    key = ['item', 'tag']
    columns = '*'
    embed = ['tags']
    embed_only = true
    [resources.tags]
    read = 'public'
    columns = '*'
    filter = ['name']
    sort = ['name']";

fn with_shelves(more: &str) -> (World, Levee) {
    let world = with_shop(World::new());
    world.sql(SHELVES);
    let levee = Levee::start(shop(&world, RESOURCES).with(more));
    (world, levee)
}

#[test]
fn an_inner_embedding_outlasts_changes_in_another_category_and_shows_those_in_its_own() {
    let (world, levee) = with_shelves("");
    let path = "/items?select=id,shelves!inner()&shelves.category=eq.7&order=price&limit=1";
    for change in [
        "INSERT INTO shelves VALUES (4, 4, 8)",
        "UPDATE shelves SET item = 5 WHERE id = 3",
        "UPDATE items SET price = 1 WHERE id = 5",
        "INSERT INTO items (id, price) VALUES (20, 0)",
    ] {
        assert_eq!(after(&world, &levee, path, change).source(), Source::Local, "{change}");
    }
    for (change, first) in [
        ("UPDATE items SET price = 2 WHERE id = 2", 2),
        ("UPDATE shelves SET category = 7 WHERE id = 3", 5),
        ("UPDATE shelves SET item = 20 WHERE id = 1", 20),
        ("UPDATE items SET is_shown = false WHERE id = 20", 5),
        ("DELETE FROM shelves WHERE id = 3", 2),
    ] {
        assert_eq!(after(&world, &levee, path, change).json(), json!([{ "id": first }]), "{change}");
    }
    let explained = levee.run(&["explain", path]).succeeds();
    assert!(explained.contains("a row of items that joins a pinned row of shelves"), "{explained}");
}

#[test]
fn a_list_that_an_embedded_column_sorts_follows_rows_that_it_does_not_show() {
    let (world, levee) = with_shelves("");
    let path = "/items?category=in.(1,2)&select=id,makers(name)&order=makers(name).desc&limit=1";
    let elsewhere = "UPDATE makers SET name = 'z' WHERE id = 3";
    assert_eq!(after(&world, &levee, path, elsewhere).source(), Source::Local);
    assert_eq!(ids(&after(&world, &levee, path, "UPDATE makers SET name = 'y' WHERE id = 1")), [1]);
    assert_eq!(ids(&after(&world, &levee, path, "UPDATE items SET maker_id = 3 WHERE id = 7")), [7]);
    assert_refused(&levee.get("/items?select=reviews(stars)&order=reviews(stars)"), &["only one row"]);
    assert_refused(&levee.get("/items?select=makers(id)&order=makers(id)"), &["cannot be sorted", "name"]);
}

#[test]
fn a_join_table_is_passed_through() {
    let (world, levee) = with_shelves("");
    let path = "/items/1?select=tags(name)&tags.order=name&tags.limit=2";
    let names = |names: [&str; 2]| json!({ "tags": names.map(|name| json!({ "name": name })) });
    assert_eq!(levee.get(path).json(), names(["new", "sale"]));
    assert_eq!(after(&world, &levee, path, "INSERT INTO tagged VALUES (2, 3)").source(), Source::Local);
    assert_eq!(after(&world, &levee, path, "INSERT INTO tagged VALUES (1, 3)").json(), names(["eco", "new"]));
    let renamed = after(&world, &levee, path, "UPDATE tags SET name = 'cheap' WHERE id = 2");
    assert_eq!(renamed.json(), names(["cheap", "eco"]));

    let path = "/items?select=id,tags!tagged!inner()&tags.name=eq.new";
    assert_eq!(ids(&after(&world, &levee, path, "INSERT INTO tagged VALUES (9, 1)")), [1, 9]);
}

#[test]
fn a_private_table_decides_nothing_for_a_reader_without_a_token() {
    let (_world, levee) =
        with_shelves("resources.tagged.read = 'service'\nresources.shelves.read = 'service'");
    for path in [
        "/items?select=tags(name)",
        "/items?select=id,shelves!inner()",
        "/items?select=id,shelves()&shelves=is.null",
    ] {
        levee.get(path).problem(401);
        levee.send(Request::get(path).authorised()).is(200);
    }
}

#[test]
fn embeddings_that_would_make_the_statement_explode_are_refused() {
    let (_world, levee) = with_shelves("");
    let tests = |name: &str, column: &str| {
        let groups = (1..=5).map(|nth| format!("and({name}.not.is.null,{column}.eq.{nth})"));
        Vec::from_iter(groups).join(",")
    };
    let path = format!(
        "/items?select=reviews(items(reviews()))&or=({})&reviews.or=({})&reviews.items.or=({})",
        tests("reviews", "id"),
        tests("items", "stars"),
        tests("reviews", "id")
    );
    assert_refused(&levee.get(path), &["128 subqueries"]);
    assert_refused(&levee.get("/items?select=reviews!inner(id)&reviews.offset=1"), &["no offset"]);
}
