//! The loads of one resource, from being asked for until they end. No I/O, no lock and no clock.
//!
//! ```text
//! ask ─→ waiting ── next_batch ─→ sent ── finish ─→ its readers have their answer
//!           ↑                      │
//!           └────── defer ─────────┘   another instance is loading the key, or its row did not fit
//! ```
//!
//! A read joins the latest load of its key if that will be new enough. One that still waits always
//! is. One that has been sent is judged by the rule:
//!
//! ```text
//! load sent, stamp 100 ── reads v1 ─────────────────────────────── ends
//!                    commit v2 ── poll 101 ── a read needs 101: it gets a load of its own
//! ```
//!
//! So loads of one key can overlap, and end in any order. Each says at which position it saw the
//! row, and only the highest may be stored.
//!
//! A query's tags are not known until its load has ended, and most changes will not concern it. So the
//! loads of a query never overlap. The second waits for the first, and ends at once if the rule accepts
//! the entry that the first has left.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::SetOnce;

use super::pace::Pace;
use crate::admission::Client;
use crate::cache::{Entry, Subject};
use crate::model::{Key, Need, Position, Stamp};

/// Small batches cost more for each key. So with this many out, another is sent only when it is full,
/// or has waited for [`FILL_DELAY`].
const EAGER_BATCHES: usize = 2;
const FILL_DELAY: Duration = Duration::from_millis(2);
const MOST_KEYS: usize = 32_768;

/// How new a load must be to answer a read.
#[derive(Debug, Clone, Copy)]
pub enum Demand {
    Meets(Need),
    /// The feed cannot say, so only a query that is sent from now on will do.
    NewQuery,
}

pub struct LoadRequest {
    subject: Subject,
    demand: Demand,
    refreshes: Option<Arc<Entry>>,
    client: Option<Client>,
}

/// Where a load leaves its result, of type `T`, for all who wait.
pub type Slot<T> = Arc<SetOnce<T>>;

pub enum Admission<T> {
    Started(Slot<T>),
    Joined(Slot<T>),
    /// It would wait too long.
    Refused,
}

pub struct Load<T> {
    pub subject: Subject,
    pub asked_at: Instant,
    /// Who asked for it first.
    pub client: Option<Client>,
    /// One of its readers can take nothing from the tiers.
    pub skips_tiers: bool,
    /// The feed cannot say what one of its readers needs, so no replica can be known to have that.
    pub needs_primary: bool,
    /// Its query keeps changing, so the entry would be old before another instance could take it from Redis.
    pub is_churning: bool,
    /// The expired entry that it replaces.
    pub refreshes: Option<Arc<Entry>>,
    /// An earlier load of the key is out but too old, so its lock in Redis is not worth waiting for.
    pub overtakes: bool,
    slot: Slot<T>,
}

pub enum Next<T> {
    Send(Vec<Load<T>>),
    WaitUntil(Instant),
    Idle,
}

/// Whether a load may be sent while an earlier one of its key is out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    Allowed,
    Never,
}

pub struct LoadQueue<T> {
    pub pace: Pace,
    overlap: Overlap,
    keys: HashMap<Key, KeyLoads<T>>,
    waiting: VecDeque<WaitingLoad<T>>,
    /// Each with the time at which it waits again.
    deferred: Vec<(Instant, Load<T>)>,
    batches_out: usize,
}

struct WaitingLoad<T> {
    load: Load<T>,
    since: Instant,
    /// The loads of one request stay together, so that they cost one query.
    is_first_of_request: bool,
}

/// What is known of a key for as long as any of its loads is unfinished.
struct KeyLoads<T> {
    /// The load that a read may join.
    latest: Option<(Slot<T>, Phase)>,
    /// It waits until the load that is out has ended.
    next: Option<Box<Load<T>>>,
    unfinished: usize,
    /// The highest position at which one of them has seen the row.
    newest: Position,
}

#[derive(Clone, Copy)]
enum Phase {
    Waiting { skips_tiers: bool },
    Sent(Stamp),
}

/// The loads that one request asks for. All are taken, or all are refused.
pub struct Group {
    now: Instant,
    is_refused: bool,
    has_started_any: bool,
}

impl LoadRequest {
    pub fn new(subject: &Subject, demand: Demand, client: Option<Client>) -> Self {
        Self { subject: subject.clone(), demand, refreshes: None, client }
    }

    pub fn refresh(subject: &Subject, need: Need, expired: Arc<Entry>) -> Self {
        Self { subject: subject.clone(), demand: Demand::Meets(need), refreshes: Some(expired), client: None }
    }
}

impl Phase {
    fn satisfies(self, demand: Demand) -> bool {
        match (self, demand) {
            (Self::Waiting { .. }, _) => true,
            (Self::Sent(stamp), Demand::Meets(need)) => need.accepts(stamp),
            (Self::Sent(_), Demand::NewQuery) => false,
        }
    }
}

impl<T> Load<T> {
    pub fn key(&self) -> &Key {
        self.subject.key()
    }

