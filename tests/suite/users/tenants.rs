//! Random tenants, members, reads and writes on two gateways, held against plain SQL statements of each rule.

use std::thread;

use fastrand::Rng;

use crate::harness::*;
use crate::users::access::{SECRET, claims, guarded, sign};

const USERS: u32 = 5;
const ORGS: u32 = 4;
/// Of each table. Ids are drawn from a few more, so that some name no row.
const ROWS: u32 = 16;

/// Each row has a `ref` that names it, wherever in a reply it is. Foreign keys cross between organisations.
const TABLES: &str = "
    CREATE TABLE members (user_id int, org int, active bool, PRIMARY KEY (user_id, org));
    CREATE TABLE projects (id serial PRIMARY KEY, org int, points int,
        ref text GENERATED ALWAYS AS ('projects/' || id::text) STORED);
    CREATE TABLE tasks (id serial PRIMARY KEY, org int, points int, parent int REFERENCES projects ON DELETE SET NULL,
        ref text GENERATED ALWAYS AS ('tasks/' || id::text) STORED);
    CREATE TABLE notes (id serial PRIMARY KEY, org int, points int, parent int REFERENCES projects ON DELETE SET NULL,
        ref text GENERATED ALWAYS AS ('notes/' || id::text) STORED);
    CREATE TABLE posts (id serial PRIMARY KEY, org int, points int, parent int REFERENCES projects ON DELETE SET NULL,
        ref text GENERATED ALWAYS AS ('posts/' || id::text) STORED);
";
const BY_MEMBER: &str = "member = { table = 'members', user = 'user_id', group = 'org', where = 'active' }";
const CHILDREN: [&str; 3] = ["tasks", "notes", "posts"];

fn settings() -> String {
    let common = "owner = 'org'\nfilter = ['org', 'points']\nsort = ['points']\ncount = true";
    let child = format!(
        "{common}\ncolumns = ['id', 'ref', 'org', 'points', 'parent']\nembed = ['projects']
         user_methods = ['POST', 'PATCH', 'DELETE']\nuser_writable = ['org', 'points', 'parent']"
    );
    format!(
        "feed.max_lag = '400ms'
         [resources.projects]\n{common}\ncolumns = ['id', 'ref', 'org', 'points']\nembed = {CHILDREN:?}
         read = 'owner'\n{BY_MEMBER}\nwhere = 'points > 0'
         [resources.tasks]\n{child}\nread = 'owner'\n{BY_MEMBER}
         [resources.notes]\n{child}\nread = 'owner'\nclaim = 'app.orgs'
         [resources.posts]\n{child}\nread = 'public'"
    )
}

struct User {
    id: u32,
    claimed: Vec<u32>,
    token: String,
}

impl User {
    fn new(id: u32, rng: &mut Rng) -> Self {
        let claimed: Vec<_> = (1..=ORGS).filter(|_| rng.u8(..3) == 0).collect();
        let token = sign(&claims(json!(id.to_string()), json!({ "app": { "orgs": claimed } })), SECRET);
        Self { id, claimed, token }
    }

    /// SQL for the array of owners whose rows of `table` are theirs.
    fn scope(&self, table: &str) -> String {
        match table {
            "notes" => format!("ARRAY{:?}::int[]", self.claimed),
            "posts" => format!("ARRAY[{}]", self.id),
            _ => format!("ARRAY(SELECT org FROM members WHERE user_id = {} AND active)", self.id),
        }
    }

    /// SQL for the rows of `table` that they may read.
    fn readable(&self, table: &str) -> String {
        let served = if table == "projects" { " AND points > 0" } else { "" };
        match table {
            "posts" => "(TABLE posts)".into(),
            _ => format!("(SELECT * FROM {table} WHERE org = ANY ({}){served})", self.scope(table)),
        }
    }
}

/// A path, and the same in SQL.
struct Read {
    table: &'static str,
    path: String,
    /// Holds for the rows that it asks for.
    condition: String,
    embedded: Option<&'static str>,
    /// Of a list, which is counted too.
    limit: Option<u32>,
}

