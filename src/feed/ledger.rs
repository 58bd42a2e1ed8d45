//! For each tag, the position of the poll that last reported a change to it, or else a later position.
//!
//! It is a fixed array of buckets, so its memory does not depend on the rate of change. A bucket knows its seven
//! latest tags apart, and has one position for all others, which is that of the last tag that it pushed out. So an
//! entry is dropped without cause only once eight tags have changed in one of its buckets since its stamp. That
//! costs a reload, and never a wrong answer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::model::{Position, Tag};

/// 32 MiB. Where 3,000 different tags change in each second, an entry with 250 tags lasts about seven minutes.
pub const SLOTS: usize = 1 << 22;
/// A slot has a position in its high bits, and this many bits of its tag below that.
const TAG_BITS: u32 = 16;
const SLOTS_PER_GROUP: usize = 128;

pub struct Ledger {
    buckets: Box<[Bucket]>,
    /// The last change of any tag in each of a few groups. It fits in the processor's cache, which the buckets do not,
    /// and is enough for most entries that were checked a moment ago.
    summary: Box<[AtomicU64]>,
}

/// It fills one line of the processor's cache.
#[repr(align(64))]
struct Bucket {
    latest: [AtomicU64; 7],
    others: AtomicU64,
}

impl Ledger {
    /// `slots` is a power of two.
    pub fn new(slots: usize) -> Self {
        let empty = |_| Bucket { latest: [const { AtomicU64::new(0) }; 7], others: AtomicU64::new(0) };
        let summary = (0..slots.div_ceil(SLOTS_PER_GROUP)).map(|_| AtomicU64::new(0)).collect();
        Self { buckets: (0..slots.div_ceil(8)).map(empty).collect(), summary }
    }

    pub fn cleared(&self) -> Self {
        Self::new(8 * self.buckets.len())
    }

    /// Only one thread may mark at a time. Any number may read meanwhile.
    pub fn mark(&self, tag: Tag, Position(position): Position) {
        self.group(tag).fetch_max(position, Release);
        let (Bucket { latest, others }, bits) = self.find(tag);
        let marked = position << TAG_BITS | u64::from(bits);
        if position.leading_zeros() < TAG_BITS {
            others.fetch_max(position, Release);
        } else if let Some(own) = latest.iter().find(|slot| slot.load(Acquire) as u16 == bits) {
            own.fetch_max(marked, Release);
        } else if let Some(oldest) = latest.iter().min_by_key(|slot| slot.load(Acquire)) {
            // In this order, so that a reader who no longer finds the old tag finds its position in `others`.
            others.fetch_max(oldest.load(Acquire) >> TAG_BITS, Release);
            oldest.store(marked, Release);
        }
    }

    pub fn has_changed_after(&self, tag: Tag, position: Position) -> bool {
        self.group(tag).load(Acquire) > position.0 && self.last_change(tag) > position
    }

    pub fn last_change(&self, tag: Tag) -> Position {
        let (Bucket { latest, others }, bits) = self.find(tag);
        let slots = latest.iter().map(|slot| slot.load(Acquire));
        let own = slots.fold(0, |own, slot| if slot as u16 == bits { own.max(slot) } else { own });
        Position(others.load(Acquire).max(own >> TAG_BITS))
    }

    fn group(&self, tag: Tag) -> &AtomicU64 {
        &self.summary[(tag.0 >> 32) as usize & (self.summary.len() - 1)]
    }

    /// A tag's low bits choose its bucket, and its high bits stand for it there.
    fn find(&self, tag: Tag) -> (&Bucket, u16) {
        (&self.buckets[tag.0 as usize & (self.buckets.len() - 1)], (tag.0 >> (u64::BITS - TAG_BITS)) as u16)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_page_is_falsely_dropped_less_than_once_in_five_minutes_beside_a_thousand_changes_a_second() {
        // Each change marks three tags that were never marked before, such as its key, a pin and a join.
        const TAGS_A_SECOND: usize = 3000;
        const PAGES: usize = 10;
        const PERIODS: u64 = 3;
        let (ledger, mut random) = (Ledger::new(SLOTS), fastrand::Rng::with_seed(1));
        let pages: Vec<Vec<_>> =
            (0..PAGES).map(|_| (0..252).map(|_| Tag(random.u64(..))).collect()).collect();
        // For each way to read them: the seconds between reads, the stamps of the pages, and their reloads.
        let mut readers = [2, 300].map(|interval| (interval, [Position(0); PAGES], 0));
        for second in 1..=300 * PERIODS {
            (0..TAGS_A_SECOND).for_each(|_| ledger.mark(Tag(random.u64(..)), Position(second)));
            for (_, stamps, reloads) in readers.iter_mut().filter(|(interval, ..)| second % interval == 0) {
                for (page, stamp) in pages.iter().zip(stamps) {
                    if page.iter().any(|tag| ledger.has_changed_after(*tag, *stamp)) {
                        (*stamp, *reloads) = (Position(second), *reloads + 1);
                    }
                }
            }
        }
        for (interval, _, reloads) in readers {
            let rate = f64::from(reloads) / (PAGES as u64 * PERIODS) as f64;
            println!("read every {interval} s: {rate:.2} drops in five minutes");
            assert!(rate < 0.8, "read every {interval} s, a page is dropped {rate} times in five minutes");
        }
    }

    #[test]
    fn no_change_is_forgotten_in_a_full_ledger_at_any_position() {
        let mut random = fastrand::Rng::with_seed(1);
        for first in [0, (1 << 48) - 500, u64::MAX - 1000] {
            let (ledger, mut changes) = (Ledger::new(16), HashMap::new());
            for position in (first..first + 1000).map(Position) {
                // Few bits differ, so that tags also meet others that look the same.
                let tag = Tag(random.u64(..) & 0x0007_0000_0000_0007);
                ledger.mark(tag, position);
                changes.insert(tag, position);
                assert!(position.0 == 0 || ledger.has_changed_after(tag, Position(position.0 - 1)));
                assert!(changes.iter().all(|(tag, changed)| ledger.last_change(*tag) >= *changed));
            }
        }
    }
}
