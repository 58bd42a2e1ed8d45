//! Judges what a user is shown and what they write, against the histories of the rows and of the seats.
//!
//! A gateway learns of a row and of its reader's teams apart. So each may be from any moment that the bound allows.

use parking_lot::RwLock;

use crate::checker::charge;
use crate::history::{Demand, Fate, History, InstanceId, Time, Value, Write};
use crate::journal::Journal;
use crate::shop::Place;
use crate::teams::{Ask, DRAFTS, Form, OWNERS, Owned, SEATS, Sight, seat, seat_value, seated, table};

const LEAK: &str = "invariant 8: a user was shown a row that they had no right to within the bound";
const LACK: &str = "invariant 1: a user was not shown a row that was theirs throughout the bound";

/// A timeline shows so many of the latest writes to each row and seat in it.
const TIMELINE_WRITES: usize = 4;

pub struct Rights {
    /// By the id of a note, a draft or a seat.
    histories: Vec<RwLock<History>>,
}

/// What a user's read must reflect. A mark excuses an old row, but an old membership only under a policy.
#[derive(Clone, Copy)]
pub struct Demands {
    pub rows: Demand,
    pub seats: Demand,
}

/// A row about which a reply is wrong.
#[derive(Debug, PartialEq)]
pub struct Wrong {
    pub id: u64,
    pub charge: &'static str,
}

impl Rights {
    pub fn new() -> Self {
        Self { histories: (0..=*SEATS.end()).map(|_| RwLock::default()).collect() }
    }

    /// Call this before the commit is sent. A row has one write at a time.
    pub fn begin(&self, id: u64, value: Value, how: &'static str, through: Option<InstanceId>, sent: Time) {
        let write = Write { value, place: Place::default(), how, through, sent, fate: Fate::Unknown };
        self.histories[id as usize].write().begin(write);
    }

    pub fn end(&self, id: u64, fate: Fate) {
        self.histories[id as usize].write().end(fate);
    }

    /// The value of the latest write that was applied, or may have been.
    pub fn latest(&self, id: u64) -> Value {
        self.histories[id as usize].read().spans(Time::MAX)[0].write.value
    }

    /// Whether `owner` may have been in the scope of `user` for the row `id`, or outside it if not `is_inside`.
    pub fn may_be(&self, is_inside: bool, user: u64, id: u64, owner: u64, demand: &Demand) -> bool {
        if DRAFTS.contains(&id) {
            return (owner == user) == is_inside;
        }
        self.histories[seat(user, owner) as usize].read().judge(seat_value(is_inside), demand).is_ok()
    }

    /// `promise` is the charge for a row that is theirs, but is shown as it was too long ago.
    pub fn judge(
        &self,
        ask: &Ask,
        sight: &Sight,
        demands: &Demands,
        promise: &'static str,
    ) -> Result<(), Wrong> {
        let rows = demands.rows;
        // A write to a row that a query does not show need not drop it.
        let absences = if matches!(ask.form, Form::Row | Form::Batch) && !ask.is_by_policy {
            rows
        } else {
            Demand { instance: None, ..rows }
        };
        let may_be = |is_inside, id, owner| self.may_be(is_inside, ask.user, id, owner, &demands.seats);
        let may_be_hidden =
            Vec::from_iter(OWNERS.filter(|owner| !ask.wants(*owner) || may_be(false, ask.ids[0], *owner)));
        for (&id, &shown) in ask.ids.iter().zip(sight) {
            let is_leaked = shown.is_some_and(|row| !may_be(true, id, row.owner));
            let history = self.histories[id as usize].read();
            let verdict = match shown {
                _ if is_leaked => Err(LEAK),
                Some(_) => {
                    history.judge(Owned::value(shown), &rows).map_err(|breach| charge(breach, promise))
                }
                None => {
                    let is_hidden =
                        |value| Owned::of(value).is_none_or(|row| may_be_hidden.contains(&row.owner));
                    history.judge_any(is_hidden, &absences).map_err(|_| LACK)
                }
            };
            verdict.map_err(|charge| Wrong { id, charge })?;
        }
        Ok(())
    }

    /// Convicts with the latest writes to the row, and to the user's seats in the teams that those gave it to.
    pub fn convict(&self, journal: &Journal, user: u64, wrong: Wrong, mut timeline: Vec<(Time, String)>) {
        let latest = |id: u64| {
            let spans = self.histories[id as usize].read().spans(Time::ZERO);
            spans.into_iter().take(TIMELINE_WRITES).map(move |span| (id, span.write))
        };
        let mut writes = Vec::from_iter(latest(wrong.id));
        let owners =
            Vec::from_iter(writes.iter().filter_map(|(_, write)| Some(Owned::of(write.value)?.owner)));
        let teams = OWNERS.filter(|team| owners.contains(team) && !DRAFTS.contains(&wrong.id));
        writes.extend(teams.flat_map(|team| latest(seat(user, team))));
        timeline.extend(writes.iter().map(|(id, write)| describe(*id, write)));
        journal.convict(&format!("{} ({}/{})", wrong.charge, table(wrong.id), wrong.id), timeline);
    }
}

fn describe(id: u64, write: &Write) -> (Time, String) {
    let what = if SEATS.contains(&id) {
        let (user, team) = seated(id);
        format!("user {user} is {} team {team}", if write.value.0.is_some() { "in" } else { "out of" })
    } else {
        format!(
            "{}/{id} := {}",
            table(id),
            Owned::of(write.value).map_or("no row".into(), |row| row.to_string())
        )
    };
    write.entry(&what)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Owned = Owned { version: 1, owner: 2 };

    /// Team 2 has note 1. User 1 is in no team but that, from second 1 until second 10.
    fn judge(shown: Option<Owned>, promised: u64, received: u64) -> Result<(), &'static str> {
        let (rights, at) = (Rights::new(), Time::from_secs);
        let commit = |id, value, second| {
            rights.begin(id, value, "", None, at(second));
            rights.end(id, Fate::Committed(at(second)));
        };
        commit(1, Owned::value(Some(NOTE)), 0);
        SEATS.for_each(|id| commit(id, seat_value(false), 0));
        commit(seat(1, 2), seat_value(true), 1);
        commit(seat(1, 2), seat_value(false), 10);
        let (promised, received) = (at(promised), at(received));
        let seats = Demand { sent: received, received, promised, known: Time::ZERO, instance: None };
        // The reply is marked, so the row itself may be of any age.
        let demands = Demands { rows: Demand { promised: Time::ZERO, ..seats }, seats };
        let ask = Ask { user: 1, form: Form::Row, ids: vec![1], is_by_policy: false };
        rights.judge(&ask, &vec![shown], &demands, "").map_err(|wrong| wrong.charge)
    }

    #[test]
    fn a_former_member_may_see_a_row_within_the_bound_and_not_after_it() {
        assert_eq!([judge(Some(NOTE), 10, 11), judge(Some(NOTE), 11, 12)], [Ok(()), Err(LEAK)]);
    }

    #[test]
    fn a_new_member_may_lack_a_row_within_the_bound_and_not_after_it() {
        assert_eq!([judge(None, 1, 2), judge(None, 2, 3), judge(None, 9, 10)], [Ok(()), Err(LACK), Ok(())]);
    }
}
