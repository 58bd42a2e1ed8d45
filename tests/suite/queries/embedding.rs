//! Rows that are embedded along foreign keys.

use super::*;

#[test]
fn an_embedded_row_that_changes_appears_moves_or_is_truncated_shows_in_its_parent() {
    let (world, levee) = open_shop("");
    let path = "/items?ids=1,3,99&select=reviews(id,users(name))&reviews.order=stars.desc&reviews.limit=1";
    let best = |id: u64, name: &str| json!({"reviews": [{"id": id, "users": {"name": name}}]});
    let (none, anonymous) = (json!({"reviews": []}), json!({"reviews": [{"id": 2, "users": null}]}));
    for (change, first, third) in [
        ("UPDATE users SET name = 'new' WHERE id = 3", best(3, "new"), none.clone()),
        ("UPDATE reviews SET stars = 5 WHERE id = 1", best(1, "user 1"), none.clone()),
        ("INSERT INTO reviews VALUES (9, 3, 9, 1)", best(1, "user 1"), best(9, "user 9")),
        ("UPDATE reviews SET item_id = 3 WHERE id = 1", best(3, "new"), best(1, "user 1")),
        ("DELETE FROM reviews WHERE id = 3", best(2, "user 2"), best(1, "user 1")),
        ("UPDATE reviews SET user_id = NULL WHERE id = 2", anonymous, best(1, "user 1")),
        ("TRUNCATE reviews", none.clone(), none),
    ] {
        assert_eq!(after(&world, &levee, path, change).json(), json!([first, third, null]), "{change}");
    }
}

#[test]
fn a_row_that_its_where_hides_is_not_embedded_and_a_filter_removes_no_parent() {
    let (world, levee) = open_shop("");
    let reply = after(
        &world,
        &levee,
        "/reviews/1?select=items(id)",
        "UPDATE items SET is_shown = false WHERE id = 1",
    );
    assert_eq!(reply.json(), json!({"items": null}));
    let reply = levee.get("/makers?select=id,cheap:items(id)&cheap.price=lt.35&limit=2");
    assert_eq!(reply.json(), json!([{"id": 1, "cheap": [{"id": 2}, {"id": 3}]}, {"id": 2, "cheap": []}]));
}

#[test]
fn a_row_with_a_select_is_a_404_until_it_appears() {
    let (world, levee) = open_shop("cache.bloom = false");
    let path = "/items/20?select=makers(name)";
    levee.get(path).problem(404);
    let reply = after(&world, &levee, path, "INSERT INTO items (id, maker_id) VALUES (20, 4)");
    assert_eq!(reply.json(), json!({"makers": {"name": "maker 4"}}));
}

#[test]
fn a_table_that_references_itself_embeds_children_by_its_name_and_the_parent_by_the_column() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int PRIMARY KEY, parent int REFERENCES things);
         INSERT INTO things VALUES (1, NULL), (2, 1), (3, 2), (4, NULL)",
    );
    let levee = Levee::start(crate::reads::schemas::things(&world, "columns = ['id']\nembed = ['things']"));
    let path = "/things/2?select=up:parent(id),down:things(id,things(id))";
    assert_eq!(levee.get(path).json(), json!({"up": {"id": 1}, "down": [{"id": 3, "things": []}]}));
    let reply = after(&world, &levee, path, "UPDATE things SET parent = 3 WHERE id = 4");
    assert_eq!(reply.json()["down"], json!([{"id": 3, "things": [{"id": 4}]}]));
}

#[test]
fn of_two_foreign_keys_to_one_table_a_hint_chooses_and_a_unique_one_embeds_one_row() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int PRIMARY KEY, buyer bigint REFERENCES users, seller int UNIQUE REFERENCES users);
         INSERT INTO things VALUES (1, 1, 2)",
    );
    let levee = world.levee(
        "resources.users.embed = ['things']\n[resources.things]\nread = 'public'\ncolumns = ['id']\nembed = ['users']",
    );
    assert_refused(&levee.get("/things/1?select=users(id)"), &["users!buyer", "users!seller"]);
    let reply = levee.get("/things/1?select=a:users!buyer(id),b:users!things_seller_fkey(id),seller(id)");
    assert_eq!(reply.json(), json!({"a": {"id": 1}, "b": {"id": 2}, "seller": {"id": 2}}));

    let path = "/users/1?select=bought:things!buyer(id),sold:things!seller(id)";
    assert_eq!(levee.get(path).json(), json!({"bought": [{"id": 1}], "sold": null}));
    let reply = after(&world, &levee, path, "UPDATE things SET buyer = 2, seller = 1");
    assert_eq!(reply.json(), json!({"bought": [], "sold": {"id": 1}}));
}

