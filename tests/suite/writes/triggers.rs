//! A write has the effect that it has in SQL, whatever triggers, rules and partitions the table has.

use crate::harness::*;
use crate::reads::schemas::things;
use crate::writes::behind::{BEHIND, await_state};

/// Creates the trigger `rule` on `products`, which runs `body`.
pub fn trigger(world: &World, when: &str, body: &str) {
    world.sql(&format!(
        "CREATE FUNCTION rule() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
         CREATE TRIGGER rule {when} ON products FOR EACH ROW EXECUTE FUNCTION rule()"
    ));
}

/// A trigger that adds a note before the shelf that the note refers to. For `unshelved` it adds no shelf.
pub const DEFERRED: &str = "
    CREATE TABLE shelves (name text PRIMARY KEY);
    CREATE TABLE notes (shelf text CONSTRAINT shelved REFERENCES shelves DEFERRABLE INITIALLY DEFERRED);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO notes VALUES (NEW.name);
        INSERT INTO shelves SELECT NEW.name WHERE NEW.name <> 'unshelved' ON CONFLICT DO NOTHING;
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER UPDATE ON products FOR EACH ROW EXECUTE FUNCTION note()";

fn delete(id: u64) -> Request {
    Request::new("DELETE", &format!("/products/{id}")).authorised()
}

fn rename(levee: &Levee, name: &str) -> Reply {
    levee.write("PATCH", "/products/1", json!({ "name": name }))
}

#[test]
fn a_soft_delete_by_a_trigger_is_committed() {
    let world = World::new();
    world.sql("ALTER TABLE products ADD deleted bool NOT NULL DEFAULT false");
    trigger(&world, "BEFORE DELETE", "UPDATE products SET deleted = true WHERE id = OLD.id; RETURN NULL");
    let levee = world.levee("resources.products.where = 'NOT deleted'");
    levee.get("/products/1").is(200);
    levee.send(delete(1)).is(204);
    assert_eq!(world.sql("SELECT deleted FROM products WHERE id = 1"), "t");
    levee.get("/products/1").is(404);
    levee.send(delete(1)).problem(404);
}

