//! Judges each reply as it arrives, against the histories of its rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;
use serde::Deserialize;

use crate::harness::Reply;
use crate::history::{Breach, Demand, Fate, History, InstanceId, Time, Value, Write};
use crate::journal::{Count, Journal};
use crate::queries::Query;
use crate::shop::{LAST_ID, Place, is_shelf};
use crate::snapshot::Claim;
use crate::stage::{Instance, MAX_LAG};

/// The timeline of a wrong list shows at most this many writes, from at most this long before the read.
const TIMELINE_WRITES: usize = 12;
const TIMELINE_LENGTH: Time = Time::from_secs(5);

pub struct Checker {
    journal: Arc<Journal>,
    rows: Vec<RwLock<History>>,
    versions: AtomicU64,
}

/// A read as it was sent.
pub struct Question<'a> {
    pub instance: &'a Instance,
    pub is_strict: bool,
    pub sent: Time,
    /// What the instance had shown that it knew, before `sent`.
    pub known: Time,
}

/// What one reply is held to.
pub struct Terms {
    pub demand: Demand,
    kind: &'static str,
    /// The charge if it misses a commit that its kind of read promises.
    pub promise: &'static str,
}

#[derive(Deserialize)]
struct Row<'a> {
    id: u64,
    name: Option<&'a str>,
    label: Option<&'a str>,
}

