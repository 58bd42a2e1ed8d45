//! A change drops every list that it alters, and spares those that it cannot.

use super::*;

#[test]
fn a_row_that_enters_leaves_or_moves_shows_in_each_page_and_in_the_count() {
    let (world, levee) = open_shop("");
    let pages = [0, 2].map(|offset| counted(&format!("{PAGE}&limit=2&offset={offset}")).strict());
    let changes: [(&str, &[u64]); 11] = [
        ("INSERT INTO items (id, category, price) VALUES (20, 1, 5)", &[20, 1, 2, 3, 4]),
        ("INSERT INTO items (id, category, price) VALUES (21, 1, 500)", &[20, 1, 2, 3, 4, 21]),
        ("DELETE FROM items WHERE id = 20", &[1, 2, 3, 4, 21]),
        ("UPDATE items SET price = 1 WHERE id = 21", &[21, 1, 2, 3, 4]),
        ("UPDATE items SET price = NULL WHERE id = 21", &[1, 2, 3, 4, 21]),
        ("UPDATE items SET category = 1 WHERE id = 5", &[1, 2, 3, 4, 5, 21]),
        ("UPDATE items SET category = NULL WHERE id = 1", &[2, 3, 4, 5, 21]),
        ("UPDATE items SET is_shown = false WHERE id = 21", &[2, 3, 4, 5]),
        ("UPDATE items SET is_shown = true WHERE id = 21", &[2, 3, 4, 5, 21]),
        ("UPDATE items SET id = 30 WHERE id = 2", &[30, 3, 4, 5, 21]),
        ("DELETE FROM makers WHERE id = 1", &[5, 21]),
    ];
    for (change, expected) in changes {
        for page in &pages {
            levee.send(page.clone());
            assert_eq!(levee.send(page.clone()).source(), Source::Local);
        }
        world.sql(change);
        let replies = pages.clone().map(|page| levee.send(page));
        assert_eq!(
            [ids(&replies[0]), ids(&replies[1])].concat(),
            expected[..expected.len().min(4)],
            "{change}"
        );
        for reply in replies {
            let range = reply.header("content-range").unwrap();
            assert!(range.ends_with(&format!("/{}", expected.len())), "{change}: {range}");
        }
    }
}

#[test]
fn a_read_that_is_not_strict_shows_a_new_row_within_the_bound() {
    let (world, levee) = open_shop("feed.max_lag = '1s'");
    for id in 20..24 {
        levee.await_cached(PAGE);
        world.sql(&format!("INSERT INTO items (id, category) VALUES ({id}, 1)"));
        levee.shows(PAGE, |reply| ids(reply).contains(&id));
    }
}

#[test]
fn null_and_the_empty_text_are_told_apart() {
    let (world, levee) = open_shop("");
    let ids_after = |path, change| ids(&after(&world, &levee, path, change));
    assert_eq!(ids_after("/items?color=eq.", "UPDATE items SET color = '' WHERE id = 12"), [11, 12]);
    assert_eq!(ids_after("/items?color=eq.", "UPDATE items SET color = NULL WHERE id = 11"), [12]);
    assert_eq!(ids_after("/items?color=is.null", "UPDATE items SET color = NULL WHERE id = 12"), [11, 12]);
    assert_eq!(ids_after("/items?color=is.null", "UPDATE items SET color = '' WHERE id = 11"), [12]);
}

#[test]
fn a_load_that_a_new_row_overtakes_is_served_by_no_instance() {
    let world = with_shop(World::with_redis());
    let ((stalled, relay), other) = (relayed_shop(&world, ""), Levee::start(shop(&world, "")));
    relay.hold_replies_with(QUERY, "item 1");
    let mut early = stalled.begin(PAGE);
    relay.await_held();
    world.sql("INSERT INTO items (id, category, price) VALUES (20, 1, 25)");
    catch_up(&stalled);
    catch_up(&other);
    let mut late = stalled.begin(PAGE);
    relay.restore();

    assert_eq!(ids(&early.reply()), [1, 2, 3, 4]);
    for reply in [other.get(PAGE), late.reply(), stalled.get(PAGE)] {
        assert_eq!(ids(&reply), [1, 2, 20, 3, 4]);
    }
}

