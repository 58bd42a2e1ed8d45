//! All that the feed knows at one moment, and how a poll leads to the next. No I/O, and no clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::gate::Gate;
use super::held::HeldTags;
use super::ledger::Ledger;
use crate::config::ResourceConfig;
use crate::model::{Epoch, Key, Moment, Need, Position, ResourceId, Stamp, Tag};
use crate::postgres::{
    Affected, Changes, Cursor, Incarnation, Installation, Interest, Plan, Poll, Shape, WalPosition,
};

const MOST_LISTED_TAGS: usize = 50_000;
const MILESTONE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct FeedState {
    /// Every commit before this is known: it is the older of the last poll and the oldest check of the catalog.
    pub proven_at: Instant,
    /// When the poll behind this state was sent.
    pub polled_at: Instant,
    /// Postgres's time at that poll.
    pub clock: Moment,
    /// The tags that this poll marked. `None` if they were too many to list.
    pub marked: Option<Arc<[Tag]>>,
    /// Whoever has replayed the WAL up to here has reached its position. Only a gateway with replicas knows it.
    pub(super) wal_end: Option<WalPosition>,
    pub installation: Arc<Installation>,
    pub log_bytes: u64,
    pub cursor: Option<Cursor>,
    pub(super) overflowed: bool,
    /// A hash of the database's settings that replies depend on.
    settings: u64,
    position: Position,
    /// The last two of the positions that are noted at intervals, and when the later one was.
    milestones: ([Position; 2], Instant),
    ledger: Arc<Ledger>,
    /// No entry with one of these tags is served.
    held: Arc<HeldTags>,
    /// For these keys, Redis may have an older row than this instance has served.
    reloaded: Arc<HeldTags>,
    resources: BTreeMap<ResourceId, ResourceState>,
    /// When this instance last committed any write. All states share it.
    written_at: Arc<Mutex<Option<Instant>>>,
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
    /// `None` until a poll has checked the catalog for this plan, in this incarnation.
    check: Option<CatalogCheck>,
    /// `None` while changes may go unseen.
    epoch: Option<Epoch>,
    /// Entries stamped before this are refused, whatever their tags.
    floor: Position,
    gate: Option<Arc<Gate>>,
    /// A gate whose scan is under way.
    next_gate: Option<Arc<Gate>>,
    /// When this instance last committed a write to one of its tables. All states share it.
    written_at: Arc<Mutex<Option<Instant>>>,
}

/// What a poll saw of a resource's part of the catalog.
#[derive(Clone)]
pub(super) struct CatalogCheck {
    /// The plan is outdated if its own differs.
    pub fingerprint: String,
    pub position: Position,
    /// The latest moment at which it is known to have been so.
    pub at: Instant,
}

