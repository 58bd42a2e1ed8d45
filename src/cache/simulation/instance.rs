//! A gateway without its I/O: the real feed state and load queues, with polls, loads and scans cut into steps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::database::{Database, KEYS, RESOURCES, Row, Value, key, source};
use crate::cache::load::pace::Pace;
use crate::cache::load::queue::{Admission, Demand, Load, LoadQueue, LoadRequest, Next, Slot};
use crate::config::ResourceConfig;
use crate::feed::{FeedState, Inspected};
use crate::model::{Position, ResourceId, Stamp};
use crate::postgres::{Changes, Incarnation, Keys, Logged, Plan, Poll};

/// Half as many as there are rows, so keys collide.
const LEDGER_SLOTS: usize = 4;

pub type Tier = HashMap<Row, (Stamp, Value)>;

pub struct Instance {
    state: FeedState,
    /// The moment of the state's poll.
    knows: usize,
    /// The moment of its own last write to each row.
    written: HashMap<Row, usize>,
    resources: [Arc<ResourceConfig>; RESOURCES],
    watched: Vec<Inspected>,
    poll: Option<SentPoll>,
    queues: [LoadQueue<Value>; RESOURCES],
    loads: Vec<SentLoad>,
    /// Each with the earliest moment whose value it may get.
    reads: Vec<(Row, Slot<Value>, usize)>,
    /// For each resource, the key that its scan reads next.
    scans: [Option<usize>; RESOURCES],
    local: Tier,
    /// When each local entry was read.
    local_seen: HashMap<Row, Seen>,
    pub has_gone_back: bool,
    clock: Instant,
}

struct SentPoll {
    reply: Poll,
    watched: Vec<Inspected>,
    sent: Instant,
    moment: usize,
}

struct SentLoad {
    row: Row,
    load: Load<Value>,
    stamp: Option<Stamp>,
    followed: Option<Incarnation>,
    seen: Option<Seen>,
}

/// What a load read, and when.
#[derive(Clone)]
struct Seen {
    value: Value,
    position: Position,
    incarnation: Incarnation,
}

impl Instance {
    pub fn start(database: &Database) -> Self {
        let state = FeedState::new(LEDGER_SLOTS);
        let resource = |_| Arc::new(toml::from_str("columns = []\nread = 'public'").unwrap());
        let mut instance = Self {
            clock: state.proven_at,
            state,
            knows: 0,
            written: HashMap::new(),
            resources: std::array::from_fn(resource),
            watched: Vec::new(),
            poll: None,
            queues: std::array::from_fn(|_| LoadQueue::new(Pace::new(Duration::from_hours(1), 5))),
            loads: Vec::new(),
            reads: Vec::new(),
            scans: [None; RESOURCES],
            local: Tier::new(),
            local_seen: HashMap::new(),
            has_gone_back: false,
        };
        instance.inspect(database);
        instance.step_poll(database);
        instance.step_poll(database);
        instance
    }

    fn id(&self, resource: usize) -> ResourceId {
        self.resources[resource].id
    }

    pub fn inspect(&mut self, database: &Database) {
        let inspect = |resource| {
            let mut plan = Plan::default();
            plan.fingerprint = database.fingerprint(resource);
            plan.listens = vec![source(resource)];
            plan.is_provable = true;
            Inspected { resource: self.resources[resource].clone(), plan: Arc::new(plan) }
        };
        self.watched = (0..RESOURCES).map(inspect).collect();
    }

    /// Sends a poll, or takes in the reply to the one that is out.
    pub fn step_poll(&mut self, database: &Database) {
        match self.poll.take() {
            Some(SentPoll { reply, watched, sent, moment }) => {
                self.state = self.state.advance(reply, &watched, sent);
                self.knows = moment;
            }
            None => {
                let (reply, watched) = (database.poll(self.state.cursor.as_ref()), self.watched.clone());
                self.poll = Some(SentPoll { reply, watched, sent: self.tick(), moment: database.now() });
            }
        }
    }

    /// A write through this instance, acknowledged without a poll.
    pub fn write(&mut self, database: &mut Database, row: Row, exists: bool) {
        database.write(row, exists);
        let committed = self.tick();
        let logged = Logged { source: source(row.0), keys: Keys::One(key(row.1)) };
        self.state.hold(&Changes::Listed(vec![logged]), committed);
        self.written.insert(row, database.now());
    }