impl Read {
    fn new(rng: &mut Rng) -> Self {
        let child = CHILDREN[rng.usize(..3)];
        let (table, other) = if rng.u8(..3) == 0 { ("projects", child) } else { (child, "projects") };
        let ([a, b, c], org, points) = ([(); 3].map(|()| id(rng)), rng.u32(1..=ORGS), rng.u32(..5));
        let (path, condition) = match rng.u8(..6) {
            0 => (format!("/{a}?"), format!("id = {a}")),
            1 if a != b && b != c && a != c => {
                (format!("?ids={a},{b},{c}&"), format!("id IN ({a}, {b}, {c})"))
            }
            2 => (format!("?org=eq.{org}&"), format!("org = {org}")),
            3 => (format!("?org=not.in.({org})&"), format!("org <> {org}")),
            4 => (
                format!("?or=(org.eq.{org},points.gt.{points})&"),
                format!("(org = {org} OR points > {points})"),
            ),
            _ => (format!("?points=gte.{points}&"), format!("points >= {points}")),
        };
        let limit = (!condition.starts_with("id")).then(|| rng.u32(1..=ROWS));
        let embedded = rng.bool().then_some(other);
        let parameters = [
            limit.map(|limit| format!("order=points&limit={limit}")),
            embedded.map(|other| format!("select=ref,{other}(ref)")),
        ];
        let path =
            format!("/{table}{path}{}", parameters.into_iter().flatten().collect::<Vec<_>>().join("&"));
        Self { table, path: path.trim_end_matches(['?', '&']).into(), condition, embedded, limit }
    }

    /// Asserts that the reply holds and counts exactly the rows that SQL gives the user.
    fn check(&self, levee: &Levee, sql: &mut Session, user: &User, consistency: &str) -> Reply {
        let request = Request::get(&self.path).bearer(&user.token).header("Levee-Consistency", consistency);
        let reply =
            levee.send(if self.limit.is_some() { request.header("Prefer", "count=exact") } else { request });
        let context = format!("{} for user {}: {reply:?}", self.path, user.id);
        assert!([200, 206, 404].contains(&reply.status), "{context}");

        let matching = format!("FROM {} r WHERE {}", user.readable(self.table), self.condition);
        let limit = self.limit.unwrap_or(ROWS);
        let mut query = format!(
            "WITH page AS (SELECT * {matching} ORDER BY points, id LIMIT {limit}) SELECT ref FROM page"
        );
        if let Some(other) = self.embedded {
            let joined = if other == "projects" { "e.id = page.parent" } else { "e.parent = page.id" };
            query +=
                &format!(" UNION ALL SELECT e.ref FROM page JOIN {} e ON {joined}", user.readable(other));
        }
        let mut expected: Vec<_> = sql.run(&query).lines().map(String::from).collect();
        let mut shown: Vec<_> = reply
            .body
            .split("\"ref\":\"")
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap().to_owned())
            .collect();
        expected.sort();
        shown.sort();
        assert_eq!(shown, expected, "{context}");
        if self.limit.is_some() {
            let total = reply.header("content-range").unwrap().split_once('/').unwrap().1;
            assert_eq!(total, sql.run(&format!("SELECT count(*) {matching}")), "{context}");
        }
        reply
    }
}

fn id(rng: &mut Rng) -> u32 {
    rng.u32(1..=ROWS + 2)
}

/// Sends a write, and asserts that it is applied if and only if SQL allows it. Returns its status.
fn check_write(levee: &Levee, sql: &mut Session, user: &User, rng: &mut Rng) -> u16 {
    let (table, method) = (CHILDREN[rng.usize(..3)], ["POST", "PATCH", "PATCH", "DELETE"][rng.usize(..4)]);
    let (row, points, scope) = (id(rng), rng.u32(..5), user.scope(table));
    let [org, parent] =
        [rng.u32(1..=ORGS), id(rng)].map(|value| (method != "DELETE" && rng.u8(..3) == 0).then_some(value));

    let (mut body, mut verdicts) = (json!({ "points": points }), Vec::new());
    let stored = format!("FROM {table} WHERE id = {row} AND '{method}' <> 'POST'");
    if method != "POST" {
        verdicts.push(format!("WHEN NOT EXISTS (SELECT {stored} AND org = ANY ({scope})) THEN 404"));
    }
    if let Some(org) = org {
        body["org"] = org.into();
        verdicts.push(format!("WHEN {org} <> ALL ({scope}) THEN 403"));
    } else if method == "POST" {
        verdicts
            .push(format!("WHEN cardinality({scope}) = 0 THEN 403 WHEN cardinality({scope}) > 1 THEN 422"));
    }
    if let Some(parent) = parent {
        body["parent"] = parent.into();
        let allowed = format!("SELECT id FROM {} p UNION SELECT parent {stored}", user.readable("projects"));
        verdicts.push(format!("WHEN {parent} IN ({allowed}) IS NOT TRUE THEN 409"));
    }
    let (path, applied) = match method {
        "POST" => (format!("/{table}"), 201),
        _ => (format!("/{table}/{row}"), if method == "PATCH" { 200 } else { 204 }),
    };
    let expected = sql.run(&format!("SELECT CASE {} ELSE {applied} END", verdicts.join(" ")));

    sql.run(&format!("DROP TABLE IF EXISTS earlier; CREATE TEMPORARY TABLE earlier AS TABLE {table}"));
    let reply = levee.send(Request::new(method, &path).bearer(&user.token).json(&body));
    let context = format!("{method} {path} {body} by user {}: {reply:?}", user.id);
    assert_eq!(reply.status.to_string(), expected, "{context}");
    let differing =
        format!("((TABLE earlier EXCEPT TABLE {table}) UNION (TABLE {table} EXCEPT TABLE earlier)) d");
    let is_allowed = format!(
        "{} AND org = ANY ({scope}) AND (id = {row} OR '{method}' = 'POST')",
        reply.status == applied
    );
    let wrong = sql.run(&format!("SELECT ref FROM {differing} WHERE ({is_allowed}) IS NOT TRUE"));
    assert_eq!(wrong, "", "{context}");
    reply.status
}