impl FeedState {
    /// A state that knows nothing.
    pub fn new(ledger_slots: usize) -> Self {
        Self {
            proven_at: Instant::now(),
            polled_at: Instant::now(),
            clock: Moment::default(),
            marked: None,
            wal_end: None,
            installation: Arc::default(),
            log_bytes: 0,
            cursor: None,
            overflowed: false,
            settings: 0,
            position: Position::default(),
            milestones: ([Position::default(); 2], Instant::now()),
            ledger: Arc::new(Ledger::new(ledger_slots)),
            held: Arc::default(),
            reloaded: Arc::default(),
            resources: BTreeMap::new(),
            written_at: Arc::default(),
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

    pub fn position(&self) -> Position {
        self.position
    }

    /// What Postgres's time will be at `moment`, if the two clocks run alike.
    pub fn clock_at(&self, moment: Instant) -> Moment {
        Moment(
            self.clock.0.saturating_add(moment.saturating_duration_since(self.polled_at).as_micros() as i64),
        )
    }

    /// The position of half a second to a second ago.
    pub fn earlier_position(&self) -> Position {
        self.milestones.0[0]
    }

    /// The stamp for a query of `resources` that is sent from now on. `None` if nothing may be cached.
    pub fn stamp(&self, resources: &[ResourceId]) -> Option<Stamp> {
        Some(Stamp { epoch: self.least_need(resources)?.epoch, position: self.position })
    }

    /// What an entry must meet that is made from `resources` and has these tags. `None` if no entry will do.
    pub fn need(&self, resources: &[ResourceId], tags: &[Tag]) -> Option<Need> {
        if self.held.contains_any(resources, tags) {
            return None;
        }
        let Need { epoch, position: floor } = self.least_need(resources)?;
        let changes = tags.iter().map(|tag| self.ledger.last_change(*tag));
        Some(Need { epoch, position: changes.fold(floor, Position::max) })
    }

    /// Whether `stamp` meets that need. This is quicker than finding the need out.
    pub fn accepts(&self, resources: &[ResourceId], tags: &[Tag], stamp: Stamp) -> bool {
        !self.held.contains_any(resources, tags)
            && self.least_need(resources).is_some_and(|need| need.accepts(stamp))
            && !tags.iter().any(|tag| self.ledger.has_changed_after(*tag, stamp.position))
    }

    /// The epochs and the floors of them all.
    pub fn least_need(&self, resources: &[ResourceId]) -> Option<Need> {
        let (first, others) = resources.split_first()?;
        let mut need = self.resources.get(first)?.need()?;
        for resource in others {
            let other = self.resources.get(resource)?.need()?;
            need = Need { epoch: need.epoch.with(other.epoch), position: need.position.max(other.position) };
        }
        Some(need)
    }

    /// Whether the floor of any resource lies after `earlier`, and no later than `latest`.
    pub(super) fn has_floor_within(&self, earlier: Position, latest: Position) -> bool {
        self.resources.values().any(|known| earlier < known.floor && known.floor <= latest)
    }

    /// Whether a tag can be refused that no poll has marked.
    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether the gate knows that there is no such key.
    pub fn rules_out(&self, resource: &ResourceConfig, key: &Key) -> bool {
        self.gate(resource.id).is_some_and(|gate| !gate.may_contain(resource.tags.key(key)))
    }

    /// The resource's gate, if it has one that answers.
    pub fn gate(&self, resource: ResourceId) -> Option<&Arc<Gate>> {
        self.resources.get(&resource)?.gate.as_ref()
    }

    /// The gate that a scan is filling.
    pub fn next_gate(&self, resource: ResourceId) -> Option<&Arc<Gate>> {
        self.resources.get(&resource)?.next_gate.as_ref()
    }

    /// The last check of the resource's part of the catalog, if that was made for this very plan.
    pub(super) fn check(&self, inspected: &Inspected) -> Option<&CatalogCheck> {
        let known = self.resources.get(&inspected.resource.id)?;
        known.check.as_ref().filter(|_| Arc::ptr_eq(&known.inspected.plan, &inspected.plan))
    }

    /// Whether every commit before `moment` that concerns the resource is known, changes to the catalog too.
    pub fn knows(&self, resource: ResourceId, moment: Instant) -> bool {
        let check = self.resources.get(&resource).and_then(|known| known.check.as_ref());
        check.is_some_and(|check| check.at > moment)
    }

    /// The state after `poll`, which was sent at `sent` with this state's cursor and with `watched`.
    ///
    /// Ledger and gates are shared with this state and updated in place. The position is published
    /// only with the new state, so nothing is stamped with it before its changes are marked.
    pub fn advance(&self, poll: &Poll, watched: &[Inspected], sent: Instant) -> Self {
        let incarnation = poll.cursor.as_ref().map(|cursor| &cursor.incarnation);
        let is_new = incarnation != self.incarnation();
        let has_old_marks = is_new && self.position != Position::default();
        let ledger = if has_old_marks { Arc::new(self.ledger.cleared()) } else { self.ledger.clone() };

        let mut marked = Vec::new();
        let mut mark = |tag| {
            ledger.mark(tag, poll.position);
            if marked.len() < MOST_LISTED_TAGS {
                marked.push(tag);
            }
        };
        let mut resources = BTreeMap::new();
        for inspected in watched {
            let (id, plan) = (inspected.resource.id, &inspected.plan);
            let check = match (poll.fingerprints.get(&id), self.check(inspected).filter(|_| !is_new)) {
                (Some(now), _) => {
                    Some(CatalogCheck { fingerprint: now.clone(), position: poll.position, at: sent })
                }
                // No transaction has ended since, so the catalog is the same.
                (None, Some(last)) if last.position == poll.position => {
                    Some(CatalogCheck { at: sent, ..last.clone() })
                }
                (None, last) => last.cloned(),
            };
            let mut next = ResourceState::new(inspected.clone(), check, poll.position);
            if is_new {
                // The poll read the whole log, which reaches back to the horizon.
                next.floor = poll.horizon;
            } else if let Some(before) = self.resources.get(&id).filter(|_| poll.settings == self.settings) {
                next.continue_from(before);
            }
            let tags = inspected.resource.tags;
            let mut is_affected = false;
            poll.changes.for_each_affected(&plan.interests, |affected| {
                is_affected = true;
                match affected {
                    Affected::Everything => next.floor = poll.position,
                    Affected::Tag(tag) => mark(tag),
                    Affected::Key(key) => {
                        let tag = tags.key(&key);
                        mark(tag);
                        next.gate.iter().chain(&next.next_gate).for_each(|gate| gate.insert(tag));
                    }
                }
            });
            if is_affected {
                mark(tags.any_row());
            }
            if plan.is_provable && next.fingerprint() == Some(&plan.fingerprint) && !poll.overflowed {
                next.epoch = incarnation.map(|incarnation| {
                    epoch(incarnation, &plan.fingerprint, poll.settings ^ plan.tags_digest)
                });
            }
            next.drop_refused_gates();
            resources.insert(id, next);
        }
        let checks = resources.values().filter_map(|resource| resource.check.as_ref());
        let proven_at = checks.map(|check| check.at).fold(sent, Instant::min);
        Self {
            proven_at,
            polled_at: sent,
            clock: poll.clock,
            marked: (marked.len() < MOST_LISTED_TAGS).then(|| marked.into()),
            // What was written since the last commit may not be sent to a replica for a while.
            wal_end: if is_new || poll.position != self.position { poll.wal_end } else { self.wal_end },
            installation: match &poll.installation {
                Some(installation) => Arc::new(installation.clone()),
                None if is_new => Arc::default(),
                None => self.installation.clone(),
            },
            log_bytes: poll.log_bytes.unwrap_or(self.log_bytes),
            cursor: poll.cursor.clone(),
            overflowed: poll.overflowed,
            settings: poll.settings,
            position: poll.position,
            milestones: match self.milestones {
                ([_, last], noted) if sent >= noted + MILESTONE_INTERVAL => ([last, poll.position], sent),
                unchanged => unchanged,
            },
            ledger,
            held: self.held.after_poll(proven_at),
            reloaded: self.reloaded.after_poll(proven_at),
            resources,
            written_at: self.written_at.clone(),
        }
    }

    /// Holds the tags of a write that was committed by `committed`, unless this state has seen it.
    pub fn hold(&self, changes: &Changes, committed: Instant) {
        if self.proven_at > committed {
            return;
        }
        for Inspected { resource, plan } in self.resources() {
            // The trigger may have regrouped its columns since the catalog was checked.
            let any_column = |interest: &Interest| Interest { changed: -1, ..interest.clone() };
            let interests: Vec<_> = plan.interests.iter().map(any_column).collect();
            let hold = |tag| self.held.insert(resource.id, tag, committed);
            changes.for_each_affected(&interests, |affected| {
                hold(resource.tags.any_row());
                match affected {
                    Affected::Everything => self.held.insert_all(resource.id, committed),
                    Affected::Tag(tag) => hold(tag),
                    Affected::Key(key) => hold(resource.tags.key(&key)),
                }
            });
        }
    }

    /// Notes that this instance had committed `changes` by `committed`.
    pub fn note_write(&self, changes: &Changes, committed: Instant) {
        let concerned =
            self.resources.values().filter(|known| changes.concern(&known.inspected.plan.interests));
        for written_at in concerned.map(|known| &known.written_at).chain([&self.written_at]) {
            let mut written_at = written_at.lock();
            *written_at = Some(committed).max(*written_at);
        }
    }

    /// Whether a query that was sent at `sent` may have missed any write of this instance.
    pub fn has_any_write_after(&self, sent: Instant) -> bool {
        *self.written_at.lock() >= Some(sent)
    }

    /// Whether a query that was sent at `sent` may have missed a write of this instance to `resources`.
    pub fn was_written_after(&self, resources: &[ResourceId], sent: Instant) -> bool {
        let was_written =
            |id| self.resources.get(id).is_none_or(|known| *known.written_at.lock() >= Some(sent));
        resources.iter().any(was_written)
    }

    pub(super) fn note_reloads(&self, resource: &ResourceConfig, keys: &[&Key], now: Instant) {
        keys.iter().for_each(|key| self.reloaded.insert(resource.id, resource.tags.key(key), now));
    }

    /// Whether this instance has read the key from Postgres since the poll.
    pub fn was_reloaded(&self, resource: &ResourceConfig, key: &Key) -> bool {
        self.reloaded.contains_any(&[resource.id], &[resource.tags.key(key)])
    }

    /// With a new gate, which takes the keys of every later poll. Its scan may begin once this is published.
    pub fn with_next_gate(&self, resource: ResourceId, capacity: usize) -> Self {
        let gate = self.stamp(&[resource]).map(|stamp| Arc::new(Gate::new(stamp, capacity)));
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
    fn new(inspected: Inspected, check: Option<CatalogCheck>, floor: Position) -> Self {
        Self { inspected, check, epoch: None, floor, gate: None, next_gate: None, written_at: Arc::default() }
    }

    fn fingerprint(&self) -> Option<&String> {
        self.check.as_ref().map(|check| &check.fingerprint)
    }

    /// Takes over the gates, and the floor unless it has to rise.
    fn continue_from(&mut self, before: &Self) {
        self.gate.clone_from(&before.gate);
        self.next_gate.clone_from(&before.next_gate);
        self.written_at.clone_from(&before.written_at);
        // Changes in which it had no interest were passed over. And a catalog can
        // change back, which must not revive what was loaded in between.
        let (earlier, plan) = (&before.inspected.plan, &self.inspected.plan);
        let has_same_interests = Arc::ptr_eq(earlier, plan) || earlier.interests == plan.interests;
        if has_same_interests && before.fingerprint() == self.fingerprint() {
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

fn epoch(incarnation: &Incarnation, fingerprint: &str, settings: u64) -> Epoch {
    Epoch(xxh3_64_with_seed([&incarnation.0, fingerprint].concat().as_bytes(), settings).max(1))
}