#[test]
fn a_foreign_key_that_is_dropped_stops_its_embedding_until_it_is_added_again() {
    let (world, levee) = open_shop("");
    let path = "/items/1?select=makers(name)";
    levee.await_cached(path);
    world.sql("ALTER TABLE items DROP CONSTRAINT items_maker_id_fkey");
    eventually("the embedding is refused", || levee.strict(path).status == 503);
    assert_eq!(levee.get(path).problem(503), "schema_mismatch");
    assert_eq!(ids(&levee.get(PAGE)), [1, 2, 3, 4]);

    world.sql(
        "UPDATE makers SET name = 'new'; ALTER TABLE items ADD FOREIGN KEY (maker_id) REFERENCES makers",
    );
    eventually("it is served again", || levee.get(path).status == 200);
    let reply = after(&world, &levee, path, "UPDATE makers SET name = name || 'er'");
    assert_eq!(reply.json(), json!({"makers": {"name": "newer"}}));
}

const FAMILIES: &str = "
    [resources.parents]
    read = 'public'
    columns = ['name']
    sort = ['name']
    embed = ['children']

    [resources.children]
    read = 'public'
    columns = ['id']
    embed = ['parents']
";

#[test]
fn composite_keys_are_listed_and_joined() {
    let world = World::new();
    world.sql(
        "CREATE TABLE parents (org text, n int, name text, PRIMARY KEY (org, n));
         CREATE TABLE children (id int PRIMARY KEY, n bigint, org text, FOREIGN KEY (n, org) REFERENCES parents (n, org));
         INSERT INTO parents VALUES ('a/b', 2, 'second'), ('a/b', 1, 'first'), ('c', 1, 'third')",
    );
    let levee = Levee::start(world.config().with(FAMILIES).with("resources.parents.key = ['org', 'n']"));
    let reply = after(&world, &levee, "/parents?limit=2", "UPDATE parents SET name = 'new' WHERE n = 2");
    assert_eq!(reply.json(), json!([{"name": "first"}, {"name": "new"}]));
    let path = "/parents?ids=a%2Fb/2,c/1&select=children(id)";
    let reply = after(&world, &levee, path, "INSERT INTO children VALUES (1, 2, 'a/b')");
    assert_eq!(reply.json(), json!([{"children": [{"id": 1}]}, {"children": []}]));
    assert_eq!(
        after(&world, &levee, path, "INSERT INTO children VALUES (2, 1, 'a/b')").source(),
        Source::Local
    );
}

#[test]
fn keys_that_are_blind_to_case_are_listed_and_joined() {
    let world = World::new();
    world.sql(
        "CREATE SCHEMA hidden; CREATE EXTENSION citext SCHEMA hidden;
         CREATE TABLE parents (id hidden.citext PRIMARY KEY, name text);
         CREATE TABLE children (id int PRIMARY KEY, parent hidden.citext REFERENCES parents);
         INSERT INTO parents VALUES ('Ann', 'first')",
    );
    let levee = world.levee(FAMILIES);
    let json_after = |path, change| after(&world, &levee, path, change).json();
    assert_eq!(
        json_after("/parents/ANN?select=children(id)", "INSERT INTO children VALUES (1, 'ann')"),
        json!({"children": [{"id": 1}]})
    );
    assert_eq!(
        json_after("/children/1?select=parents(name)", "UPDATE parents SET name = 'new'"),
        json!({"parents": {"name": "new"}})
    );
    assert_eq!(json_after("/parents", "UPDATE parents SET name = 'newer'"), json!([{"name": "newer"}]));
    assert_eq!(
        json_after("/parents/BOB?select=name", "INSERT INTO parents VALUES ('Bob', 'second')"),
        json!({"name": "second"})
    );
}

#[test]
fn a_foreign_key_between_two_types_joins_only_the_rows_that_reference_each_other() {
    let world = World::new();
    world.sql(
        "CREATE EXTENSION citext; CREATE TABLE parents (id text PRIMARY KEY, name text);
         CREATE TABLE children (id int PRIMARY KEY, parent citext REFERENCES parents);
         INSERT INTO parents VALUES ('ann', 'small'), ('ANN', 'capital'); INSERT INTO children VALUES (1, 'ANN')",
    );
    let levee = world.levee(FAMILIES);
    assert_eq!(levee.get("/children/1?select=parents(name)").json(), json!({"parents": {"name": "capital"}}));
    let reply = levee.get("/parents?ids=ann,ANN&select=children(id)");
    assert_eq!(reply.json(), json!([{"children": []}, {"children": [{"id": 1}]}]));
}

#[test]
fn a_document_is_as_private_and_as_strict_as_anything_that_it_embeds() {
    let (world, levee) = open_shop(
        "resources.items.cache_control = 'max-age=60'\nresources.reviews.read = 'service'
         resources.makers.consistency = 'strict'\nfeed.interval = '4s'",
    );
    let private = "/items/1?select=reviews(stars)";
    let reply = levee.send(Request::get(private).authorised()).is(200);
    assert_eq!(reply.header("cache-control"), Some("private, no-cache"));
    for path in [private, "/items/1?select=reviews(nothing)", "/makers?select=items(reviews(id))"] {
        levee.get(path).problem(401);
    }
    assert!(!levee.get("/items/1?select=nothing(id)").is(400).body.contains("reviews"));

    for name in ["new", "newer", "newest"] {
        world.sql(&format!("UPDATE makers SET name = '{name}'"));
        assert_eq!(levee.get("/items/1?select=makers(name)").json()["makers"]["name"], name);
    }
}
