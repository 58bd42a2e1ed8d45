//! A gateway without its I/O: the real judge, feed state and load queues, with polls, loads and scans cut into steps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::database::{Database, KEYS, TABLES, Write, source};
use super::resource::{Answer, QUERIES, Resource, key, tags_of, tags_of_entry};
use crate::cache::churn::OwnLoad;
use crate::cache::judge::{Judge, Slack, TagsOf, Terms, Verdict};
use crate::cache::load::pace::Pace;
use crate::cache::load::queue::{Admission, Demand, Load, LoadQueue, LoadRequest, Next, Overlap, Slot};
use crate::cache::{Entry, Subject};
use crate::config::ResourceConfig;
use crate::feed::{FeedState, Inspected};
use crate::model::{Consistency, Position, ResourceId, Stamp, Tag};
use crate::postgres::{Changes, Incarnation, Logged, Poll};
use crate::redis::Record;

/// Few enough for some tags to collide, and enough for a missing mark to show.
const LEDGER_SLOTS: usize = 16;

/// The bound, in ticks of an instance's clock. A tick is a millisecond.
const BOUND: u32 = 6;
const TICK: Duration = Duration::from_millis(1);

/// A table, and one of its queries.
pub type Query = (usize, usize);

/// What Redis holds. Different configurations do not share entries.
pub type Tier = HashMap<(Resource, Query), (Stamp, Box<[Tag]>, Answer)>;

pub struct Instance {
    pub config: Resource,
    state: FeedState,
    /// For each table, the moment of the last poll that the catalog had no secret from.
    knows: [usize; TABLES],
    /// What the catalog was at the last check.
    checked: [String; TABLES],
    /// The moment of its own last write that changed the answer to each query.
    written: HashMap<Query, usize>,
    resources: [Arc<ResourceConfig>; TABLES],
    subjects: [Vec<Subject>; TABLES],
    watched: Vec<Inspected>,
    poll: Option<SentPoll>,
    queues: [LoadQueue<Answer>; TABLES],
    loads: Vec<SentLoad>,
    /// Each with the earliest moment whose value it may get.
    reads: Vec<(Query, Slot<Answer>, usize)>,
    /// For each resource, the key that its scan reads next.
    scans: [Option<usize>; TABLES],
    local: HashMap<Query, (Entry, Answer)>,
    /// When each local entry was read.
    local_seen: HashMap<Query, Seen>,
    pub has_gone_back: bool,
    clock: Instant,
    /// The moment of each tick so far.
    ticks: Vec<usize>,
}

struct SentPoll {
    reply: Poll,
    watched: Vec<Inspected>,
    sent: Instant,
    moment: usize,
    catalog: [String; TABLES],
}

struct SentLoad {
    query: Query,
    load: Load<Answer>,
    sent_at: Instant,
    stamp: Option<Stamp>,
    followed: Option<Incarnation>,
    seen: Option<Seen>,
}

/// What a load read, and when.
#[derive(Clone)]
struct Seen {
    value: Answer,
    position: Position,
    incarnation: Incarnation,
}

impl Instance {
    pub fn start(config: Resource, database: &mut Database) -> Self {
        let state = FeedState::new(LEDGER_SLOTS);
        let served: [_; TABLES] = std::array::from_fn(|table| config.subjects(table));
        let overlap = if config.has_lists { Overlap::Never } else { Overlap::Allowed };
        let mut instance = Self {
            clock: state.proven_at,
            state,
            config,
            knows: [0; TABLES],
            checked: Default::default(),
            written: HashMap::new(),
            resources: served.clone().map(|(resource, _)| resource),
            subjects: served.map(|(_, subjects)| subjects),
            ticks: Vec::new(),
            watched: Vec::new(),
            poll: None,
            queues: std::array::from_fn(|_| LoadQueue::new(Pace::new(Duration::from_hours(1), 5), overlap)),
            loads: Vec::new(),
            reads: Vec::new(),
            scans: [None; TABLES],
            local: HashMap::new(),
            local_seen: HashMap::new(),
            has_gone_back: false,
        };
        (0..TABLES).for_each(|table| database.repair(table, &config.wanted(), false));
        instance.inspect(database);
        instance.catch_up(database);
        instance
    }

    fn id(&self, resource: usize) -> ResourceId {
        self.resources[resource].id
    }

