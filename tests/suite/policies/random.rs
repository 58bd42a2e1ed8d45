//! Random policies, roles, grants, helpers and rows, read strictly by several users through two gateways. Plain SQL under
//! each user's role is the judge. `SEED` and `ROUNDS` in the environment choose another run.

use fastrand::Rng;

use super::*;
use crate::sql::random::{setting, sorted};

const SETTINGS: &str = "
    policies.roles = ['worker', 'manager']
    policies.anonymous_role = 'visitor'
    policies.settings = { 'app.tier' = 'app.tier' }
    resources.m.key = ['u', 'g']
    resources.of_group.function = 'of_group'
    resources.of_group.read = 'policy'";

/// Each has a role, a subject and a tier. The first sends no token.
const USERS: [(&str, u32, u32); 6] = [
    ("visitor", 0, 0),
    ("worker", 1, 1),
    ("worker", 2, 1),
    ("worker", 3, 2),
    ("manager", 1, 2),
    ("worker", 1, 3),
];

/// A path, and the SQL for its rows. In both, `#` stands for a value.
const READS: [(&str, &str); 16] = [
    ("/t?g=eq.#", "SELECT * FROM t WHERE g = #"),
    ("/t?g=in.(1,#)&select=id,g", "SELECT id, g FROM t WHERE g IN (1, #)"),
    ("/t?x=eq.#", "SELECT * FROM t WHERE x = #"),
    ("/t?id=eq.#", "SELECT * FROM t WHERE id = #"),
    ("/t?select=id&order=id&limit=#", "SELECT id FROM t ORDER BY id LIMIT #"),
    ("/c?t=eq.#", "SELECT * FROM c WHERE t = #"),
    ("/c?u=lte.#", "SELECT * FROM c WHERE u <= #"),
    ("/m?u=eq.#", "SELECT * FROM m WHERE u = #"),
    (
        "/t?g=eq.#&select=id,c(id,x)",
        "SELECT id, ARRAY(SELECT jsonb_build_object('id', c.id, 'x', c.x) FROM c WHERE c.t = t.id ORDER BY c.id) AS c \
         FROM t WHERE g = #",
    ),
    (
        "/c?x=eq.#&select=id,parent:t(x)",
        "SELECT id, (SELECT jsonb_build_object('x', t.x) FROM t WHERE t.id = c.t) AS parent FROM c WHERE x = #",
    ),
    (
        "/t?select=id,c!inner()&c.t=eq.#",
        "SELECT id FROM t WHERE EXISTS (SELECT FROM c WHERE c.t = t.id AND c.t = #)",
    ),
    (
        "/c?select=id,t!inner()&t.g=eq.#",
        "SELECT id FROM c WHERE EXISTS (SELECT FROM t WHERE t.id = c.t AND g = #)",
    ),
    (
        "/t?g=eq.#&select=id,c()&c=is.null",
        "SELECT id FROM t WHERE g = # AND NOT EXISTS (SELECT FROM c WHERE c.t = t.id)",
    ),
    ("/kept?g=eq.#", "SELECT * FROM kept WHERE g = #"),
    ("/kept?id=eq.#", "SELECT * FROM kept WHERE id = #"),
    ("/rpc/of_group?p=#", "SELECT * FROM of_group(#)"),
];

