//! The writes to one row, in the order in which Postgres took them, and which of them a reply may show.
//!
//! A write is recorded before its commit is sent, and dated after its acknowledgement arrives. A read
//! is dated before it is sent. So a delay anywhere can only excuse a reply, never convict one.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use crate::shop::Place;

/// Since the run began.
pub type Time = Duration;

/// Names one gateway process.
pub type InstanceId = usize;

/// Far longer than any fault or wait, so no reply may still show what was replaced this long ago.
const MEMORY: Duration = Duration::from_secs(180);

/// A row's version, which no other write to it uses; `None` if there is no row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value(pub Option<u64>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// No acknowledgement has come. It may be shown, and nothing has to show it.
    Unknown,
    Committed(Time),
    NotApplied,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub value: Value,
    /// Of a deleted product, where it last was.
    pub place: Place,
    pub how: &'static str,
    pub through: Option<InstanceId>,
    pub sent: Time,
    pub fate: Fate,
}

/// A write, which may have been its row's latest from when it was sent until a later one was acknowledged.
pub struct Span {
    pub write: Write,
    pub until: Time,
}

/// What a reply has to reflect.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub sent: Time,
    pub received: Time,
    /// Every commit before this moment, by the kind of read. Zero for a marked reply.
    pub promised: Time,
    /// Every commit before this moment, which the instance has shown that it knows.
    pub known: Time,
    /// Every write that this instance acknowledged.
    pub instance: Option<InstanceId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breach {
    Promise,
    OwnWrite,
    KnownOld,
    NeverCommitted,
    /// There was no moment at which all rows were as the reply has them.
    NoSnapshot,
}

#[derive(Default)]
pub struct History(VecDeque<Write>);

impl History {
    pub fn begin(&mut self, write: Write) {
        let is_ancient = |next: &Write| matches!(next.fate, Fate::Committed(at) if at + MEMORY < write.sent);
        let obsolete = self.0.iter().take_while(|next| next.sent + MEMORY < write.sent).count();
        let oldest_needed = self.0.range(..obsolete).rposition(is_ancient).unwrap_or(0);
        self.0.drain(..oldest_needed);
        self.0.push_back(write);
    }

    /// Gives the latest write its fate.
    pub fn end(&mut self, fate: Fate) {
        self.0.back_mut().expect("no write has begun").fate = fate;
    }

    /// Walks back from the latest write. The value must come no later than a write that had to be shown.
    pub fn judge(&self, shown: Value, demand: &Demand) -> Result<(), Breach> {
        self.judge_any(|value| value == shown, demand)
    }

    /// The same for a reply that any value would explain which `fits`.
    pub fn judge_any(&self, fits: impl Fn(Value) -> bool, demand: &Demand) -> Result<(), Breach> {
        let explains = |write: &Write| {
            fits(write.value) && write.fate != Fate::NotApplied && write.sent <= demand.received
        };
        for write in self.0.iter().rev() {
            if explains(write) {
                return Ok(());
            }
            if let Some(breach) = demand.requires(write) {
                return Err(if self.0.iter().any(explains) { breach } else { Breach::NeverCommitted });
            }
        }
        Err(Breach::NeverCommitted)
    }

    /// The spans that reach `since` or begin after it, latest first.
    pub fn spans(&self, since: Time) -> Vec<Span> {
        let (mut spans, mut until) = (Vec::new(), Time::MAX);
        for write in self.applied() {
            if until < since {
                break;
            }
            spans.push(Span { write: write.clone(), until });
            if let Fate::Committed(at) = write.fate {
                until = at;
            }
        }
        spans
    }

    pub fn latest_place(&self) -> Place {
        self.applied().next().map(|write| write.place).unwrap_or_default()
    }

    /// The writes that were applied, or may have been, latest first.
    fn applied(&self) -> impl Iterator<Item = &Write> {
        self.0.iter().rev().filter(|write| write.fate != Fate::NotApplied)
    }

