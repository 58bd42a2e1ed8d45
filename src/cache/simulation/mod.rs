//! The real rule, ledger, held keys, gate and load queue, in random interleavings with a model of the database.
//!
//! Two instances share a Redis. After every step, each answer that either could give from a cache must
//! be a value that the row has had since that instance's last poll, and since its own last write to it.
//! The same holds for each read that a load has answered, and a local entry never goes back in time.

mod database;
mod instance;

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

use self::database::{Database, KEYS, RESOURCES, Row, Value};
use self::instance::{Instance, Tier};

const INSTANCES: usize = 2;

#[derive(Debug, Clone, Copy)]
enum Step {
    Begin { row: Row, exists: bool },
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
    Start,
    Inspect,
    Poll,
    Write {
        row: Row,
        exists: bool,
    },
    /// Without a vouching feed, it must reflect all that came before it.
    Read {
        row: Row,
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
    let (row, which, flip) = ((0..RESOURCES, 0..KEYS), 0..6_usize, any::<bool>());
    let act = prop_oneof![
        1 => Just(Act::Start),
        4 => Just(Act::Inspect),
        16 => Just(Act::Poll),
        2 => (row.clone(), flip).prop_map(|(row, exists)| Act::Write { row, exists }),
        20 => (row.clone(), flip).prop_map(|(row, is_vouched)| Act::Read { row, is_vouched }),
        12 => (0..RESOURCES).prop_map(|resource| Act::SendBatch { resource }),
        2 => which.clone().prop_map(|which| Act::Defer { which }),
        24 => which.clone().prop_map(|which| Act::Load { which }),
        20 => (0..RESOURCES).prop_map(|resource| Act::Scan { resource }),
    ];
    prop_oneof![
        8 => (row, flip).prop_map(|(row, exists)| Step::Begin { row, exists }),
        8 => (which.clone(), prop::bool::weighted(0.8)).prop_map(|(which, commits)| Step::End { which, commits }),
        1 => (0..RESOURCES, flip).prop_map(|(resource, is_logged)| Step::ChangeAll { resource, is_logged }),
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
        let database = Database::new();
        let instances = std::array::from_fn(|_| Instance::start(&database));
        Self { database, instances, redis: Tier::new(), snapshots: vec![Tier::new()] }
    }

    fn take(&mut self, step: Step) {
        let Self { database, instances, redis, snapshots } = self;
        match step {
            Step::Begin { row, exists } => database.begin(row, exists),
            Step::End { which, commits } => database.end(which, commits),
            Step::ChangeAll { resource, is_logged } => database.change_all(resource, is_logged),
            Step::Prune { keep } => database.prune(keep),
            Step::Restart { lost } => database.restart(lost),
            Step::SaveRedis => snapshots.push(redis.clone()),
            Step::RestoreRedis { which } => redis.clone_from(&snapshots[which % snapshots.len()]),
            Step::On(index, act) => {
                let instance = &mut instances[index];
                match act {
                    Act::Start => *instance = Instance::start(database),
                    Act::Inspect => instance.inspect(database),
                    Act::Poll => instance.step_poll(database),
                    Act::Write { row, exists } => instance.write(database, row, exists),
                    Act::Read { row, is_vouched } => instance.read(row, is_vouched, database),
                    Act::SendBatch { resource } => instance.send_batch(resource),
                    Act::Defer { which } => instance.defer(which),
                    Act::Load { which } => instance.step_load(which, database, redis),
                    Act::Scan { resource } => instance.step_scan(resource, database),
                }
            }
        }
    }

    /// Adds the places that answered to `sources`.
    fn check(&self, sources: &mut BTreeSet<&'static str>) -> TestCaseResult {
        for (index, instance) in self.instances.iter().enumerate() {
            for row in (0..RESOURCES).flat_map(|resource| (0..KEYS).map(move |key| (resource, key))) {
                for (source, value) in instance.answers(row, &self.redis) {
                    self.require_recent(row, value, instance.owes(row), index, source)?;
                    sources.insert(source);
                }
            }
            for (row, value, owed) in instance.answered_reads() {
                self.require_recent(row, value, owed, index, "a load")?;
                sources.insert("a load");
            }
            prop_assert!(!instance.has_gone_back, "instance {index} replaced an entry by an older one");
        }
        Ok(())
    }

    fn require_recent(
        &self,
        row: Row,
        value: Value,
        since: usize,
        instance: usize,
        source: &str,
    ) -> TestCaseResult {
        let is_recent = self.database.past[since..].iter().any(|tables| tables[row.0][row.1] == value);
        prop_assert!(is_recent, "instance {instance} would answer {value:?} for {row:?} from {source}");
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
    assert_eq!(Vec::from_iter(sources.take()), ["Redis", "a load", "local", "the gate"]);
}
