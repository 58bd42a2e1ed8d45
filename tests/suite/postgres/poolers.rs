//! Behind PgBouncer everything works, and nothing of Levee's stays in a session that others use.

use levee::sandbox::{Daemon, Home, Port};

use crate::harness::*;
use crate::queries::{ids, shop, with_shop};
use crate::users::writes as user_writes;
use crate::writes::behind::rename;
use crate::writes::groups::{CROWDED, together, transactions};

/// PgBouncers that share one port.
pub struct PgBouncer {
    _servers: Vec<Daemon>,
    _home: Home,
    port: Port,
}

impl PgBouncer {
    /// `settings` are lines of its `[pgbouncer]` section.
    pub fn start(postgres: &Postgres, count: usize, settings: &str) -> Self {
        let (home, port) = (Home::unprivileged("pgbouncer").unwrap(), Port::reserve().unwrap());
        let users =
            ["postgres", "authenticator"].map(|user| format!("\"{user}\" \"{}\"\n", postgres.password()));
        home.write("users", users.concat()).unwrap();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
             default_pool_size = 30\nso_reuseport = 1\n{settings}\n",
            postgres.port()
        );
        let file = home.write("pgbouncer.ini", settings).unwrap();
        let start = |number| {
            let log = home.path().join(format!("log-{number}"));
            let mut server =
                Daemon::spawn(home.command(tool("pgbouncer")).arg(&file), &log, Signal::KILL).unwrap();
            server.wait_until(|| std::fs::read_to_string(&log).unwrap().contains("process up")).unwrap();
            server
        };
        Self { _servers: (0..count).map(start).collect(), _home: home, port }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    fn url(&self, world: &World) -> String {
        world.postgres.url_at(self.port.number())
    }

    pub fn config(&self, world: &World) -> Config {
        world.config().set("database.url", self.url(world))
    }

    /// Holds a transaction in each of many server sessions at once, so that those Levee used are among them.
    fn assert_sessions_are_untouched(&self, world: &World) {
        let left_behind = "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN
                ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')
            UNION ALL SELECT statement FROM pg_prepared_statements
            UNION ALL SELECT rows FROM current_setting('levee.run_results', true) rows WHERE rows <> ''";
        let mut sessions: Vec<_> = (0..24).map(|_| Session::open_plain(&self.url(world))).collect();
        for session in &mut sessions {
            assert_eq!(session.run(&format!("BEGIN; {left_behind}")), "");
        }
    }
}

const TRANSACTIONS: &str = "pool_mode = transaction\nserver_round_robin = 1";

fn assert_reads_writes_and_changes_work(world: &World, levee: &Levee) {
    in_parallel(8, |n| {
        let first = n as u64 * 20 + 2;
        (first..first + 20).for_each(|id| assert_product(levee, id));
        levee.write("PATCH", &format!("/products/{first}"), json!({"stock": 1})).is(200);
    });
    assert_product(levee, 1);
    world.sql("UPDATE products SET name = 'new' WHERE id = 1");
    assert_eq!(levee.strict("/products/1").name(), "new");
    assert_eq!(levee.get("/products/1").source(), Source::Local);
}

#[test]
fn everything_works_in_session_mode() {
    for setting in ["auto", "none"] {
        let world = World::new();
        let pooler = PgBouncer::start(&world.postgres, 1, "pool_mode = session");
        let levee = Levee::start(pooler.config(&world).set("database.pooler", setting));
        assert_reads_writes_and_changes_work(&world, &levee);
    }
}

#[test]
fn everything_works_in_transaction_mode() {
    let world = World::new();
    let pooler = PgBouncer::start(&world.postgres, 1, TRANSACTIONS);
    assert!(pooler.config(&world).run(&["check"]).succeeds().contains("pooler"));
    assert_reads_writes_and_changes_work(&world, &Levee::start(pooler.config(&world)));
    pooler.assert_sessions_are_untouched(&world);
}

#[test]
fn users_write_only_their_own_rows_in_transaction_mode() {
    let world = user_writes::teams();
    let pooler = PgBouncer::start(&world.postgres, 1, TRANSACTIONS);
    let levee = Levee::start(user_writes::config(&world, "").set("database.url", pooler.url(&world)));
    user_writes::assert_members_write_only_their_rows(&world, &levee);
    user_writes::assert_a_right_ends_while_a_write_waits(&world, &levee);
    pooler.assert_sessions_are_untouched(&world);
}

