//! `levee verify` on lists and embedded documents.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::harness::*;

const REVIEWS: &str = "
    CREATE TABLE reviews (
        id int PRIMARY KEY, product_id bigint REFERENCES products, body text,
        author bigint REFERENCES users, editor bigint REFERENCES users, reply_to int REFERENCES reviews
    );
    INSERT INTO reviews SELECT n, 1 + n % 3, 'fine', 1, 2, nullif(n - 1, 0) FROM generate_series(1, 9) n;
    UPDATE products SET name = 'a&b=c, 100% #1+' WHERE id = 1";

const LISTS: &str = "
    feed.max_lag = '500ms'
    [resources.products]
    filter = ['name', 'stock', 'price']
    sort = ['price']
    max_rows = 20
    count = true
    embed = ['reviews']
    [resources.reviews]
    columns = ['id', 'body']
    read = 'service'
    embed = ['users', 'reviews']";

fn shop() -> (World, Levee) {
    let world = World::new();
    world.sql(REVIEWS);
    let levee = world.levee(LISTS);
    (world, levee)
}

/// Changes rows so that no gateway hears of it.
fn change_unseen(world: &World, sql: &str) {
    world.sql(&format!("BEGIN; {sql}; DELETE FROM levee.log_1; COMMIT"));
}

#[test]
fn verify_samples_pages_and_embeddings_and_reports_those_that_stay_wrong() {
    let (world, levee) = shop();
    let output = levee.run(&["verify", "--limit", "0"]).succeeds();
    // With and without its count: two orders, two pins, one `in` and one embedding.
    assert!(output.contains("products: 12 queries compared, 0 differ"), "{output}");
    // The author, the editor, the replies and what is replied to.
    assert!(output.contains("reviews: 4 queries compared, 0 differ"), "{output}");

    change_unseen(
        &world,
        "UPDATE products SET price = 1 WHERE id = 900; UPDATE reviews SET body = 'bad' WHERE id = 9",
    );
    let output = levee.run(&["verify", "--limit", "0", "products"]).fails_with(&["4 queries differ"]);
    let differing: Vec<_> =
        output.lines().filter_map(|line| line.strip_suffix(" differs from Postgres")).collect();
    let (sorted, embedding) = ("products?order=price", "products?select=*,reviews(*)&limit=16");
    let counted = |path| format!("{path} with its count");
    assert_eq!(differing, [sorted, &counted(sorted), embedding, &counted(embedding)]);
}

#[test]
fn verify_takes_single_reads_and_compares_their_counts_too() {
    let (world, levee) = shop();
    let (page, row) =
        ("products?stock=eq.100&limit=2", "/products/1?select=name,reviews(body,users!editor(name))");
    let others =
        ["products/5000?select=id", "products?ids=2,5000&select=id", "products?offset=2000", "users/1"];
    let output = levee.run(&[&["verify", page, row], &others[..]].concat()).succeeds();
    assert_eq!(output.matches(" is as in Postgres").count(), 6, "{output}");

    change_unseen(&world, "DELETE FROM products WHERE id = 900; UPDATE users SET name = 'new' WHERE id = 2");
    let expected =
        [&format!("{page} with its count differs"), &format!("{} differs", &row[1..]), "2 queries differ"];
    levee.run(&["verify", page, row]).fails_with(&expected);

    levee
        .run(&["verify", "products?colour=eq.red"])
        .fails_with(&["products?colour=eq.red", "name, stock, price"]);
    levee.run(&["verify", "users?name=eq.x"]).fails_with(&["has no lists"]);
}

#[test]
fn verify_does_not_report_a_list_that_keeps_changing() {
    let (world, levee) = shop();
    let busy = |_| drop(world.sql("UPDATE products SET price = price + 1 WHERE id < 30"));
    let output = meanwhile(busy, || levee.run(&["verify", "--limit", "0", "products"]).succeeds());
    assert!(output.contains("products: 12 queries compared, 0 differ"), "{output}");
}

/// Starts a proxy of `levee` that leaves the last row out of each list with an `in`, and gives its URL.
fn proxy_that_loses_a_row(levee: &Levee) -> String {
    let (listener, gateway) = (TcpListener::bind("127.0.0.1:0").unwrap(), levee.address());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let mut rows = Client::connect(gateway).unwrap().send(path).is(200).json();
            if path.contains("=in.") {
                rows.as_array_mut().unwrap().pop();
            }
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{rows}");
        }
    });
    url
}

#[test]
fn verify_finds_a_list_that_lacks_the_row_of_one_partition() {
    let world = World::new();
    world.sql(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE t_low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE t_rest PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (2), (3), (50)",
    );
    let levee = world
        .levee("feed.max_lag = '500ms'\n[resources.t]\ncolumns = ['id']\nread = 'public'\nfilter = ['id']");
    levee.run(&["verify", "t", "--url", &proxy_that_loses_a_row(&levee)]).fails_with(&[
        "t: 3 rows compared, 0 differ",
        "t?id=in.(2,50) differs",
        "3 queries compared, 1 differ",
    ]);
}

#[test]
fn verify_sends_none_of_the_gateways_statements() {
    let (world, levee) = shop();
    // A role of its own tells its statements from the gateway's.
    world.sql("CREATE ROLE judge LOGIN SUPERUSER");
    let config = levee.config.clone().set("database.url", world.postgres.url_for("judge", "postgres"));
    let output = config.run(&["verify"]).succeeds();
    assert!(output.contains("products: 1000 rows compared, 0 differ"), "{output}");
    let users = world.sql(
        "SELECT DISTINCT userid::regrole FROM stats.pg_stat_statements WHERE query ~ '/\\* levee (load|query|scan) '",
    );
    assert_eq!(users, "postgres");
}

#[test]
fn verify_walks_every_key_of_a_table_with_odd_types_a_where_and_a_column_that_it_may_not_read() {
    let world = World::new();
    world.sql(
        r#"CREATE SCHEMA far; CREATE EXTENSION citext SCHEMA far; CREATE TYPE size AS ENUM ('s', 'm');
           CREATE DOMAIN fit AS size;
           CREATE TABLE "odd one" (mail far.citext, day date, fit fit, big int8[], secret text, PRIMARY KEY (day, mail, fit));
           INSERT INTO "odd one" SELECT CASE n % 2 WHEN 0 THEN 'A/' ELSE 'a%' END || n, '2024-01-01'::date + n % 3, 'm',
               ARRAY[n] FROM generate_series(1, 40) n;
           CREATE ROLE judge LOGIN; GRANT USAGE ON SCHEMA far TO judge"#,
    );
    let config = world.config().without("resources").with(
        r#"[resources.odd]
           table = 'odd one'
           key = ['mail', 'day', 'fit']
           columns = ['mail', 'day', 'fit', 'big']
           as_string = ['big']
           where = '"odd one".big[1] > 4 -- not the first'
           filter = ['mail', 'day', 'fit', 'big']
           read = 'public'"#,
    );
    world.sql(&config.run(&["migrate", "--print", "--role", "judge"]).succeeds());
    world.sql(
        r#"REVOKE SELECT ON "odd one" FROM judge; GRANT SELECT (mail, day, fit, big) ON "odd one" TO judge"#,
    );
    let levee = Levee::start(config.set("database.url", world.postgres.url_for("judge", "postgres")));
    let output = levee
        .run(&["verify", "odd", "odd?mail=in.(a/6,A%257)", "odd?mail=like.a/1*&big=ov.{10,12}"])
        .succeeds();
    assert!(
        output.contains("odd: 36 rows compared, 0 differ") && output.contains("odd: 4 queries"),
        "{output}"
    );
}