    /// Answers all who wait. Only the first answer counts.
    pub fn answer(&self, result: T) {
        let _ = self.slot.set(result);
    }
}

impl<T> LoadQueue<T> {
    pub fn new(pace: Pace, overlap: Overlap) -> Self {
        Self {
            pace,
            overlap,
            keys: HashMap::new(),
            waiting: VecDeque::new(),
            deferred: Vec::new(),
            batches_out: 0,
        }
    }

    /// With `gives_way`, its reads can only join loads that are there.
    pub fn begin_group(&self, now: Instant, gives_way: bool) -> Group {
        let is_refused = gives_way || self.pace.is_full(self.delay(now), self.waiting.len());
        Group { now, is_refused, has_started_any: false }
    }

    /// Whether `request` would join a load that is there.
    pub fn has_load_for(&self, request: &LoadRequest) -> bool {
        let latest = self.keys.get(request.subject.key()).and_then(|loads| loads.latest.as_ref());
        latest.is_some_and(|(_, phase)| phase.satisfies(request.demand))
    }

    pub fn ask(&mut self, group: &mut Group, request: LoadRequest) -> Admission<T> {
        let LoadRequest { subject, demand, refreshes, client } = request;
        let needs_query = matches!(demand, Demand::NewQuery);
        let mut overtakes = false;
        if let Some((slot, phase)) = self.keys.get_mut(subject.key()).and_then(|loads| loads.latest.as_mut())
        {
            if let Phase::Waiting { skips_tiers } = phase {
                *skips_tiers |= needs_query;
            }
            if phase.satisfies(demand) {
                return Admission::Joined(slot.clone());
            }
            overtakes = true;
        }
        if group.is_refused || self.keys.len() >= MOST_KEYS {
            return Admission::Refused;
        }
        let slot = Slot::new(SetOnce::new());
        let unknown = KeyLoads { latest: None, next: None, unfinished: 0, newest: Position::default() };
        let loads = self.keys.entry(subject.key().clone()).or_insert(unknown);
        loads.latest = Some((slot.clone(), Phase::Waiting { skips_tiers: needs_query }));
        loads.unfinished += 1;
        let load = Load {
            subject,
            asked_at: group.now,
            client,
            skips_tiers: needs_query,
            needs_primary: false,
            is_churning: false,
            refreshes,
            overtakes,
            slot: slot.clone(),
        };
        if overtakes && self.overlap == Overlap::Never {
            loads.next = Some(Box::new(Load { overtakes: false, ..load }));
            return Admission::Started(slot);
        }
        self.waiting.push_back(WaitingLoad {
            load,
            since: group.now,
            is_first_of_request: !group.has_started_any,
        });
        group.has_started_any = true;
        Admission::Started(slot)
    }

    /// Takes a batch, whose queries will have the stamps that `stamp_of` gives. Call [`Self::end_batch`] when it is over.
    pub fn next_batch(&mut self, now: Instant, stamp_of: impl Fn(&Subject) -> Stamp) -> Next<T> {
        let most = self.pace.batch_size();
        let could_fill = (1..most).contains(&self.waiting.len()) && self.delay(now) < FILL_DELAY;
        if self.batches_out >= EAGER_BATCHES && could_fill {
            return Next::WaitUntil(now + FILL_DELAY);
        }
        self.recall_deferred(now);
        if self.waiting.is_empty() {
            return self.deferred.iter().map(|(due, _)| *due).min().map_or(Next::Idle, Next::WaitUntil);
        }
        let count = self.whole_requests_within(most);
        let mut loads: Vec<_> = self.waiting.drain(..count).map(|waiting| waiting.load).collect();
        for load in &mut loads {
            if let Some(phase) = self.phase_of(load) {
                load.skips_tiers |= matches!(phase, Phase::Waiting { skips_tiers: true });
                load.needs_primary = load.skips_tiers;
                *phase = Phase::Sent(stamp_of(&load.subject));
            }
        }
        self.batches_out += 1;
        Next::Send(loads)
    }

    pub fn end_batch(&mut self) {
        self.batches_out -= 1;
    }

    /// Lets a load that was sent wait again from `due`.
    pub fn defer(&mut self, load: Load<T>, due: Instant) {
        // Nobody waits for one that has answered early, and a new read must not take that answer.
        if load.slot.initialized() {
            return self.finish(&load);
        }
        if let Some(phase) = self.phase_of(&load) {
            *phase = Phase::Waiting { skips_tiers: load.skips_tiers };
        }
        self.deferred.push((due, load));
    }

    /// Notes that `load` saw its row at `position`, and says whether no other has seen it at a higher one.
    pub fn is_newest(&mut self, load: &Load<T>, position: Position) -> bool {
        let Some(loads) = self.keys.get_mut(load.key()) else { return false };
        loads.newest = loads.newest.max(position);
        loads.newest == position
    }

