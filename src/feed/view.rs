//! All that the feed knows at one moment, and how a poll leads to the next. No I/O, and no clock.

use std::sync::Arc;
use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64;

use super::gate::Gate;
use super::held::Held;
use super::ledger::Ledger;
use crate::key::{Key, KeyHash};
use crate::postgres::{Changes, Cursor, Incarnation, Installation, Plan, Poll, Shape};
use crate::stamp::{Epoch, Need, Position, Stamp};

#[derive(Clone)]
pub struct View {
    /// When the poll behind this view was sent. Every commit before then is known.
    pub proven_at: Instant,
    pub installation: Arc<Installation>,
    pub log_bytes: u64,
    pub(super) cursor: Option<Cursor>,
    pub(super) overflowed: bool,
    position: Position,
    ledger: Arc<Ledger>,
    /// No entry is served for these keys.
    held: Arc<Held>,
    /// For these, Redis may have an older row than this instance has served.
    reloaded: Arc<Held>,
    pub(super) resources: Vec<Standing>,
}

/// What is known of one resource.
#[derive(Clone, Default)]
pub(super) struct Standing {
    plan: Arc<Plan>,
    /// Of the catalog as the poll saw it. The plan is outdated if its own differs.
    pub fingerprint: String,
    /// `None` while changes may go unseen.
    epoch: Option<Epoch>,
    /// Entries stamped before this are refused, whatever their key.
    floor: Position,
    pub gate: Option<Arc<Gate>>,
    /// A gate whose scan is under way.
    pub next_gate: Option<Arc<Gate>>,
}

