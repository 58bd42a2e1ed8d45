//! Composite keys, and keys that are dates, enums or blind to case, through every interface.

use crate::harness::*;

const MEMBERS: &str = "
    CREATE TABLE members (team text, person int, role text, points int NOT NULL DEFAULT 0, PRIMARY KEY (person, team));
    INSERT INTO members (team, person, role) VALUES ('a/b', 1, 'slash'), ('a%2Fb', 1, 'escaped'), ('x,y z', 2, 'comma')";

fn members(world: &World, more: &str) -> Config {
    world.config().with(&format!(
        "[resources.members]\nkey = ['team', 'person']\ncolumns = ['team', 'person', 'role', 'points']\nread = 'public'
         methods = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE']\nwritable = ['team', 'person', 'role']\ncounters = ['points']\n{more}"
    ))
}

fn roles(reply: Reply) -> Value {
    reply.is(200).json().as_array().unwrap().iter().map(|row| row["role"].clone()).collect()
}

#[test]
fn a_composite_key_is_read_cached_gated_and_kept_fresh() {
    let world = World::with_redis();
    world.sql(MEMBERS);
    let levee = Levee::start(members(&world, "warm = ['a%2Fb/1']"));
    assert_eq!(levee.get("/members/a%2Fb/001").source(), Source::Local);
    let all = "/members?ids=a%2Fb/1,a%252Fb/1,x%2Cy+z/2,a%252Fb%2F1,a/1";
    assert_eq!(roles(levee.get(all)), json!(["slash", "escaped", "comma", "slash", null]));
    for (path, status) in
        [("/members/a", 404), ("/members/a/b/1", 404), ("/members/a/x", 400), ("/members?ids=1", 400)]
    {
        levee.get(path).problem(status);
    }
    assert!(levee.get("/members/a/x").body.contains("part 2 of the id must be a whole number"));

    levee.await_gate("members");
    assert_eq!(levee.get("/members/new/3").source(), Source::Bloom);
    world.sql("UPDATE members SET team = 'new', person = 3 WHERE team = 'a/b'");
    assert_eq!(levee.strict("/members/new/3").json()["role"], "slash");
    levee.get("/members/a%2Fb/1").is(404);
    assert_eq!(levee.get("/members/a%252Fb/1").source(), Source::Local);

    levee.admin(Request::new("POST", "/purge/members/a%252Fb/1").authorised()).is(204);
    assert_eq!(levee.get("/members/a%252Fb/1").source(), Source::Postgres);
    levee.run(&["purge", "members", "x,y z/2"]).succeeds();
    assert_eq!(levee.strict("/members/x,y%20z/2").source(), Source::Postgres);
    assert_eq!(levee.get("/members/new/3").source(), Source::Local);
    let paths = &levee.get("/openapi.json").json()["paths"];
    assert_eq!(paths["/members/{team}/{person}"]["get"]["parameters"][1]["schema"]["type"], "integer");
}

#[test]
fn a_composite_key_is_written_directly_and_through_the_queue_with_or_without_capture() {
    for more in ["", "capture = false", "write = 'behind'"] {
        let world = World::with_redis_arguments(&["--appendonly", "yes"]);
        world.sql(MEMBERS);
        let levee = Levee::start(members(&world, more));
        // Gives the row's address, where the reply has one.
        let write = |method: &str, path: &str, body: Value| {
            let reply = levee.write(method, path, body);
            assert!(reply.status < 300, "{more}: {reply:?}");
            let location = reply.header("location").map(str::to_owned);
            let Some(receipt) = location.clone().filter(|_| reply.status == 202) else { return location };
            let state = || levee.send(Request::get(&receipt).authorised()).json();
            eventually("it is applied", || state()["state"] == "applied");
            state()["location"].as_str().map(str::to_owned)
        };
        let path = "/members/c%2Fd/5";
        levee.get(path).is(404);
        assert_eq!(write("POST", "/members", json!({ "team": "c/d", "person": 5 })).as_deref(), Some(path));
        let mut row = levee.get(path).is(200).json();
        row["role"] = "sent back".into();
        write("PUT", path, row);
        assert_eq!(levee.get(path).json()["role"], "sent back");
        levee.write("PUT", path, json!({ "person": 6 })).problem(422);
        assert_eq!(
            levee.write("POST", &format!("{path}/points/increment"), json!({ "by": 2 })).json()["points"],
            2
        );
        write("PATCH", path, json!({ "person": 6 }));
        assert_eq!([path, "/members/c%2Fd/6"].map(|path| levee.get(path).status), [404, 200]);
        write("PUT", path, json!({ "role": "again" }));
        write("DELETE", "/members/c%2Fd/6", json!({}));
        assert_eq!(world.sql("SELECT person, role FROM members WHERE team = 'c/d'"), "5|again");
    }
}

