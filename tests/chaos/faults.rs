//! The faults. Gateways, Redis and Postgres each have a lane of their own, so faults overlap.
//! A lane deals out all its faults in a seeded order, then shuffles again. Each fault heals itself.

use std::ops::Range;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;

use crate::harness::{ALL, FEED, Postgres, READ, Relay, Signal, WRITE, eventually};
use crate::shop::{self, ROWS};
use crate::sql::Sql;
use crate::stage::{ADD_LABEL, GATEWAYS, Gateway, LISTS, MAX_LAG, Subject, config};
use crate::trial::Trial;
use crate::writers::sweep;
use crate::{teams, users};

/// Its name, and what it does. `N` in a name stands for the gateway that it hits.
type Fault = (&'static str, fn(&mut Strike));

pub const LANES: [&[Fault]; 3] = [
    &[
        ("gateway N killed", kill_gateway),
        ("gateway N paused", pause_gateway),
        ("feed of gateway N partitioned", |strike| strike.partition(|gateway| &gateway.to_postgres, FEED)),
        ("gateway N cut off from Postgres", |strike| strike.partition(|gateway| &gateway.to_postgres, ALL)),
        ("fills of gateway N slowed", slow_fills),
        ("commits of gateway N unanswered", lose_acknowledgements),
    ],
    &[
        ("Redis killed", kill_redis),
        ("Redis frozen", freeze_redis),
        ("gateway N cut off from Redis", |strike| strike.partition(|gateway| &gateway.to_redis, ALL)),
        ("Redis rewound", rewind_redis),
        ("the replica's replay paused", pause_replica),
        ("the replica cut off", cut_off_replica),
    ],
    &[
        ("Postgres crashed", crash_postgres),
        ("failover to a lagging replica", fail_over),
        ("switchover, the old primary read-only", |strike| switch_over(strike, OldPrimary::ReadOnlyServer)),
        ("switchover, the old database read-only", |strike| {
            switch_over(strike, OldPrimary::ReadOnlyDatabase)
        }),
        ("switchover, the old primary a standby", |strike| switch_over(strike, OldPrimary::Standby)),
        ("the replica replaced by one that lags", replace_replica),
        ("trigger off", switch_trigger_off),
        ("trigger off and on in one transaction", bypass_trigger),
        ("trigger dropped", drop_trigger),
        ("TRUNCATE", truncate),
        ("table rewritten", rewrite),
        ("bulk change", change_in_bulk),
        ("a gateway's column pruned", prune_columns),
        ("all members replaced, with no change logged", replace_members),
        ("log full", fill_log),
    ],
];

/// In milliseconds. Both are longer than the bound, so that whatever a fault leaves wrong is seen.
const OUTAGE: Range<u64> = 700..2000;
const CALM: Range<u64> = 1000..3000;

pub struct Strike<'a> {
    trial: &'a Trial,
    rng: Rng,
    target: usize,
}

pub fn inflict(trial: &Trial, lane: &[Fault], mut rng: Rng) {
    let mut deck = Vec::new();
    let mut strike = Strike { trial, rng: rng.fork(), target: 0 };
    strike.wait(CALM);
    while trial.goes_on() {
        if deck.is_empty() {
            deck = lane.to_vec();
            rng.shuffle(&mut deck);
        }
        let (name, fault) = deck.pop().unwrap();
        strike.target = rng.usize(..GATEWAYS);
        let event = name.replace("gateway N", &format!("gateway {}", strike.target));
        trial.journal.note(format!("begins: {event}"));
        fault(&mut strike);
        trial.journal.note(format!("is over: {event}"));
        strike.wait(CALM);
        trial.journal.count_fault(name);
    }
}

