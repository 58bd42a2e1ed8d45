//! The chaos run: three gateways, writers and readers under seeded faults, with every reply judged
//! against the history of commits. `docs/chaos.md` describes it, and `tests/chaos/run` runs it at length.

#[path = "../suite/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the suite uses the rest of it")]
mod harness;

mod checker;
mod clock;
mod faults;
mod history;
mod journal;
mod queries;
mod readers;
mod rights;
mod sale;
mod shop;
mod snapshot;
mod sql;
mod stage;
mod subscribers;
mod teams;
mod trial;
mod users;
mod writers;

use std::time::Duration;
use std::{env, process};

use clap::Parser;

use self::journal::Count;
use self::stage::Subject;
use self::trial::{Length, Trial};

/// Runs three gateways under random faults, and judges every reply. Exits 1 at the first wrong one.
#[derive(Parser)]
#[command(name = "tests/chaos/run")]
struct Options {
    /// Decides the faults and the workload [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How long to run
    #[arg(long, default_value_t = 60, conflicts_with = "replies")]
    seconds: u64,
    /// Run until this many replies are judged. A batch counts as one, and a 503 as none
    #[arg(long)]
    replies: Option<u64>,
    /// Judge the textbook cache-aside server in place of Levee
    #[arg(long)]
    baseline: bool,
}

/// Leaves the processor to other tests.
const GENTLY: Duration = Duration::from_millis(5);

#[test]
fn no_reply_is_wrong_under_any_fault() {
    let report = Trial::run(Subject::Levee, 1, Length::EveryFault, GENTLY);
    println!("{report}");
    assert!(report.violation.is_none(), "a reply was wrong");
    for (count, lack) in [
        (Count::Hits, "no reply came from a cache"),
        (Count::QueryHits, "no list or document came from a cache"),
        (Count::SqlHits, "no view or function came from a cache"),
        (Count::ClockReads, "no read of the clock was answered"),
        (Count::Messages, "no stream had a value"),
        (Count::UserRows, "no user was shown a row"),
        (Count::UserMessages, "no user's stream had a value"),
        (Count::UserWrites, "no user's write was applied"),
        (Count::UserRefusals, "no user's write was refused"),
        (Count::SeatChanges, "nobody joined or left a team"),
    ] {
        assert!(report.count(count) > 0, "{lack}, so the run showed too little");
    }
}

#[test]
fn the_checker_catches_textbook_cache_aside() {
    let report = Trial::run(Subject::Baseline, 1, Length::Time(harness::PATIENCE), GENTLY);
    assert!(report.violation.as_ref().is_some_and(|text| text.contains("invariant 1")), "{report}");
}

#[test]
#[ignore = "this is what tests/chaos/run runs"]
fn as_asked() {
    let arguments = env::var("CHAOS_OPTIONS").unwrap_or_default();
    let options = Options::parse_from(["tests/chaos/run"].into_iter().chain(arguments.split_whitespace()));
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let subject = if options.baseline { Subject::Baseline } else { Subject::Levee };
    let length = options.replies.map_or(Length::Time(Duration::from_secs(options.seconds)), Length::Replies);
    println!("seed {seed}");
    let report = Trial::run(subject, seed, length, Duration::ZERO);
    println!("{report}");
    process::exit(report.violation.is_some().into());
}
