//! Answers that change in ways which the plain reading of their SQL does not show.

use super::*;

/// Serves the view `v` of `schema`, whose row 1 must be as in Postgres before and after the `change`.
#[track_caller]
fn assert_follows(schema: &str, settings: &str, change: &str) {
    let world = World::new();
    world.sql(schema);
    let settings = format!("[resources.v]\nread = 'public'\ncolumns = ['n']\n{settings}");
    let levee = Levee::start(only(&world, &settings).with("database.pool_size = 1"));
    let stored =
        || serde_json::from_str::<Value>(&world.sql("SELECT to_json(n) FROM v WHERE id = 1")).unwrap();
    let before = stored();
    // Postgres keeps a plan once it has made five.
    for _ in 0..8 {
        levee.admin(Request::new("POST", "/purge/v/1").authorised()).is(204);
        assert_eq!(levee.strict("/v/1").json()["n"], before);
    }
    world.sql(change);
    assert_ne!(stored(), before);
    assert_eq!(levee.strict("/v/1").json()["n"], stored());
}

#[test]
fn an_immutable_function_that_reads_a_table_is_not_kept_in_a_plan() {
    assert_follows(
        "CREATE TABLE rates AS SELECT 1 AS id, 2 AS rate;
         CREATE FUNCTION tax() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT rate FROM rates WHERE id = 1';
         CREATE VIEW v AS SELECT id, stock * tax() AS n FROM products",
        "",
        "UPDATE rates SET rate = 3",
    );
}

#[test]
fn depends_on_does_not_hide_the_clock_in_unreadable_code() {
    for (argument, used) in [("now()", "moment"), ("NULL", "now()")] {
        assert_follows(
            &format!(
                "CREATE TABLE hidden AS SELECT now() + interval '4 s' AS at;
                 CREATE FUNCTION due(moment timestamptz) RETURNS int STABLE LANGUAGE plpgsql AS $$ DECLARE n int; BEGIN
                     EXECUTE 'SELECT count(*) FROM hidden WHERE at <= $1' INTO n USING {used}; RETURN n;
                 END $$;
                 CREATE VIEW v AS SELECT 1 AS id, due({argument}) AS n"
            ),
            "depends_on = [{ table = 'hidden' }]",
            "SELECT pg_sleep_until(at) FROM hidden",
        );
    }
}

#[test]
fn a_collation_that_another_argument_brings_decides_the_case_of_a_text() {
    assert_follows(
        r#"CREATE TABLE words (word text, n int); INSERT INTO words VALUES ('ı', 1);
           CREATE TABLE turkish (id int, other text COLLATE "tr-x-icu"); INSERT INTO turkish VALUES (1, '');
           CREATE FUNCTION look(p text, other text) RETURNS int STABLE LANGUAGE plpgsql
               AS 'BEGIN RETURN (SELECT n FROM words WHERE word = lower(p)); END';
           CREATE VIEW v AS SELECT id, look('I', other) AS n FROM turkish"#,
        "",
        "UPDATE words SET n = 2",
    );
}

#[test]
fn a_function_may_make_an_equality_with_null_true() {
    assert_follows(
        "CREATE TABLE t (g int);
         CREATE FUNCTION blanks() RETURNS int STABLE LANGUAGE plpgsql SET transform_null_equals = on
             AS 'BEGIN RETURN (SELECT count(*) FROM t WHERE g = NULL); END';
         CREATE VIEW v AS SELECT 1 AS id, blanks() AS n",
        "",
        "INSERT INTO t VALUES (NULL)",
    );
}

#[test]
fn the_clock_that_is_rounded_or_handed_back_is_unwatched() {
    let world = World::new();
    world.sql(
        "CREATE TABLE events (at timestamptz(0));
         CREATE FUNCTION rounded() RETURNS bigint STABLE LANGUAGE plpgsql AS $$
             DECLARE v events.at%TYPE := now(); BEGIN RETURN (SELECT count(*) FROM events WHERE at < v); END $$;
         CREATE FUNCTION same(INOUT at timestamptz) STABLE LANGUAGE plpgsql AS 'BEGIN END';
         CREATE FUNCTION handed() RETURNS timestamptz STABLE LANGUAGE sql AS 'SELECT same(now())'",
    );
    let resource = |name| format!("[resources.{name}]\nread = 'public'\nfunction = '{name}'\n");
    let printed = only(&world, &["rounded", "handed"].map(resource).concat()).run(&["check"]).succeeds();
    assert_eq!(printed.matches("every read is unwatched").count(), 2, "{printed}");
}

#[test]
fn a_table_without_a_key_follows_the_foreign_key_that_embeds_it() {
    let world = shop(World::new());
    let levee = Levee::start(only(
        &world,
        "[resources.reviews]\nread = 'public'\nkey = false\ncolumns = ['stars']\nembed = ['products']
         [resources.products]\nread = 'public'\ncolumns = ['name']\nembed = ['reviews']",
    ));
    let paths = [
        "/reviews?select=products(name)",
        "/products/2?select=reviews(stars)",
        "/products/3?select=reviews(stars)",
    ];
    assert_eq!(dropped(&world, &levee, &paths, "UPDATE reviews SET product = 3 WHERE product = 2"), paths);
}