#[test]
fn writes_commit_together_in_transaction_mode() {
    let world = World::new();
    let pooler = PgBouncer::start(&world.postgres, 1, TRANSACTIONS);
    let levee = Levee::start(pooler.config(&world).with(CROWDED));
    let requests = [(1, "together"), (2, "together"), (3, "a\u{0}b")].map(|(id, name)| rename(id, name));
    assert!(together(&world, &levee, requests).iter().map(|reply| reply.status).eq([200, 200, 422]));
    assert_eq!(transactions(&world, "name = 'together'"), 1);
    pooler.assert_sessions_are_untouched(&world);
}

#[test]
fn lists_work_in_transaction_mode() {
    let world = with_shop(World::new());
    let pooler = PgBouncer::start(&world.postgres, 1, TRANSACTIONS);
    let levee = Levee::start(shop(&world, "").set("database.url", pooler.url(&world)));
    let path = |id| format!("/items?id=eq.{id}&select=id,makers(name),reviews(stars)");
    in_parallel(12, |n| assert_eq!(ids(&levee.get(path(n + 1))), [n as u64 + 1]));
    levee.get("/items?words=fts.a+b").problem(400);
    world.sql("UPDATE makers SET name = 'new'");
    assert_eq!(levee.strict(path(1)).json()[0]["makers"]["name"], "new");
    assert_eq!(levee.get(path(1)).source(), Source::Local);
    pooler.assert_sessions_are_untouched(&world);
}

#[test]
fn three_poolers_on_one_port_are_not_taken_for_a_direct_connection() {
    // The second kind drops start-up options where the first refuses them.
    for more in ["", "ignore_startup_parameters = options"] {
        let world = World::new();
        let pooler = PgBouncer::start(&world.postgres, 3, &format!("pool_mode = transaction\n{more}"));
        for _ in 0..6 {
            pooler.config(&world).run(&["check"]).succeeds();
        }
        pooler.assert_sessions_are_untouched(&world);
        assert_reads_writes_and_changes_work(&world, &Levee::start(pooler.config(&world)));
        pooler.assert_sessions_are_untouched(&world);
    }
}

#[test]
fn a_pooler_that_appears_behind_the_address_later_is_noticed() {
    let world = World::new();
    let (levee, relay) = world.relayed_levee("");
    let pooler = PgBouncer::start(&world.postgres, 1, TRANSACTIONS);
    relay.retarget(pooler.port.number());
    relay.cut(ALL);
    levee.await_cached("/users/1");
    assert_reads_writes_and_changes_work(&world, &levee);
    pooler.assert_sessions_are_untouched(&world);
}

#[test]
fn a_direct_connection_is_proved_and_costs_a_load_no_transaction() {
    let world = World::new();
    assert!(!world.config().run(&["check"]).succeeds().contains("pooler"));
    let levee = world.levee("");
    let before = world.calls("BEGIN");
    (1..=20).for_each(|id| assert_product(&levee, id));
    assert!(world.calls("BEGIN") < before + 20);
}

#[test]
fn the_feed_can_bypass_the_pooler() {
    let world = World::new();
    let (pooler, direct) =
        (PgBouncer::start(&world.postgres, 1, TRANSACTIONS), Relay::to(world.postgres.port()));
    let levee = Levee::start(pooler.config(&world).set("feed.url", world.postgres.url_at(direct.port())));
    assert_reads_writes_and_changes_work(&world, &levee);
    assert_eq!((direct.connections(FEED), direct.connections(READ)), (1, 0));
}

#[test]
fn a_pooler_that_the_configuration_denies_is_named_as_the_cause() {
    let world = World::new();
    let pooler = PgBouncer::start(&world.postgres, 1, "pool_mode = transaction");
    let config = pooler.config(&world).set("database.pooler", "none");
    // The first run leaves its prepared statements in the pooler's sessions.
    config.run(&["check"]);
    config.run(&["check"]).fails_with(&["prepared statement", "database.pooler"]);
}
