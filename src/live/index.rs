//! Finds the watchers that a poll concerns, by their tags and their ends. A poll costs nothing for the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::alarm::Alarm;
use super::value::Basis;
use crate::model::{Moment, Tag};

/// What listing a watcher under one tag takes.
pub const BYTES_PER_TAG: usize = 64;

type Alarms<K> = Mutex<BTreeMap<(K, usize), Arc<Alarm>>>;

#[derive(Default)]
pub struct Index {
    by_tag: Alarms<Tag>,
    by_end: Alarms<Moment>,
}

/// A watcher is listed under the tags of its value until this is dropped.
pub(super) struct Listing<'a> {
    index: &'a Index,
    pub basis: Arc<Basis>,
}

impl Index {
    pub(super) fn list(&self, basis: Arc<Basis>) -> Listing<'_> {
        let Basis { tags, ends_at, alarm, .. } = &*basis;
        if *ends_at != Moment::NEVER {
            self.by_end.lock().insert((*ends_at, number_of(alarm)), alarm.clone());
        }
        self.by_tag.lock().extend(tags.iter().map(|tag| ((*tag, number_of(alarm)), alarm.clone())));
        Listing { index: self, basis }
    }

    pub fn wake(&self, marked: &[Tag], clock: Moment, known_until: Instant) {
        self.by_end.lock().range(..=(clock, usize::MAX)).for_each(|(_, alarm)| alarm.ring(known_until));
        let listed = self.by_tag.lock();
        for tag in marked {
            listed.range((*tag, 0)..=(*tag, usize::MAX)).for_each(|(_, alarm)| alarm.ring(known_until));
        }
    }
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.index.by_end.lock().remove(&(self.basis.ends_at, number_of(&self.basis.alarm)));
        let mut listed = self.index.by_tag.lock();
        for tag in &self.basis.tags {
            listed.remove(&(*tag, number_of(&self.basis.alarm)));
        }
    }
}

/// Tells apart the many watchers that one tag may have.
fn number_of(alarm: &Arc<Alarm>) -> usize {
    Arc::as_ptr(alarm).addr()
}
