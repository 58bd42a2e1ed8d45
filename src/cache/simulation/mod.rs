//! The real judge, query tags, ledger, gate, load queue and trigger layout, in random interleavings with a model of
//! the database.
//!
//! Two instances share a Redis and the triggers, with configurations that want different columns. After every step,
//! each answer that either could give from a cache must be one that the query has had since that instance's last
//! poll, or for a list with slack within the bound, and since its own last write to it. The same holds for each read
//! that a load has answered, and a local entry never goes back in time.

mod database;
mod instance;
mod resource;

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

use self::database::{COLUMNS, Database, KEYS, TABLES, Write};
use self::instance::{Instance, Query, Tier};
use self::resource::{Answer, CONFIGURATIONS, QUERIES};

const INSTANCES: usize = 2;

#[derive(Debug, Clone, Copy)]
enum Step {
    Begin(Write),
    End { which: usize, commits: bool },
    ChangeAll { resource: usize, is_logged: bool },
    Prune { keep: usize },
    Restart { lost: usize },
    SaveRedis,
    RestoreRedis { which: usize },
    On(usize, Act),
}

/// What one instance does.
#[derive(Debug, Clone, Copy)]
enum Act {
    Start {
        config: usize,
    },
    Inspect,
    /// Many steps at once, so that entries are there while a writer is still open.
    CacheAll,
    Repair {
        table: usize,
        prunes: bool,
    },
    Poll {
        checks: bool,
    },
    Write(Write),
    /// Without a vouching feed, it must reflect all that came before it.
    Read {
        query: Query,
        is_vouched: bool,
    },
    SendBatch {
        resource: usize,
    },
    Load {
        which: usize,
    },
    Defer {
        which: usize,
    },
    Scan {
        resource: usize,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let (which, flip) = (0..6_usize, any::<bool>());
    let write =
        (0..TABLES, 0..KEYS, 0..COLUMNS.len()).prop_map(|(table, key, column)| Write { table, key, column });
    let act = prop_oneof![
        1 => (0..CONFIGURATIONS.len()).prop_map(|config| Act::Start { config }),
        4 => (0..TABLES, flip).prop_map(|(table, prunes)| Act::Repair { table, prunes }),
        4 => Just(Act::Inspect),
        2 => Just(Act::CacheAll),
        20 => flip.prop_map(|checks| Act::Poll { checks }),
        2 => write.clone().prop_map(Act::Write),
        20 => ((0..TABLES, 0..QUERIES), flip).prop_map(|(query, is_vouched)| Act::Read { query, is_vouched }),
        12 => (0..TABLES).prop_map(|resource| Act::SendBatch { resource }),
        2 => which.clone().prop_map(|which| Act::Defer { which }),
        24 => which.clone().prop_map(|which| Act::Load { which }),
        20 => (0..TABLES).prop_map(|resource| Act::Scan { resource }),
    ];
    prop_oneof![
        6 => write.prop_map(Step::Begin),
        8 => (which.clone(), prop::bool::weighted(0.8)).prop_map(|(which, commits)| Step::End { which, commits }),
        1 => (0..TABLES, flip).prop_map(|(resource, is_logged)| Step::ChangeAll { resource, is_logged }),
        3 => (0..3_usize).prop_map(|keep| Step::Prune { keep }),
        1 => (0..4_usize).prop_map(|lost| Step::Restart { lost }),
        2 => Just(Step::SaveRedis),
        2 => which.prop_map(|which| Step::RestoreRedis { which }),
        100 => (0..INSTANCES, act).prop_map(|(instance, act)| Step::On(instance, act)),
    ]
}

struct World {
    database: Database,
    instances: [Instance; INSTANCES],
    redis: Tier,
    snapshots: Vec<Tier>,
}

impl World {
    fn new() -> Self {
        let mut database = Database::new();
        let instances =
            std::array::from_fn(|index| Instance::start(CONFIGURATIONS[index * 2], &mut database));
        Self { database, instances, redis: Tier::new(), snapshots: vec![Tier::new()] }
    }

    fn take(&mut self, step: Step) {
        let Self { database, instances, redis, snapshots } = self;
        match step {
            Step::Begin(write) => drop(database.begin(write)),
            Step::End { which, commits } => drop(database.end(which, commits)),
            Step::ChangeAll { resource, is_logged } => database.change_all(resource, is_logged),
            Step::Prune { keep } => database.prune(keep),
            Step::Restart { lost } => database.restart(lost),
            Step::SaveRedis => snapshots.push(redis.clone()),
            Step::RestoreRedis { which } => redis.clone_from(&snapshots[which % snapshots.len()]),
            Step::On(index, act) => {
                let instance = &mut instances[index];
                match act {
                    Act::Start { config } => *instance = Instance::start(CONFIGURATIONS[config], database),
                    Act::Repair { table, prunes } => {
                        database.repair(table, &instance.config.wanted(), prunes)
                    }
                    Act::CacheAll => instance.cache_all(database, redis),
                    Act::Inspect => instance.inspect(database),
                    Act::Poll { checks } => instance.step_poll(checks, database),
                    Act::Write(write) => instance.write(database, write),
                    Act::Read { query, is_vouched } => instance.read(query, is_vouched, database),
                    Act::SendBatch { resource } => instance.send_batch(resource, database),
                    Act::Defer { which } => instance.defer(which),
                    Act::Load { which } => instance.step_load(which, database, redis),
                    Act::Scan { resource } => instance.step_scan(resource, database),
                }
            }
        }
    }

    /// Adds the places that answered to `sources`.
    fn check(&mut self, sources: &mut BTreeSet<&'static str>) -> TestCaseResult {
        for index in 0..INSTANCES {
            let answered = self.instances[index].answered_reads();
            let instance = &self.instances[index];
            for query in (0..TABLES).flat_map(|table| (0..QUERIES).map(move |query| (table, query))) {
                for (source, value, owed) in instance.answers(query, &self.redis) {
                    self.require_recent(query, &value, owed, index, source)?;
                    sources.insert(source);
                }
            }
            for (query, value, owed) in answered {
                self.require_recent(query, &value, owed, index, "a load")?;
                sources.insert("a load");
            }
            prop_assert!(!instance.has_gone_back, "instance {index} replaced an entry by an older one");
        }
        Ok(())
    }

    fn require_recent(
        &self,
        query: Query,
        value: &Answer,
        since: usize,
        instance: usize,
        source: &str,
    ) -> TestCaseResult {
        let config = self.instances[instance].config;
        let is_recent = self.database.past[since..]
            .iter()
            .any(|tables| config.answer(&tables[query.0], query.1) == *value);
        prop_assert!(is_recent, "instance {instance} would answer {value:?} for {query:?} from {source}");
        Ok(())
    }
}

/// `PROPTEST_RNG_SEED` and `PROPTEST_CASES` try other interleavings, or more.
#[test]
fn whatever_is_accepted_or_ruled_out_reflects_every_commit_before_the_poll() {
    let mut config = Config { failure_persistence: None, max_shrink_iters: 20_000, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let sources = RefCell::new(BTreeSet::new());
    let result = TestRunner::new(config).run(&prop::collection::vec(step(), 0..600), |steps| {
        let mut world = World::new();
        steps.into_iter().try_for_each(|step| {
            world.take(step);
            world.check(&mut sources.borrow_mut())
        })
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    // A rule that refused everything would pass so far.
    assert_eq!(
        Vec::from_iter(sources.take()),
        ["Redis", "a cached list", "a load", "local", "the gate", "the slack"]
    );
}
