//! A gateway without its I/O: the real view, with polls, loads and scans cut into steps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::database::{Database, KEYS, RESOURCES, Row, Value, key, source};
use crate::feed::View;
use crate::postgres::{Incarnation, Plan, Poll};
use crate::stamp::Stamp;

/// Half as many as there are rows, so keys collide.
const LEDGER_SLOTS: usize = 4;

pub type Tier = HashMap<Row, (Stamp, Value)>;

pub struct Instance {
    view: View,
    /// The moment of the view's poll.
    knows: usize,
    /// The moment of its own last write to each row.
    written: HashMap<Row, usize>,
    plans: Vec<Arc<Plan>>,
    poll: Option<(Poll, Vec<Arc<Plan>>, Instant, usize)>,
    loads: Vec<Load>,
    /// For each resource, the key that its scan reads next.
    scans: [Option<usize>; RESOURCES],
    pub local: Tier,
    clock: Instant,
}

struct Load {
    row: Row,
    stamp: Stamp,
    incarnation: Option<Incarnation>,
    read: Option<Value>,
}

impl Instance {
    pub fn start(database: &Database) -> Self {
        let view = View::new(RESOURCES, LEDGER_SLOTS);
        let mut instance = Self {
            clock: view.proven_at,
            view,
            knows: 0,
            written: HashMap::new(),
            plans: Vec::new(),
            poll: None,
            loads: Vec::new(),
            scans: [None; RESOURCES],
            local: Tier::new(),
        };
        instance.inspect(database);
        instance.step_poll(database);
        instance.step_poll(database);
        instance
    }

    pub fn inspect(&mut self, database: &Database) {
        let plan = |resource| {
            let mut plan = Plan::default();
            plan.fingerprint = database.fingerprint(resource);
            plan.listens = vec![source(resource)];
            plan.is_provable = true;
            Arc::new(plan)
        };
        self.plans = (0..RESOURCES).map(plan).collect();
    }

    /// Sends a poll, or takes in the reply to the one that is out.
    pub fn step_poll(&mut self, database: &Database) {
        match self.poll.take() {
            Some((poll, plans, sent, moment)) => {
                self.view = self.view.advance(poll, &plans, sent);
                self.knows = moment;
            }
            None => {
                let poll = database.poll(self.view.cursor.as_ref());
                self.poll = Some((poll, self.plans.clone(), self.tick(), database.now()));
            }
        }
    }

    /// A write through this instance, acknowledged without a poll.
    pub fn write(&mut self, database: &mut Database, row: Row, exists: bool) {
        database.write(row, exists);
        let committed = self.tick();
        self.view.hold(&Some(vec![(source(row.0), Some(key(row.1)))]), committed);
        self.written.insert(row, database.now());
    }

    pub fn begin_load(&mut self, row: Row) {
        let incarnation = self.view.incarnation().cloned();
        self.loads.extend(self.view.stamp(row.0).map(|stamp| Load { row, stamp, incarnation, read: None }));
    }

    /// A load reads its row, or stores what it read over whatever the tiers hold.
    pub fn step_load(&mut self, which: usize, database: &Database, redis: &mut Tier) {
        let Some(which) = which.checked_rem(self.loads.len()) else { return };
        let mut load = self.loads.remove(which);
        if let Some(value) = load.read {
            self.local.insert(load.row, (load.stamp, value));
            redis.insert(load.row, (load.stamp, value));
        } else if load.incarnation == Some(database.incarnation()) {
            load.read = Some(database.tables()[load.row.0][load.row.1]);
            self.loads.insert(which, load);
        }
    }

    /// A scan begins, reads a page of one key, or ends.
    pub fn step_scan(&mut self, resource: usize, database: &Database) {
        let is_current = self.view.incarnation() == Some(&database.incarnation());
        match (self.scans[resource].take(), self.view.resources[resource].next_gate.clone()) {
            (None, _) => {
                self.view = self.view.with_next_gate(resource, 100);
                self.scans[resource] = Some(0);
            }
            (Some(next @ ..KEYS), Some(gate)) if is_current => {
                if database.tables()[resource][next].is_some() {
                    gate.insert(key(next).hash());
                }
                self.scans[resource] = Some(next + 1);
            }
            (Some(next), _) => self.view = self.view.with_scan_ended(resource, next == KEYS),
        }
    }

    /// Every answer that it could give for `row` from a cache, and where from.
    pub fn answers(&self, row: Row, redis: &Tier) -> Vec<(&'static str, Value)> {
        let hash = key(row.1).hash();
        let Some(need) = self.view.need(row.0, hash) else { return Vec::new() };
        let stored =
            [("local", &self.local), ("Redis", redis)].map(|(name, tier)| Some((name, *tier.get(&row)?)));
        let loads = self.loads.iter().filter(|load| load.row == row);
        let in_flight = loads.map(|load| Some(("a load", (load.stamp, load.read?))));
        let accepted =
            stored.into_iter().chain(in_flight).flatten().filter(|(_, (stamp, _))| need.accepts(*stamp));
        let ruled_out = self.view.rules_out(row.0, hash).then_some(("the gate", None));
        accepted.map(|(name, (_, value))| (name, value)).chain(ruled_out).collect()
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
