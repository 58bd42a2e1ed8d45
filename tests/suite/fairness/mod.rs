//! No table and no client can use up what the others need.

mod bytes;
mod connections;
mod streams;

use crate::harness::*;
use crate::queries::{shop, with_shop};
use crate::users::access::{SECRET, user};

/// Row 1 of `documents` is of an organisation that every user is a member of.
const TABLES: &str = "
    CREATE TABLE members (user_id int, org int, PRIMARY KEY (user_id, org));
    INSERT INTO members SELECT n, 1 FROM generate_series(1, 100) n;
    CREATE TABLE documents (id int PRIMARY KEY, org int, name text);
    INSERT INTO documents VALUES (1, 1, 'shared');
";

const SETTINGS: &str = "
    server.trusted_proxies = ['127.0.0.1/32']
    auth.issuer = 'https://login.example'
    auth.audience = 'shop'
    resources.items.live = true

    [resources.documents]
    columns = ['id', 'name']
    read = 'owner'
    owner = 'org'
    member = { table = 'members', user = 'user_id', group = 'org' }
";

/// The shop of the tests of queries, with members. A request says [`from`] which address it is.
fn open_shop(sql: &str, more: &str) -> (World, Levee) {
    let world = with_shop(World::new());
    world.sql(&format!("{TABLES}{sql}"));
    let levee = Levee::start(shop(&world, SETTINGS).set("auth.jwt_secret", SECRET).with(more));
    (world, levee)
}

/// Two resources with long texts, in which a [`slow_search`] outlasts the timeout.
fn open_texts() -> (World, Levee) {
    let texts =
        "CREATE TABLE texts AS SELECT n AS id, repeat('a', 100000) AS body FROM generate_series(1, 200) n;
                 ALTER TABLE texts ADD PRIMARY KEY (id); CREATE TABLE more_texts (LIKE texts INCLUDING ALL);
                 INSERT INTO more_texts TABLE texts";
    let searched = "columns = ['id', 'body']\nread = 'public'\nfilter = ['body']\nlive = true";
    open_shop(
        texts,
        &format!(
            "database.timeout = '15s'\n[resources.texts]\n{searched}\n[resources.more_texts]\n{searched}"
        ),
    )
}

fn slow_search(resource: &str, number: u32) -> String {
    format!("/{resource}?select=id&body=ilike.*{}{number}", "a".repeat(900))
}

/// A GET of the client with this number.
fn from(client: u32, path: impl AsRef<str>) -> Request {
    Request::get(path.as_ref()).header("X-Forwarded-For", &format!("192.0.2.{client}"))
}

/// Each of these members needs a query for their membership, as they have not been seen before.
#[track_caller]
fn assert_members_read(levee: &Levee) {
    for member in 1..=10 {
        assert_eq!(levee.send(from(200, "/documents/1").bearer(&user(member))).name(), "shared");
    }
}