    /// A read that has missed both tiers.
    pub fn read(&mut self, row: Row, is_vouched: bool, database: &Database) {
        let (demand, owed) = match self.state.need(self.id(row.0), key(row.1).hash()) {
            Some(need) if is_vouched => (Demand::Meets(need), self.owes(row)),
            _ => (Demand::NewQuery, database.now()),
        };
        let queue = &mut self.queues[row.0];
        let mut group = queue.begin_group(self.clock, false);
        match queue.ask(&mut group, LoadRequest::new(&key(row.1), demand)) {
            Admission::Started(slot) | Admission::Joined(slot) => self.reads.push((row, slot, owed)),
            Admission::Refused => {}
        }
    }

    pub fn send_batch(&mut self, resource: usize) {
        let (stamp, now) = (self.state.stamp(self.id(resource)), self.tick());
        let Next::Send(loads) = self.queues[resource].next_batch(now, stamp.unwrap_or_default()) else {
            return;
        };
        self.queues[resource].end_batch();
        for load in loads {
            let (row, followed) =
                ((resource, load.key.as_str().parse().unwrap()), self.state.incarnation().cloned());
            self.loads.push(SentLoad { row, load, stamp, followed, seen: None });
        }
    }

    pub fn defer(&mut self, which: usize) {
        let Some(which) = which.checked_rem(self.loads.len()) else { return };
        let SentLoad { row, load, .. } = self.loads.remove(which);
        self.queues[row.0].defer(load, self.clock);
    }

    /// A load reads its row, or else stores what it read and answers its readers.
    pub fn step_load(&mut self, which: usize, database: &Database, redis: &mut Tier) {
        let Some(which) = which.checked_rem(self.loads.len()) else { return };
        let SentLoad { row, seen, .. } = &mut self.loads[which];
        let Some(seen) = seen.clone() else {
            let value = database.tables()[row.0][row.1];
            *seen = Some(Seen { value, position: database.position(), incarnation: database.incarnation() });
            return;
        };
        let SentLoad { row, load, stamp, followed, .. } = self.loads.remove(which);
        let queue = &mut self.queues[row.0];
        let is_newest = queue.is_newest(&load, seen.position);
        queue.finish(&load);
        load.answer(seen.value);
        match stamp.filter(|_| followed.as_ref() == Some(&seen.incarnation)) {
            _ if !is_newest => {}
            Some(stamp) => {
                self.local.insert(row, (stamp, seen.value));
                redis.insert(row, (stamp, seen.value));
                if let Some(before) = self.local_seen.insert(row, seen.clone()) {
                    self.has_gone_back |=
                        before.incarnation == seen.incarnation && before.position > seen.position;
                }
            }
            None => drop(self.local.remove(&row)),
        }
    }

    /// A scan begins, reads a page of one key, or ends.
    pub fn step_scan(&mut self, resource: usize, database: &Database) {
        let (id, is_current) = (self.id(resource), self.state.incarnation() == Some(&database.incarnation()));
        match (self.scans[resource].take(), self.state.next_gate(id).cloned()) {
            (None, _) => {
                self.state = self.state.with_next_gate(id, 100);
                self.scans[resource] = Some(0);
            }
            (Some(next @ ..KEYS), Some(gate)) if is_current => {
                if database.tables()[resource][next].is_some() {
                    gate.insert(key(next).hash());
                }
                self.scans[resource] = Some(next + 1);
            }
            (Some(KEYS), _) => self.state = self.state.with_scan_complete(id),
            (Some(_), _) => self.state = self.state.with_scan_abandoned(id),
        }
    }

    /// Every answer that it could give for `row` from a cache, and where from.
    pub fn answers(&self, row: Row, redis: &Tier) -> Vec<(&'static str, Value)> {
        let (id, hash) = (self.id(row.0), key(row.1).hash());
        let Some(need) = self.state.need(id, hash) else { return Vec::new() };
        let mut answers = Vec::new();
        for (name, tier) in [("local", &self.local), ("Redis", redis)] {
            if let Some((_, value)) = tier.get(&row).filter(|(stamp, _)| need.accepts(*stamp)) {
                answers.push((name, *value));
            }
        }
        if self.state.rules_out(id, hash) {
            answers.push(("the gate", None));
        }
        answers
    }

    /// The reads that have their answer, each with the earliest moment whose value it may be.
    pub fn answered_reads(&self) -> impl Iterator<Item = (Row, Value, usize)> {
        self.reads.iter().filter_map(|(row, slot, owed)| Some((*row, *slot.get()?, *owed)))
    }

    /// The earliest moment whose value of `row` it may serve.
    pub fn owes(&self, row: Row) -> usize {
        self.knows.max(self.written.get(&row).copied().unwrap_or(0))
    }

    fn tick(&mut self) -> Instant {
        self.clock += Duration::from_millis(1);
        self.clock
    }
}
