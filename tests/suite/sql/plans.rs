//! A table of SQL and the plans that `levee check` gives for it, with every trap that is known.

use super::*;

/// A view with the columns `id` and `v`, or the body of a function of `p int`.
enum Sql {
    View(&'static str),
    Function(&'static str),
    Procedural(&'static str),
}

use Sql::{Function, Procedural, View};

/// A phrase of `check` in fewer words, with `p` for the key or the argument.
fn shortened(phrase: &str) -> String {
    if phrase.starts_with("the passing of") {
        return format!("unwatched: {}", phrase.split('`').nth(1).unwrap());
    }
    let replacements = [
        ("public.", ""),
        ("a change of ", ""),
        ("an insert or a delete of", "rows in"),
        ("any change in", "* in"),
        ("any row of", "all of"),
        ("a row of ", ""),
        ("the argument p", "p"),
        ("its id", "p"),
    ];
    let start = phrase.split(", as ").next().unwrap().to_owned();
    replacements.iter().fold(start, |phrase, (long, short)| phrase.replace(long, short))
}

#[track_caller]
fn assert_plans(cases: &[(Sql, &[&str])]) {
    let (world, mut schema, mut resources) = (World::new(), SCHEMA.to_owned(), String::new());
    for (place, (sql, _)) in cases.iter().enumerate() {
        let name = format!("case_{place}");
        let function = |language, body| {
            format!(
                "CREATE FUNCTION {name}(p int) RETURNS bigint STABLE LANGUAGE {language} AS $$ {body} $$;"
            )
        };
        schema += &match sql {
            View(query) => format!("CREATE VIEW {name} AS {query};"),
            Function(body) => function("sql", body),
            Procedural(body) => function("plpgsql", body),
        };
        let source =
            if let View(_) = sql { "columns = ['id', 'v']".into() } else { format!("function = '{name}'") };
        resources += &format!("[resources.{name}]\nread = 'public'\n{source}\n");
    }
    world.sql(&schema);
    let printed = only(&world, &resources).run(&["check"]).succeeds();
    let mut differences = Vec::new();
    for (place, (View(sql) | Function(sql) | Procedural(sql), expected)) in cases.iter().enumerate() {
        let after_title =
            printed.lines().skip_while(|line| !line.contains(&format!("resources.case_{place}: "))).skip(1);
        let phrases = after_title.map_while(|line| line.strip_prefix("         "));
        let mut found: Vec<_> = phrases.map(shortened).collect();
        found.sort();
        if found != *expected {
            differences.push(format!("{sql} gives {found:?}"));
        }
    }
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}

#[test]
fn joins_and_subqueries_carry_a_key() {
    assert_plans(&[
        (View("SELECT id, x AS v FROM t"), &["id, x in t whose id is p"]),
        (
            View("SELECT t.id, b.x AS v FROM t JOIN b ON b.id = t.g"),
            &["g, id in t whose id is p", "id, x in b whose id is the g of t whose id is p"],
        ),
        (
            View("SELECT t.id, b.x AS v FROM t LEFT JOIN b USING (id)"),
            &["id in t whose id is p", "id, x in b whose id is p"],
        ),
        (
            View("SELECT id, (SELECT sum(b.x) FROM m JOIN b ON b.id = m.g WHERE m.u = t.id) AS v FROM t"),
            &[
                "g, u in m whose u is p",
                "id in t whose id is p",
                "id, x in b whose id is the g of m whose u is p",
            ],
        ),
        (
            View(
                "SELECT t.id, s.v FROM t LEFT JOIN (SELECT u, count(*) AS v FROM m GROUP BY u) s ON s.u = t.id",
            ),
            &["id in t whose id is p", "u in m whose u is p"],
        ),
        (
            View(
                "SELECT t.id, s.v FROM t, LATERAL (SELECT x AS v FROM m WHERE m.g = t.g ORDER BY x LIMIT 1) s",
            ),
            &["g, id in t whose id is p", "g, x in m whose g is the g of t whose id is p"],
        ),
        (
            View("SELECT id, x AS v FROM t UNION ALL SELECT u, x FROM m"),
            &["id, x in t whose id is p", "u, x in m whose u is p"],
        ),
        (
            View("SELECT id, x_of(g) AS v FROM t"),
            &["g, id in t whose id is p", "id, x in b whose id is the g of t whose id is p"],
        ),
        (
            View("SELECT u AS id, b.x AS v FROM m JOIN b ON b.id = ANY (m.gs)"),
            &["gs, u in m whose u is p", "id, x in b whose id is the gs of m whose u is p"],
        ),
        (View("SELECT id, to_json(t)::text AS v FROM t"), &["* in t whose id is p"]),
        (
            View("SELECT id, x AS v FROM (SELECT id, x, now() AS unused, x_of(g) AS also_unused FROM t) s"),
            &["id, x in t whose id is p"],
        ),
        (
            View("SELECT id, (SELECT count(*) FROM m) AS v FROM t"),
            &["id in t whose id is p", "rows in all of m"],
        ),
    ]);
}

#[test]
fn conditions_pin_only_where_they_must_hold() {
    assert_plans(&[
        (Function("SELECT sum(x) FROM t WHERE g = p AND x > 0"), &["g, x in t whose g is p"]),
        (
            Function("SELECT sum(x) FROM t WHERE g = p OR g IN (7, 8)"),
            &["g, x in t whose g is '7', or '8', or p"],
        ),
        (Function("SELECT sum(x) FROM t WHERE g = p OR x = p"), &["g, x in all of t"]),
        (
            Function("SELECT sum(x) FROM t WHERE p IS NULL OR g = p"),
            &["g, x in t whose g is p, or anything if p is NULL"],
        ),
        (Function("SELECT sum(x) FROM t WHERE g = p + 1"), &["g, x in t whose g is computed from p"]),
        (Function("SELECT sum(x) FROM t WHERE NOT (g = p)"), &["g, x in all of t"]),
        (
            Function("SELECT sum(x) FROM t WHERE g IN (SELECT g FROM m WHERE u = p)"),
            &["g, u in m whose u is p", "g, x in t whose g is the g of m whose u is p"],
        ),
        (
            Function("SELECT sum(x) FROM t WHERE id = p AND g NOT IN (SELECT g FROM m WHERE u = 8)"),
            &["g, id, x in t whose id is p", "g, u in m whose u is '8'"],
        ),
        (
            Function("SELECT (g IN (SELECT g FROM m))::int FROM t WHERE id = p"),
            &["g in all of m", "g, id in t whose id is p"],
        ),
        (
            Function("SELECT count(*) FROM t WHERE id = p AND NOT EXISTS (SELECT FROM m WHERE m.g = t.g)"),
            &["g in m whose g is the g of t whose id is p", "g, id in t whose id is p"],
        ),
        (
            Function("SELECT count(*) FROM t WHERE EXISTS (SELECT FROM m WHERE m.g = t.g AND u = p)"),
            &["g in t whose g is the g of m whose u is p", "g, u in m whose u is p"],
        ),
        (
            Function(
                "SELECT count(*) FROM t WHERE EXISTS (SELECT count(*) FROM m WHERE m.g = t.g AND u = p)",
            ),
            &["g in all of t", "g, u in m whose u is p"],
        ),
        (
            Function("SELECT count(*) FROM t LEFT JOIN m ON m.g = t.g AND t.id = p"),
            &["g in all of m", "g, id in all of t"],
        ),
        (
            Function("SELECT count(*) FROM t FULL JOIN m ON m.g = t.g AND t.id = p AND m.u = p"),
            &["g, id in all of t", "g, u in all of m"],
        ),
        (
            Function("SELECT count(*) FROM t JOIN m USING (g) WHERE t.x = p AND m.u = 7"),
            &["g, u in m whose g is the g of t whose x is p", "g, x in t whose x is p"],
        ),
        (
            Function("SELECT count(*) FROM t NATURAL JOIN b WHERE id = p"),
            &["id, x in b whose id is p", "id, x in t whose id is p"],
        ),
        (
            Function(
                "SELECT count(*) FROM t, m WHERE t.g = ANY (ARRAY[p, 2]) AND m.g = ANY (ARRAY[p, 2]) AND t.g = 1",
            ),
            &["g in m whose g is '2', or p", "g in t whose g is '1'"],
        ),
    ]);
}

#[test]
fn no_pin_passes_a_barrier() {
    assert_plans(&[
        (View("SELECT id, x AS v FROM (SELECT * FROM t ORDER BY x DESC LIMIT 1) s"), &["id, x in all of t"]),
        (View("SELECT id, rank() OVER (ORDER BY x) AS v FROM t"), &["id, x in all of t"]),
        (View("SELECT DISTINCT ON (g) id, x AS v FROM t ORDER BY g, x"), &["g, id, x in all of t"]),
        (View("SELECT DISTINCT ON (g) g AS id, x AS v FROM t ORDER BY g, x"), &["g, x in t whose g is p"]),
        (View("SELECT g AS id, sum(x) AS v FROM t GROUP BY ROLLUP (g)"), &["g, x in all of t"]),
        (View("SELECT max(id) AS id, g AS v FROM t GROUP BY g"), &["g, id in all of t"]),
        (
            View(
                "WITH RECURSIVE up AS (SELECT id, x FROM t WHERE g IS NULL UNION ALL SELECT t.id, up.x FROM
                 t JOIN up ON t.g = up.id) SELECT id, x AS v FROM up",
            ),
            &["g, id, x in all of t"],
        ),
        (
            View("WITH c AS (SELECT id, x FROM t) SELECT id, (SELECT sum(x) FROM c) AS v FROM c"),
            &["id in t whose id is p", "x in all of t"],
        ),
        (View("SELECT id, x AS v FROM first_in(1)"), &["id, x in all of t"]),
    ]);
}

#[test]
fn only_an_equality_that_keeps_the_spelling_pins() {
    assert_plans(&[
        (Function("SELECT count(*) FROM t WHERE k = p::text"), &["k in t whose k is p"]),
        (Function("SELECT count(*) FROM t WHERE k = lower(p::text)"), &["k in t whose k is computed from p"]),
        (Function("SELECT count(*) FROM t WHERE k::int = p"), &["k in all of t"]),
        (Function("SELECT count(*) FROM t WHERE id = 9.0"), &["id in all of t"]),
        (Function("SELECT count(*) FROM t WHERE id = '007'"), &["id in t whose id is '7'"]),
        (
            Function("SELECT count(*) FROM t JOIN m ON m.k = t.k WHERE m.u = p"),
            &["k in all of t", "k, u in m whose u is p"],
        ),
        (
            Function("SELECT count(*) FROM t JOIN m ON m.c = t.k WHERE t.id = p"),
            &["c in all of m", "id, k in t whose id is p"],
        ),
        (Function("SELECT count(*) FROM t WHERE k COLLATE blind = 'a'"), &["k in all of t"]),
        (Function("SELECT count(*) FROM t WHERE id = p ISNULL"), &["* in all of t"]),
    ]);
}

#[test]
fn names_mean_what_they_do_to_postgres() {
    assert_plans(&[
        (Function("SELECT shadowed(p)"), &["g, x in all of m"]),
        (Function("SELECT twice('1')"), &["id, x in t whose id is '1'", "x in all of b"]),
        (Function("SELECT elsewhere(p)"), &["id, x in other.b whose id is p"]),
        (Function("SELECT defaulted()"), &["id, x in b whose id is '2'"]),
        (Function("SELECT defaulted(p)"), &[]),
        (Function("SELECT count(*) FROM members(p) WHERE x = 1"), &["u, x in m whose u is p"]),
        (Function("SELECT p <+> 1"), &["id, x in all of b"]),
        (Function("SELECT sum_of_b(p)"), &["id, x in all of b"]),
        (Function("SELECT p::known"), &["id, x in all of b"]),
        (
            Function(r#"SELECT x FROM "t" /* FROM m */ WHERE ID = $1 AND k <> 'FROM m' -- FROM m"#),
            &["id, k, x in t whose id is p"],
        ),
        (Function("SELECT count(*) FROM t b WHERE b.id = p"), &["id in t whose id is p"]),
    ]);
}

#[test]
fn a_variable_is_known_only_if_it_is_set_once() {
    assert_plans(&[
        (Procedural("BEGIN RETURN (SELECT x FROM t WHERE id = p); END"), &["id, x in t whose id is p"]),
        (
            Procedural("DECLARE v int := p; BEGIN RETURN (SELECT x FROM t WHERE id = v); END"),
            &["id, x in t whose id is p"],
        ),
        (
            Procedural("DECLARE v int; BEGIN SELECT g INTO v FROM t WHERE id = p; RETURN x_of(v); END"),
            &["g, id in t whose id is p", "id, x in b whose id is the g of t whose id is p"],
        ),
        (Procedural("BEGIN p := p + 1; RETURN x_of(p); END"), &["id, x in all of b"]),
        (Procedural("BEGIN SELECT 2 INTO p; RETURN x_of(p); END"), &["id, x in all of b"]),
        (
            Procedural("DECLARE v int := p; BEGIN IF p > 1 THEN v := 1; END IF; RETURN x_of(v); END"),
            &["id, x in all of b"],
        ),
        (
            Procedural(
                "DECLARE v int := p; s int := 0; BEGIN FOR i IN 1..2 LOOP s := s + x_of(v); v := 3; END
                 LOOP; RETURN s; END",
            ),
            &["id, x in all of b"],
        ),
        (Procedural("BEGIN DECLARE p int := 3; BEGIN RETURN x_of(p); END; END"), &["id, x in all of b"]),
        (
            Procedural("BEGIN FOR p IN SELECT 3 LOOP NULL; END LOOP; RETURN x_of(p); END"),
            &["id, x in all of b"],
        ),
        (
            Procedural(
                "BEGIN RETURN (SELECT sum(10 / x) FROM t WHERE id = p); EXCEPTION WHEN OTHERS THEN RETURN
                 -1; END",
            ),
            &["id, x in all of t"],
        ),
        (
            Procedural(
                "BEGIN IF NOT EXISTS (SELECT FROM m WHERE u = p) THEN RAISE 'no %', p; END IF; RETURN 1; END",
            ),
            &["u in m whose u is p"],
        ),
    ]);
}

#[test]
fn the_clock_is_followed_where_a_column_is_compared_with_it() {
    assert_plans(&[
        (
            View("SELECT id, x AS v FROM t WHERE at <= now()"),
            &["at, id, x in t whose id is p", "the clock reaching at in t whose id is p"],
        ),
        (
            Function("SELECT count(*) FROM t WHERE g = p AND at > now() - interval '1 hour'"),
            &["at, g in t whose g is p", "the clock minus 1 hour reaching at in t whose g is p"],
        ),
        (
            Function("SELECT count(*) FROM t WHERE now() BETWEEN at AND (SELECT max(at) FROM t)"),
            &["unwatched: now()"],
        ),
        (
            Procedural(
                "DECLARE v timestamptz := now(); BEGIN RETURN (SELECT count(*) FROM t WHERE at < v); END",
            ),
            &["at in all of t", "the clock reaching at in all of t"],
        ),
        (Function("SELECT count(*) FROM t WHERE at > now() - interval '1 month'"), &["unwatched: now()"]),
        (Function("SELECT count(*) FROM t WHERE at::date = current_date"), &["unwatched: current_date"]),
        (Function("SELECT count(*) FROM t WHERE at > 'yesterday'"), &["unwatched: 'yesterday'"]),
        (Function("SELECT count(*) FROM t WHERE age(at) > '1 day'"), &["unwatched: age()"]),
        (View("SELECT id, now() AS v FROM t"), &["unwatched: now()"]),
    ]);
}

#[test]
fn what_cannot_be_seen_is_unwatched() {
    assert_plans(&[
        (
            Function("SELECT length(query_to_xml('TABLE t', true, true, '')::text)"),
            &["unwatched: query_to_xml()"],
        ),
        (Function(r#"SELECT count(*) FROM U&"\0074""#), &["unwatched: SELECT count(*) FROM U&\"\\0074\""]),
        (Function("SELECT count(*) FROM pg_class"), &["unwatched: pg_catalog.pg_class"]),
        (Function("SELECT (random() * p)::int"), &["unwatched: random()"]),
        (Function("SELECT current_setting('port')::int"), &["unwatched: current_setting()"]),
        (Function("SELECT length(current_user)"), &["unwatched: current_user()"]),
        (
            Function("SELECT count(*) FROM t TABLESAMPLE SYSTEM (50)"),
            &["unwatched: system()", "unwatched: tablesample"],
        ),
        (
            Procedural("DECLARE v int; BEGIN EXECUTE 'SELECT 1' INTO v; RETURN v; END"),
            &["unwatched: EXECUTE 'SELECT 1' INTO v"],
        ),
    ]);
}
