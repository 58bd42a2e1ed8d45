//! All that the feed knows at one moment, and how a poll leads to the next. No I/O, and no clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64;

use super::gate::Gate;
use super::held::HeldKeys;
use super::ledger::Ledger;
use crate::config::ResourceConfig;
use crate::model::{Epoch, KeyHash, Need, Position, ResourceId, Stamp};
use crate::postgres::{Changes, Cursor, Incarnation, Installation, Keys, Plan, Poll, Shape};

#[derive(Clone)]
pub struct FeedState {
    /// When the poll behind this state was sent. Every commit before then is known.
    pub proven_at: Instant,
    pub installation: Arc<Installation>,
    pub log_bytes: u64,
    pub cursor: Option<Cursor>,
    pub(super) overflowed: bool,
    position: Position,
    ledger: Arc<Ledger>,
    /// No entry is served for these keys.
    held: Arc<HeldKeys>,
    /// For these, Redis may have an older row than this instance has served.
    reloaded: Arc<HeldKeys>,
    resources: BTreeMap<ResourceId, ResourceState>,
}

/// A resource, and what its last inspection found.
#[derive(Clone)]
pub struct Inspected {
    pub resource: Arc<ResourceConfig>,
    pub plan: Arc<Plan>,
}

/// What is known of one resource.
#[derive(Clone)]
struct ResourceState {
    inspected: Inspected,
    /// Of the catalog as the poll saw it. The plan is outdated if its own differs.
    fingerprint: String,
    /// `None` while changes may go unseen.
    epoch: Option<Epoch>,
    /// Entries stamped before this are refused, whatever their key.
    floor: Position,
    gate: Option<Arc<Gate>>,
    /// A gate whose scan is under way.
    next_gate: Option<Arc<Gate>>,
}

impl FeedState {
    /// A state that knows nothing.
    pub fn new(ledger_slots: usize) -> Self {
        Self {
            proven_at: Instant::now(),
            installation: Arc::default(),
            log_bytes: 0,
            cursor: None,
            overflowed: false,
            position: Position::default(),
            ledger: Arc::new(Ledger::new(ledger_slots)),
            held: Arc::default(),
            reloaded: Arc::default(),
            resources: BTreeMap::new(),
        }
    }

    pub fn incarnation(&self) -> Option<&Incarnation> {
        self.cursor.as_ref().map(|cursor| &cursor.incarnation)
    }

    /// The resources that the poll was sent with.
    pub fn resources(&self) -> impl Iterator<Item = &Inspected> {
        self.resources.values().map(|known| &known.inspected)
    }

    pub fn plan(&self, resource: ResourceId) -> Option<&Plan> {
        Some(&self.resources.get(&resource)?.inspected.plan)
    }

    /// `None` while the resource is refused.
    pub fn shape(&self, resource: ResourceId) -> Option<&Arc<Shape>> {
        self.plan(resource)?.shape.as_ref()
    }

    /// The stamp for a query that is sent from now on. `None` if nothing may be cached.
    pub fn stamp(&self, resource: ResourceId) -> Option<Stamp> {
        Some(Stamp { epoch: self.resources.get(&resource)?.epoch?, position: self.position })
    }

    /// What an entry for `key` must meet. `None` if no entry will do.
    pub fn need(&self, resource: ResourceId, key: KeyHash) -> Option<Need> {
        if self.held.contains(resource, key) {
            return None;
        }
        let Need { epoch, position: floor } = self.resources.get(&resource)?.need()?;
        Some(Need { epoch, position: floor.max(self.ledger.last_change(resource, key)) })
    }

    /// Whether the gate knows that there is no such key.
    pub fn rules_out(&self, resource: ResourceId, key: KeyHash) -> bool {
        self.gate(resource).is_some_and(|gate| !gate.may_contain(key))
    }

    /// The resource's gate, if it has one that answers.
    pub fn gate(&self, resource: ResourceId) -> Option<&Arc<Gate>> {
        self.resources.get(&resource)?.gate.as_ref()
    }

    /// The gate that a scan is filling.
    pub fn next_gate(&self, resource: ResourceId) -> Option<&Arc<Gate>> {
        self.resources.get(&resource)?.next_gate.as_ref()
    }

    /// Of the resource's part of the catalog, as the poll saw it.
    pub(super) fn fingerprint(&self, resource: ResourceId) -> Option<&str> {
        Some(&self.resources.get(&resource)?.fingerprint)
    }

    /// The fingerprint of each of `watched`, if all were taken for these very plans.
    pub(super) fn fingerprints(&self, watched: &[Inspected]) -> Option<Vec<String>> {
        let fingerprint = |inspected: &Inspected| {
            let known = self.resources.get(&inspected.resource.id)?;
            Arc::ptr_eq(&known.inspected.plan, &inspected.plan).then(|| known.fingerprint.clone())
        };
        watched.iter().map(fingerprint).collect()
    }