/// Conditions for any table, where `@` is the table, and `~` the column that has its group or its parent.
const OF_ANY_TABLE: [&str; 12] = [
    "true",
    "u = me()",
    "u = (SELECT me())",
    "x = #",
    "x IS NULL",
    "x <= nullif(current_setting('app.tier', true), '')::int",
    "~ = (claims() -> 'app' ->> 'tier')::int",
    "claims() ->> 'role' = 'manager'",
    "claims() @> '{\"sub\": \"#\"}'",
    "current_user = 'worker'",
    "~ IN (SELECT my_groups())",
    "~ = ANY (ARRAY(SELECT my_groups()))",
];
/// These read `m` under its own policies.
const THROUGH_MEMBERS: [&str; 7] = [
    "belongs(~)",
    "belongs(~)",
    "belongs(#)",
    "belongs(x)",
    "~ IN (SELECT g FROM m WHERE m.u = me())",
    "EXISTS (SELECT FROM m WHERE m.g = @.~ AND m.u = me() AND m.x >= @.x)",
    "NOT EXISTS (SELECT FROM m WHERE m.u = @.u AND m.x = #)",
];
const THROUGH_PARENT: [&str; 3] = [
    "EXISTS (SELECT FROM t WHERE t.id = c.t)",
    "c.t IN (SELECT id FROM t WHERE t.u = me())",
    "belongs((SELECT g FROM t WHERE t.id = c.t))",
];
const HELPERS: [&str; 4] = [
    "LANGUAGE sql STABLE AS 'SELECT EXISTS (SELECT FROM m WHERE g = p AND u = me())'",
    "LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN RETURN EXISTS (SELECT FROM m WHERE g = p AND u = me() AND x <> #); END'",
    "LANGUAGE plpgsql SECURITY DEFINER AS 'DECLARE rank int; BEGIN SELECT x INTO rank FROM m WHERE g = p AND u = me(); \
     IF NOT FOUND THEN RETURN p = #; END IF; RETURN rank > 1; END'",
    "LANGUAGE sql SECURITY DEFINER AS 'SELECT p IN (SELECT my_groups())'",
];
/// `%` stands for a role.
const RIGHTS: [&str; 14] = [
    "REVOKE SELECT ON @ FROM %",
    "REVOKE SELECT ON t FROM %; GRANT SELECT (id, g) ON t TO %",
    "GRANT SELECT ON m, t, c TO %",
    "GRANT SELECT ON m, t, c TO visitor, worker, manager",
    "GRANT worker TO manager",
    "REVOKE worker FROM manager",
    "ALTER ROLE % BYPASSRLS",
    "ALTER ROLE visitor NOBYPASSRLS; ALTER ROLE worker NOBYPASSRLS; ALTER ROLE manager NOBYPASSRLS",
    "ALTER TABLE @ DISABLE ROW LEVEL SECURITY",
    "ALTER TABLE t ENABLE ROW LEVEL SECURITY; ALTER TABLE c ENABLE ROW LEVEL SECURITY",
    "ALTER TABLE @ OWNER TO manager",
    "ALTER TABLE @ FORCE ROW LEVEL SECURITY",
    "ALTER FUNCTION of_group SECURITY DEFINER",
    "ALTER FUNCTION of_group SECURITY INVOKER",
];
/// `?` stands for a value or NULL, and `$` for one of more ids.
const WRITES: [&str; 12] = [
    "INSERT INTO m VALUES (#, #, ?) ON CONFLICT DO NOTHING",
    "INSERT INTO t VALUES ($, ?, ?, ?) ON CONFLICT DO NOTHING",
    "INSERT INTO c SELECT $, (SELECT id FROM t WHERE id = #), ?, ? ON CONFLICT DO NOTHING",
    "INSERT INTO m VALUES (#, #, ?) ON CONFLICT (u, g) DO UPDATE SET x = excluded.x",
    "DELETE FROM m WHERE u = # AND g = #",
    "DELETE FROM t WHERE id = $ AND x = #",
    "DELETE FROM c WHERE id = $",
    "UPDATE t SET g = ? WHERE id = $",
    "UPDATE t SET u = ? WHERE id = $",
    "UPDATE @ SET x = ? WHERE u = # AND x IS DISTINCT FROM #",
    "UPDATE c SET t = (SELECT id FROM t WHERE id = #) WHERE id = $",
    "UPDATE c SET u = ? WHERE id = $",
];
const TABLES: [&str; 3] = ["m", "t", "c"];

struct Changes(Rng);

impl Changes {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.0.usize(..choices.len())]
    }

    fn fill(&mut self, template: &str, table: &str) -> String {
        let role = self.pick(&["visitor", "worker", "manager"]);
        let fill = |letter: char| match letter {
            '#' => self.0.u32(1..=3).to_string(),
            '$' => self.0.u32(1..=6).to_string(),
            '?' => self.pick(&["1", "2", "3", "1", "2", "3", "NULL"]).into(),
            '@' if template.contains("@>") => "@".into(),
            '@' => table.into(),
            '~' => if table == "c" { "t" } else { "g" }.into(),
            '%' => role.into(),
            other => other.into(),
        };
        template.chars().map(fill).collect()
    }

    fn one_of(&mut self, templates: &[&str]) -> String {
        let (template, table) = (self.pick(templates), self.pick(&TABLES));
        self.fill(template, table)
    }

    fn condition(&mut self, table: &str, depth: u32) -> String {
        let choices = match (table, self.0.u32(..8)) {
            (_, kind @ 0..3) if depth > 0 => {
                let (one, other) = (self.condition(table, depth - 1), self.condition(table, depth - 1));
                return format!("({one} {} {other})", if kind == 0 { "AND" } else { "OR" });
            }
            ("c", 3) => &THROUGH_PARENT[..],
            ("t" | "c", 3..6) => &THROUGH_MEMBERS,
            _ => &OF_ANY_TABLE,
        };
        let template = self.pick(choices);
        self.fill(template, table)
    }

    /// Replaces or drops one of three policies of `table`. Only the third may be restrictive.
    fn policy(&mut self, table: &str, number: u32) -> String {
        let drop = format!("DROP POLICY IF EXISTS p{number} ON {table}");
        if number > 0 && self.0.bool() {
            return drop;
        }
        let kind = if number == 2 { "RESTRICTIVE" } else { "PERMISSIVE" };
        let roles = self.pick(&["PUBLIC", "PUBLIC", "worker", "worker, keeper", "worker, manager"]);
        let condition = self.condition(table, 2 - number / 2);
        format!(
            "{drop}; CREATE POLICY p{number} ON {table} AS {kind} FOR SELECT TO {roles} USING ({condition})"
        )
    }

    fn helper(&mut self) -> String {
        format!("CREATE OR REPLACE FUNCTION belongs(p int) RETURNS bool {}", self.one_of(&HELPERS))
    }

    fn next(&mut self) -> String {
        let (table, number) = (self.pick(&["m", "t", "t", "c"]), self.0.u32(..3));
        match self.0.u32(..24) {
            0..3 => self.policy(table, number),
            3 => self.helper(),
            4 | 5 => self.one_of(&RIGHTS),
            _ => self.one_of(&WRITES),
        }
    }
}

