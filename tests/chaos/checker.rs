//! Judges each reply as it arrives, against the histories of its rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;
use serde::Deserialize;

use crate::harness::Reply;
use crate::history::{Breach, Demand, Fate, History, InstanceId, Time, Value, Write};
use crate::journal::{Count, Journal};
use crate::stage::{Instance, MAX_LAG};

/// The ids in play are 1 to this.
pub const ROWS: u64 = 400;

pub struct Checker {
    journal: Arc<Journal>,
    rows: Vec<RwLock<History>>,
    versions: AtomicU64,
}

/// A read as it was sent.
pub struct Question<'a> {
    pub instance: &'a Instance,
    pub ids: &'a [u64],
    pub is_strict: bool,
    pub sent: Time,
    /// What the instance had shown that it knew, before `sent`.
    pub known: Time,
}

#[derive(Deserialize)]
struct Row<'a> {
    id: u64,
    name: Option<&'a str>,
    label: Option<&'a str>,
}

impl Checker {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self { journal, rows: (0..=ROWS).map(|_| RwLock::default()).collect(), versions: AtomicU64::new(1) }
    }

    pub fn new_version(&self) -> u64 {
        self.versions.fetch_add(1, Relaxed)
    }

    /// Call this before the commit is sent. A row has one write at a time.
    pub fn begin(&self, id: u64, value: Value, how: &'static str, through: Option<InstanceId>) {
        let write = Write { value, how, through, sent: self.journal.now(), fate: Fate::Unknown };
        self.rows[id as usize].write().begin(write);
    }

    pub fn committed(&self, id: u64) {
        self.rows[id as usize].write().end(Fate::Committed(self.journal.now()));
    }

    pub fn not_applied(&self, id: u64) {
        self.rows[id as usize].write().end(Fate::NotApplied);
    }

    pub fn judge(&self, question: &Question, reply: &Reply) {
        let &Question { instance, ids, is_strict, sent, known } = question;
        if reply.status == 503 {
            return self.journal.add(Count::Refused, 1);
        }
        let is_marked = reply.stale().is_some();
        let Some(values) = values(ids, reply).filter(|_| !(is_strict && is_marked)) else {
            let timeline = vec![(sent, format!("{instance} is asked for {ids:?}, and answers {reply:?}"))];
            return self.journal.convict("a reply that docs/http.md does not allow", timeline);
        };
        let (promised, kind, invariant) = match (is_marked, is_strict) {
            (true, _) => (Time::ZERO, "marked", ""),
            (_, true) => (sent, "strict", "invariant 2: a strict read missed a commit"),
            _ => (sent.saturating_sub(MAX_LAG), "unmarked", "invariant 1: unmarked and older than the bound"),
        };
        let demand =
            Demand { sent, received: self.journal.now(), promised, known, instance: Some(instance.id) };
        let source = reply.header("cache-status").unwrap_or("no Cache-Status");
        for (&id, value) in ids.iter().zip(values) {
            self.hold_to(id, value, &demand, invariant, || format!("{instance} ({kind}; {source})"));
        }

        // An unmarked hit rests on a poll, so from now on the instance knows what it has just promised.
        if !is_marked && source.starts_with("levee; hit") {
            instance.learn(promised);
            self.journal.add(Count::Hits, 1);
        }
        if is_marked {
            self.journal.add(Count::Marked, 1);
        }
        if ids.len() > 1 {
            self.journal.add(Count::Batches, 1);
            self.journal.add(Count::BatchRows, ids.len() as u64);
        } else {
            self.journal.add(if is_strict { Count::Strict } else { Count::Bounded }, 1);
        }
    }

    /// Judges what Postgres itself returned to a query sent at `sent`.
    pub fn judge_stored(&self, id: u64, value: Value, sent: Time) {
        let demand =
            Demand { sent, received: self.journal.now(), promised: sent, known: sent, instance: None };
        let invariant = "invariant 6: an acknowledged write is not in Postgres";
        self.hold_to(id, value, &demand, invariant, || "Postgres".into());
    }

    fn hold_to(&self, id: u64, value: Value, demand: &Demand, promise: &str, who: impl Fn() -> String) {
        let history = self.rows[id as usize].read();
        let Err(breach) = history.judge(value, demand) else { return };
        let charge = match breach {
            Breach::Promise => promise,
            Breach::OwnWrite => "invariant 3: an instance served what its own write had replaced",
            Breach::KnownOld => "invariant 4: an instance served what it knew to be old",
            Breach::NeverCommitted => "a value that was never committed",
        };
        let mut timeline: Vec<_> = history.around(value).map(|write| describe(id, write)).collect();
        timeline.push((demand.sent, format!("a read of row {id} is sent")));
        timeline.push((demand.received, format!("{} answers {value}  <-- wrong", who())));
        self.journal.convict(charge, timeline);
    }
}

fn describe(id: u64, write: &Write) -> (Time, String) {
    let through = write.through.map(|instance| format!(" through instance {instance}")).unwrap_or_default();
    let (at, fate) = match write.fate {
        Fate::Committed(at) => (at, "committed"),
        Fate::Unknown => (write.sent, "sent, outcome unknown"),
        Fate::NotApplied => (write.sent, "not applied"),
    };
    (at, format!("row {id} := {} by {}{through}: {fate}", write.value, write.how))
}

/// What a reply says of each id; `None` if it is no answer to the question.
fn values(ids: &[u64], reply: &Reply) -> Option<Vec<Value>> {
    let rows: Vec<Option<Row>> = match (reply.status, ids.len()) {
        (404, 1) => vec![None],
        (200, 1) => vec![Some(serde_json::from_str(&reply.body).ok()?)],
        (200, _) => serde_json::from_str(&reply.body).ok()?,
        _ => return None,
    };
    let value = |(row, id): (&Option<Row>, &u64)| match row {
        Some(row) => version(row.name.or(row.label)?).filter(|_| row.id == *id).map(Some).map(Value),
        None => Some(Value(None)),
    };
    (rows.len() == ids.len()).then(|| rows.iter().zip(ids).map(value).collect())?
}

/// A row's `name` is its version.
pub fn version(name: &str) -> Option<u64> {
    name.strip_prefix('v')?.parse().ok()
}