#[test]
fn a_change_drops_no_list_that_pins_another_value_or_has_no_use_for_it() {
    let (world, levee) = open_shop("");
    let (first_two, unpinned) = ("/items?category=eq.1&order=price&limit=2", "/items?price=lt.25");
    for (path, change) in [
        (first_two, "UPDATE items SET price = price + 1, name = 'new' WHERE category = 2"),
        (first_two, "INSERT INTO items (id, category, price) VALUES (20, 2, 1), (21, NULL, 1)"),
        (first_two, "DELETE FROM items WHERE id >= 20"),
        (first_two, "UPDATE items SET category = 3 WHERE id = 8"),
        (first_two, "UPDATE items SET stock = 0, color = 'blue' WHERE id = 3"),
        (first_two, "UPDATE items SET price = price WHERE id = 1"),
        (first_two, "UPDATE reviews SET stars = 5"),
        ("/items?category=in.(1,2)", "DELETE FROM items WHERE id = 12"),
        ("/items?color=eq.blue", "UPDATE items SET color = 'green' WHERE id = 9"),
        (unpinned, "UPDATE items SET stock = 1, category = 2 WHERE id = 4"),
        ("/items/1?select=reviews(stars)", "UPDATE reviews SET stars = 1 WHERE item_id = 2"),
        ("/items/1?select=makers(name)", "UPDATE makers SET name = 'new' WHERE id = 2"),
        // The row after the page is read only to learn that there is one.
        ("/items?limit=1&select=id,reviews(stars)", "UPDATE reviews SET stars = 2 WHERE item_id = 2"),
    ] {
        assert_eq!(after(&world, &levee, path, change).source(), Source::Local, "{path} after {change}");
    }
    let shown = after(&world, &levee, first_two, "UPDATE items SET stock = 9 WHERE id = 2");
    assert_eq!(shown.json()[1]["stock"], 9);
}

#[test]
fn an_equality_under_or_or_not_or_with_many_spellings_is_no_pin() {
    let world = with_shop(World::new());
    world.sql("CREATE EXTENSION citext; ALTER TABLE items ALTER color TYPE citext");
    let levee = Levee::start(shop(&world, ""));
    let cases: [(&str, &str, &[u64]); 5] = [
        ("or=(category.eq.9,stock.eq.0)", "stock = 0 WHERE id = 5", &[5]),
        ("category=not.eq.1&stock=lt.1", "stock = 0 WHERE id = 9", &[5, 9]),
        ("not.and=(category.eq.1)&stock=lt.1", "stock = 0 WHERE id = 10", &[5, 9, 10]),
        ("price=eq.5", "price = 5.00 WHERE id = 6", &[6]),
        ("color=eq.blue", "color = 'BLUE' WHERE id = 7", &[7]),
    ];
    for (filter, change, expected) in cases {
        let reply = after(&world, &levee, &format!("/items?{filter}"), &format!("UPDATE items SET {change}"));
        assert_eq!(ids(&reply), expected, "{filter}");
    }
}