    fn judge(&self, (table, query): Query) -> Option<Judge<'_>> {
        Some(Judge {
            state: &self.state,
            resource: &self.resources[table],
            subject: self.subjects[table].get(query)?,
        })
    }

    pub fn inspect(&mut self, database: &Database) {
        let inspect = |table: usize| {
            let plan = self.config.plan(table, &database.layouts[table], database.fingerprint(table));
            Inspected { resource: self.resources[table].clone(), plan: Arc::new(plan) }
        };
        self.watched = (0..TABLES).map(inspect).collect();
    }

    /// Sends a poll, which `checks` the catalog or not, or takes in the reply to the one that is out.
    pub fn step_poll(&mut self, checks: bool, database: &Database) {
        let Some(SentPoll { reply, watched, sent, moment, catalog }) = self.poll.take() else {
            let catalog = std::array::from_fn(|table| database.fingerprint(table));
            let mut reply = database.poll(self.state.cursor.as_ref());
            if checks {
                reply.fingerprints = (0..TABLES).map(|table| self.id(table)).zip(catalog.clone()).collect();
            }
            let (watched, sent) = (self.watched.clone(), self.tick(database));
            self.poll = Some(SentPoll { reply, watched, sent, moment: database.now(), catalog });
            return;
        };
        if !reply.fingerprints.is_empty() {
            self.checked.clone_from(&catalog);
        }
        for table in (0..TABLES).filter(|table| self.checked[*table] == catalog[*table]) {
            self.knows[table] = moment;
        }
        self.state = self.state.advance(&reply, &watched, sent);
    }

    fn catch_up(&mut self, database: &Database) {
        self.poll = None;
        self.step_poll(true, database);
        self.step_poll(true, database);
    }

    pub fn cache_all(&mut self, database: &Database, redis: &mut Tier) {
        self.inspect(database);
        self.catch_up(database);
        for table in 0..TABLES {
            (0..QUERIES).for_each(|query| self.read((table, query), true, database));
            self.send_batch(table, database);
        }
        while !self.loads.is_empty() {
            self.step_load(0, database, redis);
        }
    }

    /// A write through this instance. It is acknowledged without a poll, unless the catalog has just changed.
    pub fn write(&mut self, database: &mut Database, write: Write) {
        if !database.begin(write) {
            return;
        }
        let (mut changes, before) = (Changes::none(), database.tables()[write.table]);
        changes.push(source(write.table), database.commit_last().unwrap_or(Logged::All));
        let committed = self.tick(database);
        self.state.hold(&changes, committed);
        self.state.note_write(&changes, committed);
        let after = database.tables()[write.table];
        for query in 0..QUERIES {
            if query == write.key || self.config.answer(&before, query) != self.config.answer(&after, query) {
                self.written.insert((write.table, query), database.now());
            }
        }
        if self
            .state
            .plan(self.id(write.table))
            .is_some_and(|plan| plan.fingerprint != database.fingerprint(write.table))
        {
            self.catch_up(database);
        }
    }

    /// A read that has missed both tiers.
    pub fn read(&mut self, query: Query, is_vouched: bool, database: &Database) {
        let Some(judge) = self.judge(query) else { return };
        let subject = judge.subject.clone();
        let (demand, owed) = match judge.need(TagsOf::AnyEntry) {
            Some(need) if is_vouched => (Demand::Meets(need), self.owes(query)),
            _ => (Demand::NewQuery, database.now()),
        };
        let queue = &mut self.queues[query.0];
        let mut group = queue.begin_group(self.clock, false);
        match queue.ask(&mut group, LoadRequest::new(&subject, demand, None)) {
            Admission::Started(slot) | Admission::Joined(slot) => self.reads.push((query, slot, owed)),
            Admission::Refused => {}
        }
    }

    pub fn send_batch(&mut self, resource: usize, database: &Database) {
        let (stamp, now) = (self.state.stamp(&[self.id(resource)]), self.tick(database));
        let Next::Send(loads) = self.queues[resource].next_batch(now, |_| stamp.unwrap_or_default()) else {
            return;
        };
        self.queues[resource].end_batch();
        for load in loads {
            let query = self.subjects[resource].iter().position(|subject| subject.key() == load.key());
            let (query, followed) = ((resource, query.unwrap()), self.state.incarnation().cloned());
            self.loads.push(SentLoad { query, load, sent_at: now, stamp, followed, seen: None });
        }
    }

    pub fn defer(&mut self, which: usize) {
        let Some(which) = which.checked_rem(self.loads.len()) else { return };
        let SentLoad { query, load, .. } = self.loads.remove(which);
        self.queues[query.0].defer(load, self.clock);
    }

    /// A load runs its query, or else stores what it read and answers its readers.
    pub fn step_load(&mut self, which: usize, database: &Database, redis: &mut Tier) {
        let Some(which) = which.checked_rem(self.loads.len()) else { return };
        let SentLoad { query, seen, .. } = &mut self.loads[which];
        let Some(seen) = seen.clone() else {
            let value = self.config.answer(&database.tables()[query.0], query.1);
            *seen = Some(Seen { value, position: database.position(), incarnation: database.incarnation() });
            return;
        };
        let SentLoad { query, load, sent_at, stamp, followed, .. } = self.loads.remove(which);
        let queue = &mut self.queues[query.0];
        let is_newest = queue.is_newest(&load, seen.position);
        queue.finish(&load);
        load.answer(seen.value.clone());
        match stamp.filter(|_| followed.as_ref() == Some(&seen.incarnation)) {
            _ if !is_newest => {}
            Some(stamp) => {
                let judge = self.judge(query).unwrap();
                let tags = tags_of_entry(judge.subject, &seen.value);
                let superseded = self.local.get(&query).filter(|(earlier, _)| !judge.is_unchanged(earlier));
                let superseded = superseded.and_then(|(earlier, _)| earlier.own_load());
                let own_load = OwnLoad::new(sent_at, false, superseded, TICK * BOUND);
                self.local
                    .insert(query, (Entry::loaded(record(stamp, &tags), Some(own_load)), seen.value.clone()));
                redis.insert((self.config, query), (stamp, tags, seen.value.clone()));
                if let Some(before) = self.local_seen.insert(query, seen.clone()) {
                    self.has_gone_back |=
                        before.incarnation == seen.incarnation && before.position > seen.position;
                }
            }
            None => drop(self.local.remove(&query)),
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
                    gate.insert(tags_of(resource).key(&key(next)));
                }
                self.scans[resource] = Some(next + 1);
            }
            (Some(KEYS), _) => self.state = self.state.with_scan_complete(id),
            (Some(_), _) => self.state = self.state.with_scan_abandoned(id),
        }
    }

    /// Every answer that it could give for `query` from a cache: where from, and the earliest moment that it may show.
    pub fn answers(&self, query: Query, redis: &Tier) -> Vec<(&'static str, Answer, usize)> {
        let Some(judge) = self.judge(query) else { return Vec::new() };
        let terms = Terms {
            consistency: Consistency::Bounded,
            is_vouched: true,
            slack: Slack::Since(self.clock - TICK * BOUND),
            takes_fallback: false,
            deadline: self.clock,
            client: None,
        };
        let shared = redis.get(&(self.config, query));
        let shared = shared.map(|(stamp, tags, answer)| (Entry::new(record(*stamp, tags)), answer.clone()));
        let mut answers = Vec::new();
        for (tier, held) in [("local", self.local.get(&query)), ("Redis", shared.as_ref())] {
            let Some((entry, answer)) = held else { continue };
            match judge.verdict(entry, &terms, 0) {
                Verdict::Fresh if query.1 < KEYS => answers.push((tier, answer.clone(), self.owes(query))),
                Verdict::Fresh => answers.push(("a cached list", answer.clone(), self.owes(query))),
                Verdict::WithinBound => {
                    let bound = self.ticks[self.ticks.len().saturating_sub(BOUND as usize + 1)];
                    answers.push(("the slack", answer.clone(), bound.max(self.last_written(query))));
                }
                Verdict::Unknown | Verdict::Old => {}
            }
        }
        if judge.need(TagsOf::AnyEntry).is_some() && judge.is_ruled_out() {
            answers.push(("the gate", Vec::new(), self.owes(query)));
        }
        answers
    }

    /// Takes the reads that have their answer, each with the earliest moment whose value it may be.
    pub fn answered_reads(&mut self) -> Vec<(Query, Answer, usize)> {
        let answered = self.reads.extract_if(.., |(_, slot, _)| slot.initialized());
        answered.map(|(query, slot, owed)| (query, slot.get().unwrap().clone(), owed)).collect()
    }

    /// The earliest moment whose value of `query` it may serve.
    fn owes(&self, query: Query) -> usize {
        self.knows[query.0].max(self.last_written(query))
    }

    fn last_written(&self, query: Query) -> usize {
        self.written.get(&query).copied().unwrap_or(0)
    }

    fn tick(&mut self, database: &Database) -> Instant {
        self.ticks.push(database.now());
        self.clock += TICK;
        self.clock
    }
}

/// The judge does not look at a body, so the model keeps its answers beside the entries.
fn record(stamp: Stamp, tags: &[Tag]) -> Record {
    Record { stamp, expires_at: 0, row: None, tags: tags.into(), ends_at: crate::model::Moment::NEVER }
}
