//! `levee check` names the indexes that lists lack.

use crate::harness::*;
use crate::users::access::guarded;

/// What follows "no index serves" in each note, after the name of its resource.
fn notes(config: &Config) -> Vec<String> {
    let output = config.run(&["check"]).succeeds();
    assert!(!output.contains("could not be read"), "{output}");
    let notes = output
        .lines()
        .filter_map(|line| line.strip_prefix("note   resources.")?.split_once(" no index serves"));
    notes.map(|(resource, rest)| format!("{resource}{rest}")).collect()
}

/// Asserts the notes, runs their SQL, and asserts that none remains.
#[track_caller]
fn assert_proposals_work(world: &World, config: &Config, expected: &[&str]) {
    let before = notes(config);
    assert_eq!(before, expected);
    for (_, sql) in before.iter().filter_map(|note| note.split_once("Run: ")) {
        world.sql(sql);
    }
    assert_eq!(notes(config), [""; 0]);
}

#[test]
fn each_filter_and_sort_without_an_index_gets_sql_that_cures_it() {
    let world = World::new();
    world.sql(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN feeling AS mood NOT NULL;
         CREATE TABLE things (id int PRIMARY KEY, price numeric, \"a b\" varchar(9), mail citext, mood feeling, is_new bool,
                              tags text[], extra jsonb, words tsvector, made timestamptz, spot point)",
    );
    let config = world.config().with(
        "[resources.things]
         columns = ['id', 'price', 'a b', 'mail', 'mood', 'is_new', 'tags', 'extra', 'made', 'spot']
         read = 'public'
         filter = ['id', 'price', 'a b', 'mail', 'mood', 'is_new', 'tags', 'extra', 'words', 'spot']
         sort = ['id', 'price', 'made']",
    );
    let note = |purpose: &str, index: &str| {
        format!(r#"things: the {purpose}. Run: CREATE INDEX CONCURRENTLY ON "public"."things" {index};"#)
    };
    let filter =
        |name: &str, method: &str| note(&format!("filter on {name:?}"), &format!("{method}({name:?})"));
    let mut expected = Vec::from(["a b", "mail", "mood", "is_new"].map(|name| filter(name, "")));
    expected.extend(["tags", "extra", "words"].map(|name| filter(name, "USING gin ")));
    expected.push(note(r#"filter on "price" or the sort by "price""#, r#"("price", "id")"#));
    expected.push(note(r#"sort by "made""#, r#"("made", "id")"#));
    assert_proposals_work(&world, &config, &expected.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn an_index_counts_only_if_it_has_the_served_rows_and_a_list_can_fix_its_earlier_columns() {
    let world = World::new();
    world.sql(
        "CREATE INDEX ON products (stock, price); CREATE INDEX ON products (name) WHERE stock > 0; ANALYZE",
    );
    let lacks = |settings: &str| {
        let notes = notes(&world.config().with(&format!("[resources.products]\n{settings}")));
        notes.iter().map(|note| note.split(['.', ':']).nth(1).unwrap().trim().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(lacks("filter = ['stock']\nsort = ['price']"), [""; 0]);
    assert_eq!(lacks("sort = ['price']"), [r#"the sort by "price""#]);
    assert_eq!(lacks("filter = ['stock', 'price']"), [r#"the filter on "price""#]);
    assert_eq!(lacks("filter = ['name']"), [r#"the filter on "name""#]);
    assert_eq!(lacks("filter = ['name']\nwhere = 'stock < 9'"), [r#"the filter on "name""#]);
    assert_eq!(lacks("filter = ['name']\nsort = ['name']\nwhere = 'stock > 0'"), [""; 0]);
}

#[test]
fn a_view_gets_no_note_and_a_partitioned_table_gets_sql_that_it_takes() {
    let world = World::new();
    world.sql(
        "CREATE INDEX ON products (name);
         CREATE VIEW offers AS SELECT id, name AS title, price FROM products;
         CREATE TABLE events (id int PRIMARY KEY, kind int) PARTITION BY HASH (id);
         CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE events_1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE INDEX ON events_0 (kind)",
    );
    let config = world.config().with(
        "[resources.offers]
         columns = ['id', 'title', 'price']
         read = 'public'
         depends_on = [{ table = 'products', column = 'id' }]
         filter = ['title', 'price']
         sort = ['title']
         [resources.events]
         columns = ['id', 'kind']
         read = 'public'
         filter = ['id', 'kind']",
    );
    let expected = [r#"events: the filter on "kind". Run: CREATE INDEX ON "public"."events" ("kind");"#];
    assert_proposals_work(&world, &config, &expected);
}

#[test]
fn embedded_lists_owners_and_member_tables_need_indexes_too() {
    let world = World::new();
    world.sql(
        "CREATE TABLE reviews (id int PRIMARY KEY, product_id bigint REFERENCES products, user_id bigint REFERENCES users);
         CREATE TABLE notes (id int PRIMARY KEY, team int, title text);
         CREATE TABLE members (team int, user_id bigint, PRIMARY KEY (team, user_id))",
    );
    let config = guarded(
        &world,
        "resources.products.embed = ['reviews']
         [resources.reviews]
         columns = ['id']
         read = 'public'
         embed = ['users']
         [resources.notes]
         columns = ['id', 'title']
         read = 'owner'
         owner = 'team'
         member = { table = 'members', user = 'user_id', group = 'team' }
         filter = ['title']",
    );
    let expected = [
        r#"notes: finding a user's rows by "team" or the filter on "title". Run: CREATE INDEX CONCURRENTLY ON "public"."notes" ("team", "title");"#,
        r#"notes.member: finding a user's rows by "user_id". Run: CREATE INDEX CONCURRENTLY ON "public"."members" ("user_id");"#,
        r#"reviews: embedding it in products. Run: CREATE INDEX CONCURRENTLY ON "public"."reviews" ("product_id");"#,
    ];
    assert_proposals_work(&world, &config, &expected);
}