#[test]
fn an_update_that_a_trigger_skips_is_not_taken_for_a_missing_row() {
    let world = World::new();
    world.sql(
        "CREATE TRIGGER skip BEFORE UPDATE ON products FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    );
    let levee = world.levee("");
    for method in ["PATCH", "PUT"] {
        assert_eq!(
            levee.write(method, "/products/1", json!({ "name": "product 1" })).is(200).name(),
            "product 1"
        );
    }
}

#[test]
fn an_insert_that_a_trigger_sends_elsewhere_is_committed() {
    let world = World::new();
    world.sql("CREATE TABLE inbox (name text)");
    trigger(&world, "BEFORE INSERT", "INSERT INTO inbox VALUES (NEW.name); RETURN NULL");
    world.levee("").write("POST", "/products", json!({ "name": "sent on" })).is(204);
    assert_eq!(world.sql("TABLE inbox"), "sent on");
}

#[test]
fn the_reply_shows_what_a_later_trigger_made_of_the_row() {
    let world = World::new();
    trigger(&world, "AFTER INSERT", "UPDATE products SET name = upper(name) WHERE id = NEW.id; RETURN NULL");
    let levee = world.levee("");
    let created = levee.write("POST", "/products", json!({ "name": "lamp" })).is(201);
    assert_eq!(
        (created.json()["name"].as_str(), created.etag()),
        (Some("LAMP"), levee.get("/products/1001").etag())
    );
}

#[test]
fn rules_act_as_they_do_in_sql() {
    let world = World::new();
    world.sql(
        "CREATE TABLE history (name text);
         CREATE RULE keep AS ON DELETE TO products DO INSTEAD UPDATE products SET stock = 0 WHERE id = OLD.id;
         CREATE RULE record AS ON UPDATE TO products WHERE NEW.name <> OLD.name DO ALSO INSERT INTO history VALUES (NEW.name);
         CREATE RULE divert AS ON INSERT TO products WHERE NEW.name = 'draft' DO INSTEAD INSERT INTO history VALUES ('draft')",
    );
    let levee = world.levee("");
    levee.write("PATCH", "/products/1", json!({ "name": "new", "price": 1 })).is(200);
    levee.send(delete(1)).is(204);
    assert_eq!(levee.get("/products/1").json()["stock"], 0);
    levee.write("POST", "/products", json!({ "name": "draft" })).is(204);
    assert_eq!(levee.write("PUT", "/products/-1", json!({ "name": "real" })).is(201).json()["name"], "real");
    assert_eq!(world.sql("TABLE history"), "new\ndraft");
}

#[test]
fn a_trigger_may_rely_on_a_deferred_constraint() {
    let world = World::new();
    world.sql(DEFERRED);
    let levee = world.levee("");
    rename(&levee, "lamp").is(200);
    levee.write("POST", "/products/2/stock/decrement", json!({})).is(200);
    assert!(rename(&levee, "unshelved").is(409).body.contains("shelved"));
    assert_eq!(world.number("SELECT count(*) FROM notes"), 2);
}

#[test]
fn a_trigger_that_forbids_a_write_is_told_from_one_that_is_broken() {
    let world = World::new();
    let body = "IF NEW.name = 'secret' THEN RAISE insufficient_privilege USING MESSAGE = 'not yours'; END IF;
                PERFORM audit.record(); RETURN NEW";
    trigger(&world, "BEFORE UPDATE", body);
    let levee = world.levee("");
    let forbidden = rename(&levee, "secret");
    assert!(forbidden.problem(403) == "forbidden" && forbidden.body.contains("not yours"));
    assert_eq!(rename(&levee, "other").problem(503), "schema_mismatch");
}

#[test]
fn a_counter_replies_with_the_value_that_a_trigger_stored() {
    let world = World::with_redis();
    trigger(&world, "BEFORE UPDATE", "NEW.stock := least(NEW.stock, 103); RETURN NEW");
    let levee = world.levee("");
    let add = || levee.write("POST", "/products/1/stock/increment", json!({ "by": 2 })).is(200).body;
    let mut replies = in_parallel(8, |_| add());
    replies.sort();
    assert_eq!(replies[0], r#"{"stock":102}"#);
    assert_eq!(replies[1..], [r#"{"stock":103}"#; 7]);
}

#[test]
fn a_write_locks_only_its_own_partition() {
    let world = World::new();
    world.sql(
        "CREATE TABLE things (id int PRIMARY KEY, size int) PARTITION BY LIST (id);
         CREATE TABLE first PARTITION OF things FOR VALUES IN (1);
         CREATE TABLE second PARTITION OF things FOR VALUES IN (2);
         INSERT INTO things VALUES (1, 0);
         SELECT format('CREATE TABLE p%s PARTITION OF things FOR VALUES IN (%1$s)', n) FROM generate_series(3, 40) n \\gexec",
    );
    let settings = "columns = ['size']\nmethods = ['PUT', 'PATCH']\nwritable = ['size']\ncounters = ['size']";
    let levee = Levee::start(things(&world, settings).with("database.timeout = '2s'\ncache.bloom = false"));
    let _lock = world.lock("second");
    for size in 0..10 {
        let patch = Request::new("PATCH", "/things/1").authorised().header("If-Match", "*");
        levee.send(patch.json(json!({ "size": size }))).is(200);
        levee.write("PUT", "/things/1", json!({ "size": size })).is(200);
        levee.write("POST", "/things/1/size/increment", json!({})).is(200);
    }
}

/// Sends a write while CREATE TRIGGER holds the products, and commits that once the write waits for it. The
/// trigger adds 1000 to the stock after each update.
fn write_beside_a_new_trigger(world: &World, levee: &Levee, request: Request) -> Reply {
    let mut migration = world.session();
    migration.run(
        "CREATE OR REPLACE FUNCTION restock() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS
             'BEGIN UPDATE products SET stock = stock + 1000 WHERE id = NEW.id; RETURN NULL; END';
         BEGIN; CREATE TRIGGER restock AFTER UPDATE ON products FOR EACH ROW WHEN (NEW.stock < 1000)
             EXECUTE FUNCTION restock()",
    );
    let mut client = levee.begin(request.authorised());
    world.await_lock_wait(WRITE);
    migration.run("COMMIT");
    let reply = client.reply();
    migration.run("DROP TRIGGER restock ON products");
    reply
}

#[test]
fn a_write_that_waited_for_create_trigger_shows_the_row_as_the_trigger_left_it() {
    let world = World::new();
    world.config().run(&["migrate"]).succeeds();
    // This role may not LOCK the table.
    world.sql(&format!(
        "CREATE ROLE narrow LOGIN PASSWORD '{}'; GRANT SELECT ON products, users TO narrow;
         GRANT UPDATE (name, price, stock) ON products TO narrow",
        world.postgres.password()
    ));
    world.config().run(&["migrate", "--role", "narrow"]).succeeds();
    let config = world.config().with("resources.products.methods = ['GET', 'PATCH']");
    let levee = Levee::start(config.set("database.url", world.postgres.url_for("narrow", "postgres")));
    let requests = [
        Request::new("PATCH", "/products/1").json(json!({ "stock": 99 })),
        Request::new("POST", "/products/2/stock/decrement"),
    ];
    let replies = requests.map(|request| write_beside_a_new_trigger(&world, &levee, request).is(200));
    assert_eq!(replies.map(|reply| reply.json()["stock"].clone()), [1099, 1099]);
}

#[test]
fn a_retried_write_that_waited_for_create_trigger_is_not_refused_for_a_row_that_the_trigger_spared() {
    let world = World::with_redis_arguments(&["--appendonly", "yes"]);
    let levee = world.levee(BEHIND);
    let accepted = levee.send(Request::new("DELETE", "/products/5000").authorised()).is(202);
    await_state(&levee, &accepted, "refused");
    world.sql("INSERT INTO products (id, name) VALUES (5000, 'late')");
    let mut migration = world.session();
    migration.run(
        "CREATE FUNCTION hide() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN UPDATE products SET stock = 0 WHERE id = OLD.id; RETURN NULL; END';
         BEGIN; CREATE TRIGGER hide BEFORE DELETE ON products FOR EACH ROW EXECUTE FUNCTION hide()",
    );
    let retry = format!("{}/retry", accepted.header("location").unwrap());
    let mut client = levee.begin(Request::new("POST", &retry).authorised());
    world.await_lock_wait(WRITE);
    migration.run("COMMIT");
    assert_eq!(client.reply().json()["state"], "applied");
    assert_eq!(world.number("SELECT stock FROM products WHERE id = 5000"), 0);
}
