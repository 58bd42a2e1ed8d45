//! What no trigger can report is served within the bound.

use std::time::Instant;

use super::*;

const SOURCES: &str = "
    CREATE MATERIALIZED VIEW frozen AS SELECT id, name FROM products; CREATE UNIQUE INDEX ON frozen (id);
    CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
    CREATE FOREIGN TABLE far (id int, name text) SERVER files OPTIONS (filename 'far.csv', format 'csv');
    CREATE TABLE parent (id int PRIMARY KEY, name text); CREATE TABLE child () INHERITS (parent);
    INSERT INTO child VALUES (1, 'product 1');
    CREATE FUNCTION dynamic(id int) RETURNS json STABLE LANGUAGE plpgsql AS $$ DECLARE v json; BEGIN
        EXECUTE 'SELECT to_json(products) FROM products WHERE id = $1' INTO v USING id; RETURN v;
    END $$";

const PATHS: [&str; 4] = ["/frozen/1", "/far/1", "/parent/1", "/rpc/dynamic?id=1"];

fn serving(world: &World, more: &str) -> Levee {
    world.sql(SOURCES);
    rename(world, "product 1");
    let resource =
        |name| format!("[resources.{name}]\nread = 'public'\ncolumns = ['id', 'name']\nlive = true\n");
    let dynamic = "[resources.dynamic]\nread = 'public'\nfunction = 'dynamic'\nlive = true";
    Levee::start(
        world.config().with(&["frozen", "far", "parent"].map(resource).concat()).with(dynamic).with(more),
    )
}

fn rename(world: &World, name: &str) {
    world.sql(&format!(
        "UPDATE products SET name = '{name}' WHERE id = 1; UPDATE child SET name = '{name}';
         REFRESH MATERIALIZED VIEW CONCURRENTLY frozen;
         SELECT format('COPY (SELECT 1, %L) TO PROGRAM %L CSV', '{name}', 'cat > new.csv && mv new.csv far.csv') \\gexec"
    ));
}

#[test]
fn a_change_shows_within_the_bound_on_reads_and_streams_and_at_once_to_a_strict_read() {
    let world = World::with_redis();
    let levee = serving(&world, "feed.max_lag = '2s'");
    let mut streams = PATHS.map(|path| levee.watch(path));
    PATHS.iter().for_each(|path| levee.await_cached(path));
    rename(&world, "second");
    in_parallel(PATHS.len(), |place| levee.shows(PATHS[place], |reply| reply.name() == "second"));
    streams.iter_mut().for_each(|stream| stream.await_value(|row| row["name"] == "second"));
    rename(&world, "third");
    PATHS.iter().for_each(|path| assert_eq!(levee.strict(path).name(), "third"));
    assert_eq!(world.redis().call(&["DBSIZE"]).unwrap(), "0");
}

#[test]
fn a_flood_costs_about_one_load_for_each_bound() {
    let world = World::new();
    let levee = serving(&world, "feed.max_lag = '1s'");
    let started = Instant::now();
    let read = |round: u64| drop(levee.get(["/frozen/1", "/rpc/dynamic?id=1"][round as usize % 2]).is(200));
    meanwhile(read, || world.sql("SELECT pg_sleep(3)"));
    let most = 3 + 2 * started.elapsed().as_secs();
    let loads = [world.loads_of("frozen"), world.calls("dynamic%/* levee query */")];
    assert!(loads.iter().all(|count| (3..=most).contains(count)), "{loads:?}");
}

#[test]
fn a_write_through_the_gateway_and_a_purge_end_it_at_once() {
    let world = World::new();
    let levee = serving(&world, "feed.max_lag = '60s'");
    levee.await_cached("/rpc/dynamic?id=1");
    levee.write("PATCH", "/products/1", json!({ "name": "written" })).is(200);
    assert_eq!(levee.get("/rpc/dynamic?id=1").name(), "written");
    levee.await_cached("/parent/1");
    rename(&world, "purged");
    levee.admin(Request::new("POST", "/purge/parent/1").authorised()).is(204);
    assert_eq!(levee.get("/parent/1").name(), "purged");
}

#[test]
fn past_the_bound_it_is_served_only_marked() {
    let mut world = World::new();
    let levee = serving(&world, "feed.max_lag = '1s'");
    levee.await_cached("/frozen/1");
    world.postgres.stop().unwrap();
    std::thread::sleep(levee.config.max_lag());
    assert_eq!(levee.get("/frozen/1").stale(), Some("unverified"));
}

#[test]
fn a_view_whose_table_has_lost_its_trigger_is_unwatched_until_that_is_back() {
    let world = shop(World::new());
    let levee = Levee::start(only(&world, "[resources.things]\nread = 'public'\ncolumns = ['brand']"));
    let is_watched = || levee.strict("/things/2").source() == Source::Local;
    eventually("it is watched", is_watched);
    world.sql("ALTER TABLE brands DISABLE TRIGGER USER; UPDATE brands SET name = 'unseen'");
    assert_eq!(levee.strict("/things/2").json()["brand"], "unseen");
    eventually("it says why", || {
        levee.problem_with("things").is_some_and(|it| it.contains("public.brands is disabled"))
    });
    levee.await_cached("/things/2");
    world.sql("UPDATE brands SET name = 'again'");
    assert_eq!(levee.strict("/things/2").json()["brand"], "again");
    world.sql("ALTER TABLE brands ENABLE TRIGGER USER");
    eventually("it is watched again", is_watched);
}

#[test]
fn a_call_whose_argument_may_name_the_clock_is_unwatched() {
    let world = World::new();
    world.sql(
        "CREATE FUNCTION moment(word text DEFAULT NULL, doc json DEFAULT NULL) RETURNS timestamptz STABLE LANGUAGE sql
         AS $$ SELECT coalesce(word, doc #>> '{}')::timestamptz $$",
    );
    let levee = Levee::start(only(&world, "[resources.moment]\nread = 'public'\nfunction = 'moment'"));
    assert_ne!(levee.strict("/rpc/moment?word=now").body, levee.strict("/rpc/moment?word=now").body);
    let escaped = r"/rpc/moment?doc=%22%5Cu006eow%22";
    assert_ne!(levee.strict(escaped).body, levee.strict(escaped).body);
    levee.get("/rpc/moment?word=2024-03-04").is(200);
    assert_eq!(levee.strict("/rpc/moment?word=2024-03-04").source(), Source::Local);
}

#[test]
fn check_quotes_the_cause_and_says_what_would_be_watched() {
    let world = World::new();
    let printed = serving(&world, "").run(&["check"]).succeeds();
    for words in [
        "resources.frozen: every read is unwatched",
        "no trigger sees a refresh of `public.frozen`",
        "the foreign table `public.far`",
        "`EXECUTE 'SELECT to_json(products) FROM products WHERE id = $1' INTO v USING id` in the function public.dynamic",
        "A plain view would be watched",
    ] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
}