impl<'a> Strike<'a> {
    fn gateway(&self) -> &'a Gateway {
        &self.trial.stage.gateways[self.target]
    }

    fn wait(&mut self, millis: Range<u64>) {
        let end = self.trial.journal.now() + Duration::from_millis(self.rng.u64(millis));
        while self.trial.goes_on() && self.trial.journal.now() < end {
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// When it ends, what was under way is either delivered late or lost.
    fn partition(&mut self, relay: fn(&Gateway) -> &Relay, who: &'static str) {
        let relay = relay(self.gateway());
        relay.partition(who);
        self.wait(OUTAGE);
        if self.rng.bool() {
            relay.cut(who);
        }
        relay.restore();
    }

    /// Runs a script in one transaction, with `NEW` standing for a new version.
    fn change_all(&self, how: &'static str, script: &str) {
        let script = script.replace("NEW", &format!("'v{}'", self.trial.checker.new_version()));
        let _alone = self.trial.writing.write();
        sweep(self.trial, &mut Sql::new(&self.trial.stage), how, &script);
    }
}

fn kill_gateway(strike: &mut Strike) {
    strike.gateway().kill();
    strike.wait(0..500);
    strike.trial.stage.start(strike.target);
}

fn pause_gateway(strike: &mut Strike) {
    strike.gateway().signal(Signal::STOP);
    strike.wait(OUTAGE);
    strike.gateway().signal(Signal::CONT);
}

/// Holds rows or lists that Postgres has read, while later commits and later loads overtake them.
fn slow_fills(strike: &mut Strike) {
    let relay = &strike.gateway().to_postgres;
    for _ in 0..3 {
        relay.hold_replies_with(if strike.rng.bool() { READ } else { "levee-query" }, "\"v");
        strike.wait(20..100);
        relay.hold_no_more();
        strike.wait(300..800);
        relay.restore();
    }
}

fn lose_acknowledgements(strike: &mut Strike) {
    let relay = &strike.gateway().to_postgres;
    for _ in 0..3 {
        relay.hold_replies_with(WRITE, "COMMIT");
        strike.wait(100..300);
        relay.cut(WRITE);
        relay.restore();
    }
}

fn kill_redis(strike: &mut Strike) {
    let mut redis = strike.trial.stage.redis.lock();
    redis.kill();
    let _ = fs::remove_file(redis.home().path().join("dump.rdb"));
    strike.wait(OUTAGE);
    redis.start_again().unwrap();
}

fn freeze_redis(strike: &mut Strike) {
    let redis = strike.trial.stage.redis.lock();
    redis.freeze().unwrap();
    strike.wait(OUTAGE);
    redis.thaw().unwrap();
}

fn rewind_redis(strike: &mut Strike) {
    let mut redis = strike.trial.stage.redis.lock();
    redis.call(&["SAVE"]).unwrap();
    strike.wait(1000..4000);
    redis.start_again().unwrap();
}

fn crash_postgres(strike: &mut Strike) {
    let postgres = &mut strike.trial.stage.world.lock().postgres;
    postgres.crash().unwrap();
    strike.wait(0..1000);
    postgres.start_again().unwrap();
}

fn pause_replica(strike: &mut Strike) {
    let replica = &strike.trial.stage.replica;
    replica.lock().psql("SELECT pg_wal_replay_pause()").unwrap();
    strike.wait(OUTAGE);
    replica.lock().psql("SELECT pg_wal_replay_resume()").unwrap();
}

fn cut_off_replica(strike: &mut Strike) {
    let relay = &strike.trial.stage.to_replica;
    relay.partition(ALL);
    strike.wait(OUTAGE);
    relay.restore();
}

/// It follows the primary of the moment, and applies each commit up to twice the bound late.
fn replace_replica(strike: &mut Strike) {
    let stage = &strike.trial.stage;
    let replica = stage.world.lock().postgres.replica().unwrap();
    let delay = strike.rng.u128(..2 * MAX_LAG.as_millis());
    replica
        .psql(&format!("ALTER SYSTEM SET recovery_min_apply_delay = {delay}; SELECT pg_reload_conf()"))
        .unwrap();
    stage.to_replica.retarget(replica.port());
    *stage.replica.lock() = replica;
}

/// The rows that the replica has are recorded as a write to each, so the lost ones become old.
fn fail_over(strike: &mut Strike) {
    let Trial { stage, writing, journal, .. } = strike.trial;
    let primary = &mut stage.world.lock().postgres;
    let stream = Relay::to(primary.port());
    let replica = primary.replica_through(stream.port()).unwrap();
    stream.refuse(ALL);
    strike.wait(OUTAGE);
    primary.crash().unwrap();
    journal.note("the old primary is fenced".into());
    promote(&replica);

    let _alone = writing.write();
    stage.set_primary_url(replica.url());
    strike.trial.sweep("the failover");
    stage.gateways.iter().for_each(|gateway| gateway.to_postgres.retarget(replica.port()));
    *primary = replica;
}

fn promote(replica: &Postgres) {
    // Else the promotion may wait seconds for the next attempt to stream.
    replica.psql("ALTER SYSTEM RESET primary_conninfo; SELECT pg_reload_conf()").unwrap();
    replica.promote().unwrap();
}

/// What becomes of a primary that is replaced as planned.
#[derive(Clone, Copy)]
enum OldPrimary {
    ReadOnlyServer,
    /// This does not reach the sessions that are open.
    ReadOnlyDatabase,
    Standby,
}

/// The old primary stays up and answers. Each gateway's address moves late, at a moment of its own.
fn switch_over(strike: &mut Strike, old: OldPrimary) {
    let Trial { stage, writing, journal, .. } = strike.trial;
    let primary = &mut stage.world.lock().postgres;
    let replica = primary.replica().unwrap();

    let alone = writing.write();
    let written = primary.psql("SELECT pg_current_wal_flush_lsn()").unwrap();
    let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
    eventually("the replica has caught up", || replica.psql(&has_replayed).unwrap() == "t");
    match old {
        OldPrimary::ReadOnlyServer => {
            primary
                .psql("ALTER SYSTEM SET default_transaction_read_only = on; SELECT pg_reload_conf()")
                .unwrap();
        }
        OldPrimary::ReadOnlyDatabase => {
            primary.psql("ALTER DATABASE postgres SET default_transaction_read_only = on").unwrap();
        }
        OldPrimary::Standby => {
            primary.home().write("data/standby.signal", "").unwrap();
            primary.start_again().unwrap();
        }
    }
    journal.note("the old primary is fenced".into());
    promote(&replica);
    replica.psql("SET default_transaction_read_only = off; ALTER DATABASE postgres RESET ALL").unwrap();
    stage.set_primary_url(replica.url());
    strike.trial.sweep("the switchover");
    drop(alone);

    strike.wait(OUTAGE);
    for nth in 0..GATEWAYS {
        let gateway = (strike.target + nth) % GATEWAYS;
        stage.gateways[gateway].to_postgres.retarget(replica.port());
        journal.note(format!("the address of gateway {gateway} has moved"));
        strike.wait(0..500);
    }
    strike.wait(OUTAGE);
    *primary = replica;
}

/// Runs `statement` for each of Levee's triggers on `table`. Their names replace `%I` and `TABLE_NAME`.
fn each_trigger(table: &str, statement: &str) -> String {
    let statement = statement.replace("TABLE_NAME", table);
    format!(
        "DO $$ DECLARE t name; BEGIN LOCK {table}; \
         FOR t IN SELECT tgname FROM pg_trigger WHERE tgrelid = '{table}'::regclass AND NOT tgisinternal LOOP \
         EXECUTE format('{statement}', t); END LOOP; END $$"
    )
}

const DISABLE: &str = "ALTER TABLE TABLE_NAME DISABLE TRIGGER %I";
const ENABLE: &str = "ALTER TABLE TABLE_NAME ENABLE ALWAYS TRIGGER %I";

/// One gateway's feed stalls at the same moment, so that it takes writes before it knows.
fn switch_trigger_off(strike: &mut Strike) {
    let (relay, mut sql) = (&strike.gateway().to_postgres, Sql::new(&strike.trial.stage));
    sql.run(&format!("BEGIN; {}", each_trigger("products", DISABLE))).unwrap();
    relay.partition(FEED);
    sql.run("COMMIT").unwrap();
    strike.wait(200..400);
    relay.restore();
    strike.wait(0..700);
    sql.run(&each_trigger("products", ENABLE)).unwrap();
}

/// No poll ever sees the trigger disabled.
fn bypass_trigger(strike: &mut Strike) {
    let script = [
        &each_trigger("products", DISABLE),
        "UPDATE products SET name = NEW",
        &each_trigger("products", ENABLE),
    ]
    .join(";");
    strike.change_all("an UPDATE with the trigger off", &script);
}

/// The gateways put it back.
fn drop_trigger(strike: &mut Strike) {
    let script =
        each_trigger("products", "DROP TRIGGER %I ON TABLE_NAME") + "; UPDATE products SET name = NEW";
    strike.change_all("an UPDATE with the trigger dropped", &script);
}

fn truncate(strike: &mut Strike) {
    let first = strike.rng.u8(1..=2);
    let refill = format!("INSERT INTO products (id, name) SELECT generate_series({first}, {ROWS}, 2), NEW");
    strike.change_all("TRUNCATE and a refill", &format!("TRUNCATE products; {refill}; {}", shop::spread()));
}

fn rewrite(strike: &mut Strike) {
    let script = format!(
        "DROP VIEW shelved; ALTER TABLE products DROP label; ALTER TABLE products ALTER name TYPE text USING NEW;
         {ADD_LABEL}; {}",
        shop::CREATE_VIEW
    );
    strike.change_all("a table rewrite", &script);
}

/// The rows that are read change only after the trigger has stopped logging keys.
fn change_in_bulk(strike: &mut Strike) {
    let script = format!(
        "INSERT INTO products (id, name) SELECT generate_series({ROWS} + 1, 30000), 'bulk'; \
         DELETE FROM products WHERE id > {ROWS}; UPDATE products SET name = NEW"
    );
    strike.change_all("the end of a bulk change", &script);
}

/// Prunes `label`, and half of the time all that lists and users need. The gateways add it again, beside writers that are open.
fn prune_columns(strike: &mut Strike) {
    let stage = &strike.trial.stage;
    if stage.subject == Subject::Levee {
        let _alone = strike.trial.writing.write();
        let config = config(&stage.primary_url());
        let config =
            if strike.rng.bool() { teams::serve(config.with(LISTS), &stage.primary_url()) } else { config };
        config.run(&["migrate", "--prune"]).succeeds();
    }
}

/// Neither a TRUNCATE nor a change behind a disabled trigger says whose teams have changed.
fn replace_members(strike: &mut Strike) {
    let clear = if strike.rng.bool() { "TRUNCATE members" } else { "DELETE FROM members" };
    let script = [
        &each_trigger("members", DISABLE),
        clear,
        &teams::deal_seats(strike.rng.u64(..2)),
        &each_trigger("members", ENABLE),
    ];
    let _alone = strike.trial.writing.write();
    users::sweep(strike.trial, &mut Sql::new(&strike.trial.stage), "a new deal", &script.join(";"));
}

fn fill_log(strike: &mut Strike) {
    let stage = &strike.trial.stage;
    if stage.subject == Subject::Levee {
        let fill = "SELECT count(levee.append(0, -1, repeat('x', 1000), '')) FROM generate_series(1, 9000)";
        Sql::new(stage).run(fill).unwrap();
    }
}