    /// Forgets a load, so that no further read joins it.
    pub fn finish(&mut self, load: &Load<T>) {
        let Some(loads) = self.keys.get_mut(load.key()) else { return };
        loads.latest.take_if(|(slot, _)| Arc::ptr_eq(slot, &load.slot));
        loads.unfinished -= 1;
        self.deferred.extend(loads.next.take().map(|next| (next.asked_at, *next)));
        if loads.unfinished == 0 {
            self.keys.remove(load.key());
        }
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Whether loads have begun to queue.
    pub fn is_strained(&self, now: Instant) -> bool {
        self.pace.is_strained(self.delay(now))
    }

    /// How long the first in the queue has waited.
    fn delay(&self, now: Instant) -> Duration {
        self.waiting.front().map_or(Duration::ZERO, |first| now.saturating_duration_since(first.since))
    }

    /// `None` if a later load of the key has taken its place.
    fn phase_of(&mut self, load: &Load<T>) -> Option<&mut Phase> {
        let (slot, phase) = self.keys.get_mut(load.key())?.latest.as_mut()?;
        Arc::ptr_eq(slot, &load.slot).then_some(phase)
    }

    /// Puts the deferred loads that are due at the front.
    fn recall_deferred(&mut self, now: Instant) {
        let since = self.waiting.front().map_or(now, |first| first.since);
        for (_, load) in self.deferred.extract_if(.., |(due, _)| *due <= now) {
            self.waiting.push_front(WaitingLoad { load, since, is_first_of_request: true });
        }
    }

    /// How many loads to take. A request is split only if it alone has more than `most`.
    fn whole_requests_within(&self, most: usize) -> usize {
        if self.waiting.len() <= most {
            return self.waiting.len();
        }
        (1..=most).rev().find(|&count| self.waiting[count].is_first_of_request).unwrap_or(most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Epoch;

    struct Bench {
        queue: LoadQueue<()>,
        now: Instant,
    }

    impl Bench {
        fn new() -> Self {
            Self {
                queue: LoadQueue::new(Pace::new(Duration::from_secs(2), 5), Overlap::Allowed),
                now: Instant::now(),
            }
        }

        /// Asks for `keys` as one request, and says how many loads that started.
        fn ask(&mut self, keys: std::ops::Range<u32>, demand: Demand) -> usize {
            let mut group = self.queue.begin_group(self.now, false);
            let ask =
                |key: u32| self.queue.ask(&mut group, LoadRequest::new(&row(&key.to_string()), demand, None));
            keys.map(ask).filter(|admission| matches!(admission, Admission::Started(_))).count()
        }

        fn send(&mut self, position: u64) -> Vec<Load<()>> {
            match self.queue.next_batch(self.now, |_| Stamp { epoch: Epoch(1), position: Position(position) })
            {
                Next::Send(loads) => loads,
                Next::WaitUntil(_) | Next::Idle => Vec::new(),
            }
        }
    }

    fn row(key: &str) -> Subject {
        Subject::Row(Key::printed(key))
    }

    fn meets(position: u64) -> Demand {
        Demand::Meets(Need { epoch: Epoch(1), position: Position(position) })
    }

    #[test]
    fn a_read_joins_a_load_that_is_out_only_if_the_rule_accepts_its_stamp() {
        let mut bench = Bench::new();
        assert_eq!([meets(100), Demand::NewQuery].map(|demand| bench.ask(0..1, demand)), [1, 0]);
        assert!(bench.send(100)[0].skips_tiers);
        assert_eq!([meets(100), meets(101)].map(|demand| bench.ask(0..1, demand)), [0, 1]);
        assert!(bench.send(101)[0].overtakes);
        assert_eq!(bench.ask(0..1, Demand::NewQuery), 1);
    }

    #[test]
    fn without_overlap_all_who_need_more_share_one_load_after_the_first_has_ended() {
        let mut bench = Bench::new();
        bench.queue.overlap = Overlap::Never;
        bench.ask(0..1, meets(100));
        let first = bench.send(100);
        assert_eq!([101, 102, 103].map(|position| bench.ask(0..1, meets(position))), [1, 0, 0]);
        assert!(bench.send(103).is_empty());
        bench.queue.finish(&first[0]);
        assert_eq!(bench.send(103).len(), 1);
    }

    #[test]
    fn the_loads_of_one_request_go_in_one_batch() {
        let mut bench = Bench::new();
        bench.ask(0..200, meets(0));
        bench.ask(200..300, meets(0));
        assert_eq!([bench.send(0).len(), bench.send(0).len()], [200, 100]);
    }

    #[test]
    fn once_the_queue_is_slow_new_loads_are_refused_and_reads_still_join() {
        let mut bench = Bench::new();
        bench.ask(0..1, meets(0));
        bench.now += Duration::from_secs(1);
        let mut group = bench.queue.begin_group(bench.now, false);
        let mut ask = |key: &str| bench.queue.ask(&mut group, LoadRequest::new(&row(key), meets(0), None));
        assert!(matches!([ask("0"), ask("1")], [Admission::Joined(_), Admission::Refused]));
    }
}
