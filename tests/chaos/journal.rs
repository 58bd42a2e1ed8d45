//! What happened in a run: its clock, its faults, its counts, and the first violation.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::history::Time;

/// How many of the latest faults' starts and ends a timeline shows.
const RECENT_EVENTS: usize = 14;

#[derive(Clone, Copy)]
pub enum Count {
    Bounded,
    Strict,
    Batches,
    BatchRows,
    Lists,
    Documents,
    ClockReads,
    UserReads,
    UserRows,
    Messages,
    UserMessages,
    StaleEvents,
    Hits,
    QueryHits,
    SqlHits,
    Marked,
    Refused,
    SqlWrites,
    GatewayWrites,
    UserWrites,
    UserRefusals,
    SeatChanges,
    InDoubt,
    Sold,
}

pub struct Journal {
    began: Instant,
    counts: [AtomicU64; Count::Sold as usize + 1],
    events: Mutex<VecDeque<(Time, String)>>,
    faults: Mutex<BTreeMap<&'static str, u64>>,
    violation: OnceLock<String>,
}

pub struct Report {
    pub violation: Option<String>,
    counts: Vec<u64>,
    summary: String,
}

impl Journal {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            counts: Default::default(),
            events: Mutex::default(),
            faults: Mutex::default(),
            violation: OnceLock::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.began.elapsed()
    }

    pub fn add(&self, count: Count, amount: u64) {
        self.counts[count as usize].fetch_add(amount, Relaxed);
    }

    fn get(&self, count: Count) -> u64 {
        self.counts[count as usize].load(Relaxed)
    }

    pub fn judged(&self) -> u64 {
        let kinds = [
            Count::Bounded,
            Count::Strict,
            Count::Batches,
            Count::Lists,
            Count::Documents,
            Count::ClockReads,
            Count::UserReads,
        ];
        kinds.map(|kind| self.get(kind)).iter().sum()
    }

    pub fn note(&self, event: String) {
        let mut events = self.events.lock();
        if events.len() == RECENT_EVENTS {
            events.pop_front();
        }
        events.push_back((self.now(), event));
    }

    pub fn count_fault(&self, name: &'static str) {
        *self.faults.lock().entry(name).or_default() += 1;
    }

    pub fn kinds_of_fault(&self) -> usize {
        self.faults.lock().len()
    }

    /// Keeps the first violation, with the latest faults merged into its timeline.
    pub fn convict(&self, charge: &str, mut timeline: Vec<(Time, String)>) {
        self.violation.get_or_init(|| {
            timeline.extend(self.events.lock().iter().map(|(at, event)| (*at, format!("[{event}]"))));
            timeline.sort();
            let lines = timeline.iter().map(|(at, event)| format!("\n{:10.4}s  {event}", at.as_secs_f64()));
            format!("WRONG after {:.1?}: {charge}{}", self.now(), lines.collect::<String>())
        });
    }

    pub fn has_violation(&self) -> bool {
        self.violation.get().is_some()
    }

    pub fn report(&self, seed: u64, took: Duration) -> Report {
        let (judged, refused) = (self.judged(), self.get(Count::Refused));
        let share = |count| {
            let count = self.get(count);
            format!(
                "{count} ({:.2}% of all replies)",
                100.0 * count as f64 / (judged + refused).max(1) as f64
            )
        };
        let faults: Vec<_> =
            self.faults.lock().iter().map(|(name, times)| format!("{times} x {name}")).collect();
        let lines = [
            ("seed", seed.to_string()),
            (
                "replies judged",
                format!("{judged} in {took:.0?} ({:.0}/s)", judged as f64 / took.as_secs_f64()),
            ),
            ("  single, bounded", self.get(Count::Bounded).to_string()),
            ("  single, strict", self.get(Count::Strict).to_string()),
            ("  batches", format!("{} (of {} rows)", self.get(Count::Batches), self.get(Count::BatchRows))),
            ("  lists", self.get(Count::Lists).to_string()),
            ("  documents", self.get(Count::Documents).to_string()),
            ("  of the clock", self.get(Count::ClockReads).to_string()),
            (
                "  to users",
                format!("{} (showing {} rows)", self.get(Count::UserReads), self.get(Count::UserRows)),
            ),
            ("from a cache", share(Count::Hits)),
            ("  lists, documents", self.get(Count::QueryHits).to_string()),
            ("  views, functions", self.get(Count::SqlHits).to_string()),
            ("marked", share(Count::Marked)),
            ("refused with 503", share(Count::Refused)),
            (
                "events judged",
                format!("{} values, {} stale", self.get(Count::Messages), self.get(Count::StaleEvents)),
            ),
            ("  to users", format!("{} values", self.get(Count::UserMessages))),
            ("commits by SQL", self.get(Count::SqlWrites).to_string()),
            ("writes by gateway", self.get(Count::GatewayWrites).to_string()),
            (
                "writes by users",
                format!("{} applied, {} refused", self.get(Count::UserWrites), self.get(Count::UserRefusals)),
            ),
            ("members changed", self.get(Count::SeatChanges).to_string()),
            ("outcome unknown", self.get(Count::InDoubt).to_string()),
            ("items sold", self.get(Count::Sold).to_string()),
            ("faults", faults.join(&format!("\n{:19}", ""))),
        ];
        Report {
            violation: self.violation.get().cloned(),
            counts: self.counts.iter().map(|count| count.load(Relaxed)).collect(),
            summary: lines.iter().map(|(name, figure)| format!("{name:<19}{figure}\n")).collect(),
        }
    }
}

impl Report {
    pub fn count(&self, count: Count) -> u64 {
        self.counts[count as usize]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.summary, self.violation.as_deref().unwrap_or("No reply was wrong."))
    }
}