#[test]
fn init_finds_a_composite_key_and_verify_pages_through_it() {
    let world = World::new();
    world.sql(
        "CREATE TABLE follows (a int, b text, since date, PRIMARY KEY (b, a));
         INSERT INTO follows SELECT n % 7, 'user/' || n / 7 FROM generate_series(1, 21000) n",
    );
    let printed = run(&["init", "follows"], &[("DATABASE_URL", &world.postgres.url())]).succeeds();
    assert!(printed.contains(r#"key = ["b", "a"]"#) && printed.contains("/follows/{b}/{a}"), "{printed}");

    let follows = "[resources.follows]\ncolumns = ['since']\nread = 'public'\nkey";
    let levee = world.levee(&format!("{follows} = ['a', 'b']"));
    levee.await_gate("follows");
    assert!(levee.run(&["verify", "follows"]).succeeds().contains("21000 rows compared, 0 differ"));
    for (key, cause) in [
        ("['a']", "no unique index"),
        ("['a', 'a']", "twice"),
        ("[]", "or false"),
        ("['a', 1.5, []]", "a list of them"),
    ] {
        world.config().with(&format!("{follows} = {key}")).run(&["check"]).fails_with(&[cause]);
    }
}

#[test]
fn a_view_has_a_composite_key_that_its_table_holds() {
    let world = World::new();
    world.sql(
        "CREATE TABLE sales (shop int, sold date, amount int); INSERT INTO sales VALUES (1, '2024-03-04', 5), (2, '2024-03-04', 1);
         CREATE VIEW takings AS SELECT sold AS day, shop, sum(amount) FROM sales GROUP BY 1, 2",
    );
    let levee = world.levee(
        "[resources.takings]\nkey = ['day', 'shop']\ncolumns = ['sum']\nread = 'public'
         depends_on = [{ table = 'sales', column = ['sold', 'shop'] }]",
    );
    levee.await_cached("/takings/2024-03-04/1");
    levee.await_cached("/takings/2024-03-04/2");
    world.sql("INSERT INTO sales VALUES (1, '2024-03-04', 2)");
    assert_eq!(levee.strict("/takings/2024-03-04/1").json()["sum"], 7);
    assert_eq!(levee.get("/takings/2024-03-04/2").source(), Source::Local);
}

#[test]
fn date_and_enum_keys_are_fresh_whatever_the_writers_date_style() {
    let world = World::new();
    world.sql(
        "CREATE TYPE meal AS ENUM ('lunch', 'tea/cake'); CREATE TABLE days (id date PRIMARY KEY, name text);
         CREATE TABLE meals (id meal PRIMARY KEY, name text); ALTER DATABASE postgres SET DateStyle = German",
    );
    let settings = "columns = ['id', 'name']\nread = 'public'\nmethods = ['GET', 'POST', 'PUT']\nwritable = ['id', 'name']";
    let levee = world.levee(&format!("[resources.days]\n{settings}\n[resources.meals]\n{settings}"));
    for (table, id, path, junk) in [
        ("days", "2024-03-04", "/days/2024-03-04", "/days/2024-02-30"),
        ("meals", "tea/cake", "/meals/tea%2Fcake", "/meals/Lunch"),
    ] {
        levee.await_gate(table);
        assert_eq!(levee.get(path).source(), Source::Bloom);
        assert_eq!(levee.get(junk).problem(400), "invalid_id");
        let created =
            levee.write("POST", &format!("/{table}"), json!({ "id": id, "name": "posted" })).is(201);
        assert_eq!(created.header("location"), Some(path));
        levee.await_cached(path);
        world.sql(&format!("SET DateStyle = German; UPDATE {table} SET name = 'by SQL'"));
        assert_eq!(levee.strict(path).name(), "by SQL");
        levee.write("PUT", path, json!({ "id": id, "name": "put" })).is(200);
        assert_eq!(levee.get(path).name(), "put");
        levee.run(&["verify", table]).succeeds();
    }
    world.sql("ALTER TYPE meal ADD VALUE 'supper'; INSERT INTO meals VALUES ('supper', 'new')");
    levee.shows("/meals/supper", |reply| reply.status == 200);
}

#[test]
fn a_key_that_is_blind_to_case_is_found_and_fresh_in_every_spelling() {
    for key_type in ["citext", "text COLLATE blind"] {
        let world = World::with_redis();
        world.sql(&format!(
            "CREATE EXTENSION citext;
             CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
             CREATE TABLE people (id {key_type} PRIMARY KEY, name text);
             INSERT INTO people VALUES ('Ann@example.org', 'Ann'), ('Cy@example.org', 'Cy')"
        ));
        let people = "[resources.people]\ncolumns = ['id', 'name']\nread = 'public'
                      methods = ['GET', 'PUT', 'DELETE']\nwritable = ['id', 'name']";
        let (levee, other) = (world.levee(people), world.levee(people));
        let [ann, shouted, bo] =
            ["ann@example.org", "ANN@EXAMPLE.ORG", "bo@example.org"].map(|id| format!("/people/{id}"));
        let both = levee.get("/people?ids=ann@example.org,ANN@EXAMPLE.ORG,bo@example.org").json();
        assert_eq!(
            [&both[0]["name"], &both[1]["name"], &both[2]],
            [&json!("Ann"), &json!("Ann"), &Value::Null]
        );
        assert_eq!(levee.get(&bo).source(), Source::Local);

        world.sql("INSERT INTO people VALUES ('BO@example.org', 'Bo'); UPDATE people SET name = 'C' WHERE name = 'Cy'");
        assert_eq!(levee.strict(&bo).name(), "Bo");
        assert_eq!([levee.get(&ann).source(), other.strict(&ann).source()], [Source::Local, Source::Redis]);
        world.sql("UPDATE people SET name = 'Anne' WHERE name = 'Ann'");
        assert_eq!([other.strict(&shouted).name(), levee.strict(&ann).name()], ["Anne", "Anne"]);

        levee.write("PUT", &shouted, json!({ "id": "Ann@example.org", "name": "Annie" })).is(200);
        levee.write("PUT", &shouted, json!({ "id": "di@example.org", "name": "Di" })).problem(422);
        assert_eq!(levee.get(&ann).json(), json!({ "id": "Ann@example.org", "name": "Annie" }));
        levee.run(&["purge", "people", "ANN@example.org"]).succeeds();
        assert_eq!(levee.strict(&ann).source(), Source::Postgres);
        levee.write("DELETE", &shouted, json!({})).is(204);
        levee.get(&ann).is(404);
    }
}

#[test]
fn a_view_that_groups_by_a_key_that_is_blind_to_case_hears_of_every_spelling() {
    let world = World::new();
    world.sql(
        "CREATE EXTENSION citext; CREATE TABLE orders (buyer citext); INSERT INTO orders VALUES ('Ann');
         CREATE VIEW buyers AS SELECT buyer AS id, count(*) FROM orders GROUP BY 1",
    );
    let levee = world.levee(
        "[resources.buyers]\ncolumns = ['count']\nread = 'public'\ndepends_on = [{ table = 'orders', column = 'buyer' }]",
    );
    levee.await_cached("/buyers/Ann");
    world.sql("INSERT INTO orders VALUES ('ANN')");
    assert_eq!(levee.strict("/buyers/Ann").json()["count"], 2);
}

#[test]
fn a_key_matches_as_its_type_does_wherever_that_is_defined() {
    let world = World::with_redis();
    world.sql(
        "CREATE SCHEMA hidden; CREATE EXTENSION citext SCHEMA hidden;
         CREATE TYPE hidden.size AS ENUM ('small'); CREATE DOMAIN size AS hidden.size;
         CREATE TABLE people (id hidden.citext PRIMARY KEY, points int); INSERT INTO people VALUES ('Ann', 0), ('bo', 0);
         CREATE TABLE sizes (id size PRIMARY KEY); INSERT INTO sizes VALUES ('small')",
    );
    let levee = world.levee(
        "[resources.people]\ncolumns = ['points']\nread = 'public'\ncounters = ['points']
         [resources.sizes]\ncolumns = ['id']\nread = 'public'",
    );
    levee.get("/people/ann").is(200);
    levee.await_gate("sizes");
    levee.get("/sizes/small").is(200);
    assert!(levee.run(&["verify", "people"]).succeeds().contains("2 rows compared"));

    levee.write("POST", "/people/ann/points/decrement", json!({})).is(409);
    levee.write("POST", "/people/ANN/points/increment", json!({})).is(200);
    levee.write("POST", "/people/ann/points/decrement", json!({})).is(200);
}

#[test]
fn padding_in_any_part_of_a_views_key_hides_no_change() {
    let world = World::new();
    world.sql(
        "CREATE TABLE codes (code char(3), n int); INSERT INTO codes VALUES ('a', 1);
         CREATE TABLE notes (code varchar, n int, name text); INSERT INTO notes VALUES ('a ', 1, 'old');
         CREATE VIEW noted AS SELECT codes.code, codes.n, name FROM codes JOIN notes ON (codes.code, codes.n) = (notes.code, notes.n)",
    );
    let levee = world.levee(
        "[resources.noted]\nkey = ['code', 'n']\ncolumns = ['name']\nread = 'public'
         depends_on = [{ table = 'codes', column = ['code', 'n'] }, { table = 'notes', column = ['code', 'n'] }]",
    );
    levee.await_cached("/noted/a/1");
    world.sql("UPDATE notes SET name = 'new'");
    assert_eq!(levee.strict("/noted/a/1").name(), "new");
}