impl View {
    /// A view that knows nothing.
    pub(super) fn new(resources: usize, ledger_slots: usize) -> Self {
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
            resources: vec![Standing::default(); resources],
        }
    }

    pub fn incarnation(&self) -> Option<&Incarnation> {
        self.cursor.as_ref().map(|cursor| &cursor.incarnation)
    }

    pub fn plan(&self, resource: usize) -> &Plan {
        &self.resources[resource].plan
    }

    /// `None` while the resource is refused.
    pub fn shape(&self, resource: usize) -> Option<&Arc<Shape>> {
        self.plan(resource).shape.as_ref()
    }

    /// The stamp for a query that is sent from now on. `None` if nothing may be cached.
    pub fn stamp(&self, resource: usize) -> Option<Stamp> {
        Some(Stamp { epoch: self.resources[resource].epoch?, position: self.position })
    }

    /// What an entry for `key` must meet. `None` if no entry will do.
    pub fn need(&self, resource: usize, key: KeyHash) -> Option<Need> {
        let floor = self.resources[resource].need().filter(|_| !self.held.contains(resource, key))?;
        Some(Need { position: floor.position.max(self.ledger.last_change(resource, key)), ..floor })
    }

    /// Whether the gate knows that there is no such key.
    pub fn rules_out(&self, resource: usize, key: KeyHash) -> bool {
        self.resources[resource].gate.as_ref().is_some_and(|gate| !gate.may_contain(key))
    }

    /// The size of the resource's gate, if it has one that answers.
    pub fn gate_bytes(&self, resource: usize) -> Option<usize> {
        self.resources[resource].gate.as_ref().map(|gate| gate.bytes())
    }

    /// The catalog's fingerprints, if they were taken for these very plans.
    pub(super) fn fingerprints(&self, plans: &[Arc<Plan>]) -> Option<Vec<String>> {
        let known = self.resources.iter().zip(plans);
        known
            .map(|(standing, plan)| Arc::ptr_eq(&standing.plan, plan).then(|| standing.fingerprint.clone()))
            .collect()
    }

    /// The view after `poll`, which was sent at `sent` with this view's cursor and with `plans`.
    ///
    /// Ledger and gates are shared with this view and updated in place. The position is published
    /// only with the new view, so nothing is stamped with it before its changes are marked.
    pub(super) fn advance(&self, poll: Poll, plans: &[Arc<Plan>], sent: Instant) -> Self {
        let incarnation = poll.cursor.as_ref().map(|cursor| &cursor.incarnation);
        let is_new = incarnation != self.incarnation();
        let ledger = if is_new { Arc::new(self.ledger.cleared()) } else { self.ledger.clone() };

        let mut resources = Vec::with_capacity(plans.len());
        for (index, (plan, fingerprint)) in plans.iter().zip(poll.fingerprints).enumerate() {
            let mut standing = match is_new {
                // The poll read the whole log, which reaches back to the horizon.
                true => Standing { floor: poll.horizon, plan: plan.clone(), ..Standing::default() },
                false => self.resources[index].clone(),
            };
            // The changes of a source that it did not listen to were passed over. And a catalog can
            // change back, which must not revive what was loaded in between.
            if standing.plan.listens != plan.listens || !is_new && standing.fingerprint != fingerprint {
                standing.floor = poll.position;
            }
            for key in keys_of(plan, &poll.changes) {
                match key.map(Key::hash) {
                    None => standing.floor = poll.position,
                    Some(key) => {
                        ledger.mark(index, key, poll.position);
                        standing.gate.iter().chain(&standing.next_gate).for_each(|gate| gate.insert(key));
                    }
                }
            }
            let is_sound = plan.is_provable && plan.fingerprint == fingerprint && !poll.overflowed;
            standing.epoch =
                incarnation.filter(|_| is_sound).map(|incarnation| epoch(incarnation, &fingerprint));
            standing.drop_refused_gates();
            resources.push(Standing { plan: plan.clone(), fingerprint, ..standing });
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

    /// Holds the keys of a write that was committed by `committed`, unless this view has seen it.
    pub(super) fn hold(&self, changes: &Changes, committed: Instant) {
        if self.proven_at <= committed {
            for (index, standing) in self.resources.iter().enumerate() {
                keys_of(&standing.plan, changes)
                    .for_each(|key| self.held.insert(index, key.map(Key::hash), committed));
            }
        }
    }

    pub(super) fn note_reloads(&self, resource: usize, keys: impl Iterator<Item = KeyHash>, now: Instant) {
        keys.for_each(|key| self.reloaded.insert(resource, Some(key), now));
    }

    /// Whether this instance has read the key from Postgres since the poll.
    pub fn was_reloaded(&self, resource: usize, key: KeyHash) -> bool {
        self.reloaded.contains(resource, key)
    }

    /// The keys of a resource among `changes`; `None` stands for all of them.
    pub fn affected<'a>(
        &'a self,
        resource: usize,
        changes: &'a Changes,
    ) -> impl Iterator<Item = Option<&'a Key>> {
        keys_of(self.plan(resource), changes)
    }

    /// With a new gate, which takes the keys of every later poll. Its scan may begin once this is published.
    pub(super) fn with_next_gate(&self, resource: usize, capacity: usize) -> Self {
        let mut next = self.clone();
        next.resources[resource].next_gate =
            self.stamp(resource).map(|stamp| Arc::new(Gate::new(stamp, capacity)));
        next
    }

    /// With the new gate answering if its scan `is_complete`, unless it was dropped meanwhile.
    pub(super) fn with_scan_ended(&self, resource: usize, is_complete: bool) -> Self {
        let mut next = self.clone();
        let standing = &mut next.resources[resource];
        standing.gate = standing.next_gate.take().filter(|_| is_complete).or(standing.gate.take());
        next
    }
}

impl Standing {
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

fn keys_of<'a>(plan: &'a Plan, changes: &'a Changes) -> impl Iterator<Item = Option<&'a Key>> {
    let listed = changes.iter().flatten().filter(|(source, _)| plan.listens.contains(source));
    listed.map(|(_, key)| key.as_ref()).chain(changes.is_none().then_some(None))
}

fn epoch(incarnation: &Incarnation, fingerprint: &str) -> Epoch {
    Epoch(xxh3_64([&incarnation.0, fingerprint].concat().as_bytes()).max(1))
}