    /// The state after `poll`, which was sent at `sent` with this state's cursor and with `watched`.
    ///
    /// Ledger and gates are shared with this state and updated in place. The position is published
    /// only with the new state, so nothing is stamped with it before its changes are marked.
    pub fn advance(&self, poll: Poll, watched: &[Inspected], sent: Instant) -> Self {
        let incarnation = poll.cursor.as_ref().map(|cursor| &cursor.incarnation);
        let is_new = incarnation != self.incarnation();
        let ledger = if is_new { Arc::new(self.ledger.cleared()) } else { self.ledger.clone() };

        let mut resources = BTreeMap::new();
        for (inspected, fingerprint) in watched.iter().zip(poll.fingerprints) {
            let (id, plan) = (inspected.resource.id, &inspected.plan);
            let mut next = ResourceState::new(inspected.clone(), fingerprint, poll.position);
            if is_new {
                // The poll read the whole log, which reaches back to the horizon.
                next.floor = poll.horizon;
            } else if let Some(before) = self.resources.get(&id) {
                next.continue_from(before);
            }
            for keys in poll.changes.of(&plan.listens) {
                match keys {
                    Keys::All => next.floor = poll.position,
                    Keys::One(key) => {
                        ledger.mark(id, key.hash(), poll.position);
                        next.gate.iter().chain(&next.next_gate).for_each(|gate| gate.insert(key.hash()));
                    }
                }
            }
            if plan.is_provable && plan.fingerprint == next.fingerprint && !poll.overflowed {
                next.epoch = incarnation.map(|incarnation| epoch(incarnation, &next.fingerprint));
            }
            next.drop_refused_gates();
            resources.insert(id, next);
        }
        Self {
            proven_at: sent,
            installation: match poll.installation {
                Some(installation) => Arc::new(installation),
                None if is_new => Arc::default(),
                None => self.installation.clone(),
            },
            log_bytes: poll.log_bytes,
            cursor: poll.cursor,
            overflowed: poll.overflowed,
            position: poll.position,
            ledger,
            held: self.held.after_poll(sent),
            reloaded: self.reloaded.after_poll(sent),
            resources,
        }
    }

    /// Holds the keys of a write that was committed by `committed`, unless this state has seen it.
    pub fn hold(&self, changes: &Changes, committed: Instant) {
        if self.proven_at > committed {
            return;
        }
        for Inspected { resource, plan } in self.resources() {
            for keys in changes.of(&plan.listens) {
                match keys {
                    Keys::All => self.held.insert_all(resource.id, committed),
                    Keys::One(key) => self.held.insert(resource.id, key.hash(), committed),
                }
            }
        }
    }

    pub(super) fn note_reloads(&self, resource: ResourceId, keys: &[KeyHash], now: Instant) {
        keys.iter().for_each(|key| self.reloaded.insert(resource, *key, now));
    }

    /// Whether this instance has read the key from Postgres since the poll.
    pub fn was_reloaded(&self, resource: ResourceId, key: KeyHash) -> bool {
        self.reloaded.contains(resource, key)
    }

    /// With a new gate, which takes the keys of every later poll. Its scan may begin once this is published.
    pub fn with_next_gate(&self, resource: ResourceId, capacity: usize) -> Self {
        let gate = self.stamp(resource).map(|stamp| Arc::new(Gate::new(stamp, capacity)));
        self.with(resource, |known| known.next_gate = gate)
    }

    /// With the new gate answering, unless it was dropped during its scan.
    pub fn with_scan_complete(&self, resource: ResourceId) -> Self {
        self.with(resource, |known| {
            if let Some(gate) = known.next_gate.take() {
                known.gate = Some(gate);
            }
        })
    }

    pub fn with_scan_abandoned(&self, resource: ResourceId) -> Self {
        self.with(resource, |known| known.next_gate = None)
    }

    fn with(&self, resource: ResourceId, change: impl FnOnce(&mut ResourceState)) -> Self {
        let mut next = self.clone();
        if let Some(known) = next.resources.get_mut(&resource) {
            change(known);
        }
        next
    }
}

impl ResourceState {
    fn new(inspected: Inspected, fingerprint: String, floor: Position) -> Self {
        Self { inspected, fingerprint, epoch: None, floor, gate: None, next_gate: None }
    }

    /// Takes over the gates, and the floor unless it has to rise.
    fn continue_from(&mut self, before: &Self) {
        self.gate.clone_from(&before.gate);
        self.next_gate.clone_from(&before.next_gate);
        // The changes of a source that it did not listen to were passed over. And a catalog can
        // change back, which must not revive what was loaded in between.
        let has_same_sources = before.inspected.plan.listens == self.inspected.plan.listens;
        if has_same_sources && before.fingerprint == self.fingerprint {
            self.floor = before.floor;
        }
    }

    fn need(&self) -> Option<Need> {
        Some(Need { epoch: self.epoch?, position: self.floor })
    }

    fn drop_refused_gates(&mut self) {
        let need = self.need();
        for gate in [&mut self.gate, &mut self.next_gate] {
            gate.take_if(|gate| !need.is_some_and(|need| need.accepts(gate.stamp)));
        }
    }
}

fn epoch(incarnation: &Incarnation, fingerprint: &str) -> Epoch {
    Epoch(xxh3_64([&incarnation.0, fingerprint].concat().as_bytes()).max(1))
}