    /// The write that made `shown`, the few after it, and the latest.
    pub fn around(&self, shown: Value) -> impl Iterator<Item = &Write> {
        let latest = self.0.len().saturating_sub(4);
        let made = self.0.iter().rposition(|write| write.value == shown).unwrap_or(latest);
        let is_near = move |index: usize| index >= latest || (made..made + 4).contains(&index);
        self.0.iter().enumerate().filter(move |(index, _)| is_near(*index)).map(|(_, write)| write)
    }
}

impl Write {
    /// Its line in a timeline. `what` says what it changed.
    pub fn entry(&self, what: &str) -> (Time, String) {
        let through =
            self.through.map(|instance| format!(" through instance {instance}")).unwrap_or_default();
        let (at, fate) = match self.fate {
            Fate::Committed(at) => (at, "committed"),
            Fate::Unknown => (self.sent, "sent, outcome unknown"),
            Fate::NotApplied => (self.sent, "not applied"),
        };
        (at, format!("{what} by {}{through}: {fate}", self.how))
    }
}

impl Demand {
    /// Whether the instance had acknowledged `write` when the read was sent.
    pub fn is_own(&self, write: &Write) -> bool {
        let was_acknowledged = matches!(write.fate, Fate::Committed(at) if at < self.sent);
        was_acknowledged && write.through.is_some() && write.through == self.instance
    }

    fn requires(&self, write: &Write) -> Option<Breach> {
        match write.fate {
            Fate::Committed(at) if at < self.promised => Some(Breach::Promise),
            _ if self.is_own(write) => Some(Breach::OwnWrite),
            Fate::Committed(at) if at < self.known => Some(Breach::KnownOld),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(version) => write!(f, "v{version}"),
            None => f.write_str("no row"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        Time::from_secs(seconds)
    }

    /// Version 1 at second 1, then `value` sent through instance 7 at second 10.
    fn history(value: Option<u64>, fate: Fate) -> History {
        let mut history = History::default();
        let first = Write {
            value: Value(Some(1)),
            place: Place::default(),
            how: "",
            through: None,
            sent: at(0),
            fate: Fate::Committed(at(1)),
        };
        history.begin(first.clone());
        history.begin(Write { value: Value(value), through: Some(7), sent: at(10), fate, ..first });
        history
    }

    fn read(sent: u64, promised: u64) -> Demand {
        Demand { sent: at(sent), received: at(sent), promised: at(promised), known: at(0), instance: Some(0) }
    }

    #[test]
    fn a_replaced_value_is_right_within_the_bound_and_wrong_after_it() {
        let history = history(None, Fate::Committed(at(11)));
        assert_eq!(history.judge(Value(Some(1)), &read(12, 10)), Ok(()));
        assert_eq!(history.judge(Value(Some(1)), &read(14, 12)), Err(Breach::Promise));
    }

    #[test]
    fn a_mark_excuses_neither_an_own_write_nor_a_known_change() {
        let (history, old, marked) = (history(Some(2), Fate::Committed(at(11))), Value(Some(1)), read(20, 0));
        assert_eq!(history.judge(old, &marked), Ok(()));
        assert_eq!(history.judge(old, &Demand { instance: Some(7), ..marked }), Err(Breach::OwnWrite));
        assert_eq!(history.judge(old, &Demand { known: at(12), ..marked }), Err(Breach::KnownOld));
    }

    #[test]
    fn a_commit_of_unknown_outcome_may_show_or_not() {
        let history = history(Some(2), Fate::Unknown);
        assert_eq!(history.judge(Value(Some(1)), &read(20, 20)), Ok(()));
        assert_eq!(history.judge(Value(Some(2)), &read(20, 20)), Ok(()));
    }

    #[test]
    fn a_value_that_was_rolled_back_or_not_yet_committed_is_wrong() {
        let wrong = Err(Breach::NeverCommitted);
        assert_eq!(history(Some(2), Fate::NotApplied).judge(Value(Some(2)), &read(20, 0)), wrong);
        assert_eq!(history(Some(2), Fate::Committed(at(11))).judge(Value(Some(2)), &read(9, 0)), wrong);
        assert_eq!(history(Some(2), Fate::Unknown).judge(Value(None), &read(20, 0)), wrong);
    }
}