impl Checker {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self {
            journal,
            rows: (0..=LAST_ID).map(|_| RwLock::default()).collect(),
            versions: AtomicU64::new(1),
        }
    }

    pub fn new_version(&self) -> u64 {
        self.versions.fetch_add(1, Relaxed)
    }

    /// Call this before the commit is sent. A row has one write at a time.
    pub fn begin(&self, id: u64, value: Value, place: Place, how: &'static str, through: Option<InstanceId>) {
        let write = Write { value, place, how, through, sent: self.journal.now(), fate: Fate::Unknown };
        self.rows[id as usize].write().begin(write);
    }

    pub fn committed(&self, id: u64) {
        self.rows[id as usize].write().end(Fate::Committed(self.journal.now()));
    }

    pub fn not_applied(&self, id: u64) {
        self.rows[id as usize].write().end(Fate::NotApplied);
    }

    pub fn latest_place(&self, id: u64) -> Place {
        self.rows[id as usize].read().latest_place()
    }

    /// Judges the reply to a read of one row, or of a batch.
    pub fn judge_rows(&self, question: &Question, ids: &[u64], reply: &Reply) {
        let Some((values, terms)) = self.admit(question, reply, || format!("{ids:?}"), values(ids, reply))
        else {
            return;
        };
        for (&id, value) in ids.iter().zip(values) {
            self.hold_to(id, value, &terms.demand, terms.promise, || terms.who(question, reply));
        }
        self.credit(question, reply, &terms);
        if ids.len() > 1 {
            self.journal.add(Count::Batches, 1);
            self.journal.add(Count::BatchRows, ids.len() as u64);
        } else {
            self.journal.add(if question.is_strict { Count::Strict } else { Count::Bounded }, 1);
        }
    }

    pub fn judge_query(&self, question: &Question, query: &Query, reply: &Reply) {
        let path = || query.path(question.instance.name_column());
        let Some((claim, terms)) = self.admit(question, reply, path, query.claim(reply)) else { return };
        // A query that keeps changing may be served from its last load for the length of the bound, whatever
        // the instance has learnt since. It is never served marked in that way.
        let known = if reply.stale().is_some() { terms.demand.known } else { Time::ZERO };
        let who = || format!("{}, asked for {},", terms.who(question, reply), path());
        let range = reply.header("content-range").unwrap_or_default();
        let answer = || format!("{} {range} {}", reply.status, reply.body);
        self.hold_claim_to(&claim, &Demand { known, ..terms.demand }, terms.promise, who, answer);

        self.credit(question, reply, &terms);
        let hits = if query.is_of_sql() { Count::SqlHits } else { Count::QueryHits };
        self.journal.add(hits, is_unmarked_hit(reply).into());
        self.journal
            .add(if matches!(query, Query::List { .. }) { Count::Lists } else { Count::Documents }, 1);
    }

    /// What the reply says and what it must reflect, unless it is a refusal or no answer to the question.
    pub fn admit<T>(
        &self,
        question: &Question,
        reply: &Reply,
        asked: impl Fn() -> String,
        content: Option<T>,
    ) -> Option<(T, Terms)> {
        let &Question { instance, is_strict, sent, known } = question;
        if reply.status == 503 {
            self.journal.add(Count::Refused, 1);
            return None;
        }
        let is_marked = reply.stale().is_some();
        let Some(content) = content.filter(|_| !(is_strict && is_marked)) else {
            let timeline =
                vec![(sent, format!("{instance} is asked for {}, and answers {reply:?}", asked()))];
            self.journal.convict("a reply that docs/http.md does not allow", timeline);
            return None;
        };
        let (promised, kind, promise) = match (is_marked, is_strict) {
            (true, _) => (Time::ZERO, "marked", ""),
            (_, true) => (sent, "strict", "invariant 2: a strict read missed a commit"),
            _ => (sent.saturating_sub(MAX_LAG), "unmarked", "invariant 1: unmarked and older than the bound"),
        };
        let demand =
            Demand { sent, received: self.journal.now(), promised, known, instance: Some(instance.id) };
        Some((content, Terms { demand, kind, promise }))
    }

    fn credit(&self, question: &Question, reply: &Reply, terms: &Terms) {
        // An unmarked hit rests on a poll, so from now on the instance knows what it has just promised.
        if is_unmarked_hit(reply) {
            question.instance.learn(terms.demand.promised);
        }
        self.count(reply);
    }

    pub fn count(&self, reply: &Reply) {
        self.journal.add(Count::Hits, is_unmarked_hit(reply).into());
        self.journal.add(Count::Marked, reply.stale().is_some().into());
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
        let mut timeline: Vec<_> = history.around(value).map(|write| describe(id, write)).collect();
        timeline.push((demand.sent, format!("a read of row {id} is sent")));
        timeline.push((demand.received, format!("{} answers {value}  <-- wrong", who())));
        self.journal.convict(charge(breach, promise), timeline);
    }

    /// Whether [`Self::hold_claim_to`] would find nothing wrong.
    pub fn is_right(&self, claim: &Claim, demand: &Demand) -> bool {
        let history = |id: u64| self.rows[id as usize].read();
        claim.shown.iter().all(|shown| history(shown.id).judge(shown.value, demand).is_ok())
            && claim.judge(&|id, since| history(id).spans(since), demand).is_ok()
    }

    /// Holds each row that is shown to its own history, and then all rows to one moment.
    pub fn hold_claim_to(
        &self,
        claim: &Claim,
        demand: &Demand,
        promise: &str,
        who: impl Fn() -> String,
        answer: impl Fn() -> String,
    ) {
        for shown in &claim.shown {
            self.hold_to(shown.id, shown.value, demand, promise, &who);
        }
        let spans = |id: u64, since| self.rows[id as usize].read().spans(since);
        let Err(breach) = claim.judge(&spans, demand) else { return };
        let writes = claim.turning_points(&spans, demand.sent.saturating_sub(TIMELINE_LENGTH));
        let earlier = writes.iter().filter(|(_, write)| write.sent <= demand.received);
        let mut timeline: Vec<_> = earlier.map(|(id, write)| describe(*id, write)).collect();
        timeline.sort();
        timeline.drain(..timeline.len().saturating_sub(TIMELINE_WRITES));
        timeline.push((demand.sent, "the read is sent".into()));
        timeline.push((demand.received, format!("{} answers {}  <-- wrong", who(), answer())));
        self.journal.convict(charge(breach, promise), timeline);
    }
}

impl Terms {
    pub fn who(&self, question: &Question, reply: &Reply) -> String {
        let source = reply.header("cache-status").unwrap_or("no Cache-Status");
        format!("{} ({}; {source})", question.instance, self.kind)
    }
}

fn is_unmarked_hit(reply: &Reply) -> bool {
    reply.stale().is_none()
        && reply.header("cache-status").is_some_and(|source| source.starts_with("levee; hit"))
}

pub fn charge(breach: Breach, promise: &str) -> &str {
    match breach {
        Breach::Promise => promise,
        Breach::OwnWrite => "invariant 3: an instance served what its own write had replaced",
        Breach::KnownOld => "invariant 4: an instance served what it knew to be old",
        Breach::NeverCommitted => "a value that was never committed",
        Breach::NoSnapshot => "a list or document that no one snapshot held",
    }
}

fn describe(id: u64, write: &Write) -> (Time, String) {
    let place =
        if is_shelf(id) || write.value.0.is_none() { String::new() } else { format!(" {}", write.place) };
    write.entry(&format!("row {id} := {}{place}", write.value))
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