#[test]
fn a_pin_of_each_type_is_met_however_the_reader_and_the_writer_spell_it() {
    let world = World::new();
    world.sql(
        "CREATE TYPE size AS ENUM ('s', 'x/l %'); CREATE DOMAIN fit AS size;
         CREATE TABLE things (id int PRIMARY KEY, n smallint, u uuid, b bool, d date, e fit, c char(4), t text)",
    );
    let columns = "['id', 'n', 'u', 'b', 'd', 'e', 'c', 't']";
    let levee = Levee::start(crate::reads::schemas::things(
        &world,
        &format!("columns = {columns}\nfilter = {columns}"),
    ));
    let (uuid, long, longer) = ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "é".repeat(256), "x".repeat(600));
    let cases = [
        ("n", "007", "7"),
        ("u", &uuid.to_uppercase(), uuid),
        ("b", "TRUE", "yes"),
        ("d", "2024-03-04", "04.03.2024"),
        ("d", "infinity", "infinity"),
        ("e", "x/l %", "x/l %"),
        ("c", "ab ", "ab"),
        ("t", "a /b%2F ", "a /b%2F "),
        ("t", &long, &long),
        ("t", &longer, &longer),
    ];
    for (id, (column, asked, written)) in (1..).zip(cases) {
        let insert =
            format!("SET DateStyle = German; INSERT INTO things (id, {column}) VALUES ({id}, '{written}')");
        let reply = after(&world, &levee, &format!("/things?{column}=eq.{}", escaped(asked)), &insert);
        assert_eq!(ids(&reply), [id], "{column} = {asked}");
    }
}

#[test]
fn spellings_of_one_query_share_one_entry() {
    let (world, levee) = open_shop("");
    assert_eq!(ids(&levee.get("/items?category=eq.1&price=gte.20&order=price")), [2, 3, 4]);
    for same in [
        "order=price.asc.nullslast,id&price=gte.20.0&category=eq.001",
        "and=(price.gte.020,category.in.(1,1))&order=price&offset=0&limit=250&select=*",
    ] {
        assert_eq!(levee.get(format!("/items?{same}")).source(), Source::Local, "{same}");
    }
    assert_eq!(queries(&world), 1);
}

#[test]
fn a_write_shows_in_its_instances_lists_at_once_also_with_the_feed_cut() {
    let world = with_shop(World::with_redis());
    let (levee, relay) = relayed_shop(&world, "feed.max_lag = '30s'");
    let embedded = "/makers/1?select=items(id,reviews(stars))&items.limit=1&items.reviews.limit=1";
    for (round, id) in [5, 6, 7].into_iter().enumerate() {
        if round == 1 {
            relay.refuse(FEED);
        }
        levee.get(PAGE).is(200);
        levee.get(embedded).is(200);
        levee.write("PATCH", &format!("/items/{id}"), json!({"category": 1})).is(200);
        assert_eq!(ids(&levee.get(PAGE)), Vec::from_iter(1..=id));
        levee.write("PATCH", "/reviews/1", json!({"stars": id})).is(200);
        assert_eq!(levee.get(embedded).json(), json!({"items": [{"id": 1, "reviews": [{"stars": id}]}]}));
    }
}

#[test]
fn a_purge_of_any_row_drops_the_lists_and_documents_of_its_resource_everywhere() {
    let world = with_shop(World::with_redis());
    let fleet = [(); 2].map(|()| Levee::start(shop(&world, "")));
    for purge in ["/purge/items/12", "/purge/items"] {
        for path in [PAGE, "/makers/1?select=items(id)"] {
            fleet[1].strict(path).is(200);
            assert_eq!(fleet[1].strict(path).source(), Source::Local);
            fleet[0].admin(Request::new("POST", purge).authorised()).is(204);
            assert_eq!(fleet[1].strict(path).source(), Source::Postgres, "{path} after {purge}");
        }
    }
}

#[test]
fn a_change_to_a_text_search_configuration_drops_the_searches() {
    let world = with_shop(World::new());
    world.sql("CREATE TEXT SEARCH CONFIGURATION own (COPY = simple)");
    let levee = Levee::start(shop(&world, ""));
    let path = "/items?words=plfts(own).items+7";
    assert!(ids(&levee.get(path)).is_empty());
    let change = "ALTER TEXT SEARCH CONFIGURATION own ALTER MAPPING FOR asciiword WITH english_stem";
    assert_eq!(ids(&after(&world, &levee, path, change)), [7]);
}