/// What the application does behind Levee's back.
fn change(rng: &mut Rng) -> String {
    let (user, org, row) = (rng.u32(1..=USERS), rng.u32(1..=ORGS), id(rng));
    match rng.u8(..6) {
        0 => format!("DELETE FROM members WHERE user_id = {user} AND org = {org}"),
        1 => format!("UPDATE {} SET org = {org} WHERE id = {row}", CHILDREN[rng.usize(..3)]),
        2 => format!("UPDATE projects SET org = {org}, points = {} WHERE id = {row}", rng.u8(..3)),
        _ => format!(
            "INSERT INTO members VALUES ({user}, {org}, true)
             ON CONFLICT (user_id, org) DO UPDATE SET active = NOT members.active"
        ),
    }
}

fn fill(sql: &mut Session, rng: &mut Rng) {
    for _ in 0..ROWS {
        sql.run(&format!(
            "INSERT INTO projects (org, points) VALUES ({}, {})",
            rng.u32(1..=ORGS),
            rng.u8(..5)
        ));
    }
    for table in CHILDREN.repeat(ROWS as usize) {
        let (org, points, parent) = (rng.u32(1..=ORGS), rng.u8(..5), rng.u32(1..=ROWS));
        sql.run(&format!("INSERT INTO {table} (org, points, parent) VALUES ({org}, {points}, {parent})"));
    }
    (0..20).for_each(|_| drop(sql.run(&change(rng))));
}

/// `SEED` tries other tenants and requests.
#[test]
fn no_reply_holds_counts_or_changes_a_row_that_the_rule_denies() {
    let seed = std::env::var("SEED").map_or(8, |seed| seed.parse().unwrap());
    let (world, rng) = (World::with_redis(), &mut Rng::with_seed(seed));
    let sql = &mut world.session();
    sql.run(&format!("SET client_min_messages = warning; {TABLES}"));
    fill(sql, rng);
    let config = guarded(&world, &settings());
    let gateways = [(); 2].map(|()| Levee::start(config.clone()));
    let users: Vec<_> = (1..=USERS).map(|id| User::new(id, rng)).collect();
    let reads: Vec<_> = (0..24).map(|_| Read::new(rng)).collect();

    let (mut statuses, mut sources) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        // Each gateway keeps its entries from the rounds before, and from the other users and the service.
        for (read, levee) in reads.iter().flat_map(|read| gateways.iter().map(move |levee| (read, levee))) {
            levee.send(Request::get(&read.path).authorised());
            for user in &users {
                let reply = read.check(levee, sql, user, "bounded");
                sources.extend(reply.header("cache-status").map(String::from));
            }
        }
        // Writes and strict reads are exact at once, and the others once the bound has passed.
        for _ in 0..40 {
            if rng.u8(..4) == 0 {
                sql.run(&change(rng));
            }
            let user = &users[rng.usize(..users.len())];
            statuses.push(check_write(&gateways[rng.usize(..2)], sql, user, rng));
            reads[rng.usize(..reads.len())].check(&gateways[rng.usize(..2)], sql, user, "strict");
        }
        thread::sleep(config.max_lag());
    }
    for status in [200, 201, 204, 403, 404, 409, 422] {
        assert!(statuses.contains(&status), "no write got a {status}");
    }
    for tier in ["local", "redis"] {
        assert!(sources.contains(&format!("levee; hit; detail={tier}")), "no read was a hit in {tier}");
    }
}