fn own_claims((role, subject, tier): (&str, u32, u32)) -> Value {
    if subject == 0 {
        return json!({ "role": role });
    }
    json!({ "role": role, "sub": subject.to_string(), "app": { "tier": tier } })
}

#[test]
fn every_user_gets_what_plain_sql_gives_their_role() {
    let (seed, rounds) = (setting("SEED", 1), setting("ROUNDS", 50));
    let world = with_login(World::with_redis(), include_str!("random.sql"));
    let (mut changes, mut session) = (Changes(Rng::with_seed(seed)), world.session());
    let mut history = vec![changes.helper()];
    history.extend((0..30).map(|_| changes.one_of(&WRITES[..3])));
    history.extend(TABLES.map(|table| changes.policy(table, 0)));
    // No change replaces this one, so there is often a pass.
    history
        .push(changes.one_of(&["CREATE POLICY joined ON t TO worker, manager USING (belongs(g) OR u = #)"]));
    session.run(&format!("SET client_min_messages = error; SET jit = off; {}", history.join(";")));
    if world.version() >= 15 && seed % 2 == 0 {
        session.run("ALTER VIEW kept SET (security_invoker)");
    }

    let (mut requests, mut questions) = (Vec::new(), Vec::new());
    for ((path, sql), value) in READS.iter().flat_map(|read| ["1", "2", "3"].map(|value| (read, value))) {
        for user @ (role, subject, tier) in USERS {
            let (path, own) = (path.replace('#', value), own_claims(user));
            let request = Request::get(&path).strict();
            let token = sign(&claims(Value::Null, own.clone()), SECRET);
            requests.push((user, path, if subject == 0 { request } else { request.bearer(&token) }));
            let (tier, sql) =
                (if subject == 0 { String::new() } else { tier.to_string() }, sql.replace('#', value));
            questions.push(format!("judge('{role}', '{own}', '{tier}', $${sql}$$)"));
        }
    }
    let fleet = [(); 2].map(|()| Levee::start(serving(&world, &["m", "t", "c", "kept"]).with(SETTINGS)));
    let (mut denials, mut with_rows) = (0, 0);
    for round in 0..rounds {
        history.push(changes.next());
        let (change, levee) = (&history[history.len() - 1], &fleet[usize::from(round % 4 == 3)]);
        let plain = session.run(&format!("{change}; SELECT to_jsonb(ARRAY[{}])", questions.join(",")));
        let plain: Vec<Value> = serde_json::from_str(&plain).unwrap();
        let replies = in_parallel(USERS.len(), |user| {
            let (mut client, own) =
                (levee.client(), requests.iter().zip(&plain).skip(user).step_by(USERS.len()));
            own.map(|((user, path, request), plain)| (user, path, plain, client.send(request.clone())))
                .collect::<Vec<_>>()
        });
        for (user, path, plain, reply) in replies.into_iter().flatten() {
            let is_alike = match plain == "denied" {
                true => [401, 403].contains(&reply.status),
                false => reply.status == 200 && sorted(&reply.json()) == sorted(plain),
            };
            let history = history.iter().filter(|sql| !sql.starts_with("INSERT"));
            assert!(
                is_alike,
                "{:#?}\nseed {seed}, round {round}: {user:?} reads {path} after {change}\n{reply:?}\n{plain}",
                Vec::from_iter(history)
            );
            denials += usize::from(plain == "denied");
            with_rows += usize::from(plain.get(0).is_some());
        }
    }
    let (compared, loads) = (requests.len() * rounds as usize, world.calls("/* levee query */") as usize);
    let shared = world.calls("/* levee query */%levee.server()");
    println!(
        "{compared} replies: {with_rows} with rows, {denials} denials, {loads} loads, {shared} of them shared"
    );
    assert!(with_rows > compared / 10 && loads < compared * 3 / 4, "{with_rows} with rows, {loads} loads");
}
