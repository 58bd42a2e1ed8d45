//! Shares out a fixed number of things, such as connections, so that no holder can use them all up.
//!
//! A charge names the holders that it counts against, such as its tables and its client. It is granted if each
//! of them is within its [`Part`]. Most parts are measured against what is *free*, so a holder that is stuck always
//! leaves something to the next, and two that are stuck leave something to a third:
//!
//! ```text
//! 5 connections, and each holder takes half:   first ███   second █   third █
//! ```
//!
//! Charges that wait take turns by kind, so a thousand of one kind delay another by one grant.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::charge::{Charge, Holder, Part};

/// Each grant looks at every kind of charge that waits, so further kinds are refused at once.
const MOST_WAITING_KINDS: usize = 1024;

#[derive(Clone)]
pub struct Shares(Arc<Mutex<State>>);

/// What a charge was granted. It is returned when this is dropped.
pub struct Ticket {
    shares: Shares,
    charge: Charge,
    amount: usize,
}

struct State {
    holdings: Holdings,
    /// Each kind of charge that waits, with those who wait for it. The kind that was last served is at the back.
    waiting: VecDeque<(Charge, VecDeque<oneshot::Sender<Ticket>>)>,
}

/// Who holds how much. No I/O, and no clock.
#[derive(Default)]
struct Holdings {
    capacity: usize,
    /// So many are kept for the charges that may take a place in the reserve.
    reserve: usize,
    taken: usize,
    held: HashMap<Holder, usize>,
}

impl Holdings {
    fn allows(&self, charge: &Charge) -> bool {
        self.allows_outside_reserve(charge)
            || self.in_reserve() < self.reserve.min(charge.reserve)
                && self.is_within_parts(&charge.in_reserve())
    }

    fn allows_outside_reserve(&self, charge: &Charge) -> bool {
        self.free() > 0 && self.is_within_parts(charge)
    }

    fn is_within_parts(&self, charge: &Charge) -> bool {
        let is_busy_table = |(holder, _): &(Holder, Part)| {
            matches!(holder, Holder::Table(_)) && self.held.contains_key(holder)
        };
        charge.holders.iter().all(|(holder, part)| {
            self.held.get(holder).is_none_or(|&held| match part {
                Part::TwoThirds => 3 * held < 2 * self.capacity && held + 1 < self.capacity,
                Part::Half => held < self.free(),
                Part::Third if charge.holders.iter().any(is_busy_table) => 2 * held < self.free(),
                Part::Third => self.free() > 1,
                Part::AtMost(most) => held < *most,
            })
        })
    }

    /// How many are free outside the reserve.
    fn free(&self) -> usize {
        (self.capacity - self.reserve).saturating_sub(self.taken - self.in_reserve())
    }

    fn in_reserve(&self) -> usize {
        self.held.get(&Holder::Reserve).copied().unwrap_or_default()
    }

    fn add(&mut self, charge: &Charge, amount: usize) {
        self.taken += amount;
        charge.holders.iter().for_each(|(holder, _)| *self.held.entry(*holder).or_default() += amount);
    }

    fn remove(&mut self, charge: &Charge, amount: usize) {
        self.taken -= amount;
        for (holder, _) in &charge.holders {
            match self.held.get_mut(holder) {
                Some(held) if *held > amount => *held -= amount,
                _ => drop(self.held.remove(holder)),
            }
        }
    }
}

impl Shares {
    pub fn new(capacity: usize) -> Self {
        Self::with_reserve(capacity, 0)
    }

    /// One of several is kept for reloads and memberships. Of six or more, another is kept for memberships.
    pub fn for_queries(capacity: usize) -> Self {
        Self::with_reserve(capacity, usize::from(capacity > 1) + usize::from(capacity > 5))
    }

    fn with_reserve(capacity: usize, reserve: usize) -> Self {
        let holdings = Holdings { capacity, reserve, ..Holdings::default() };
        Self(Arc::new(Mutex::new(State { holdings, waiting: VecDeque::new() })))
    }

    /// It holds for the charges that come from now on.
    pub fn set_capacity(&self, capacity: usize) {
        self.0.lock().holdings.capacity = capacity;
    }

    /// Whether only the lack of a free one could refuse `charge`.
    pub fn is_within_parts(&self, charge: &Charge) -> bool {
        self.0.lock().holdings.is_within_parts(charge)
    }

    /// Takes `amount` at once, or nothing. A holder that is within its part may overstep it by this one charge.
    pub fn try_take(&self, charge: Charge, amount: usize) -> Option<Ticket> {
        let holdings = &mut self.0.lock().holdings;
        holdings.allows(&charge).then(|| self.grant(holdings, charge, amount))
    }

    /// Takes one, after waiting for up to `patience`.
    pub async fn take(&self, charge: Charge, patience: Duration) -> Option<Ticket> {
        let (sender, granted) = oneshot::channel();
        {
            let State { holdings, waiting } = &mut *self.0.lock();
            // Whoever waits is not allowed yet, so this overtakes nobody who could go.
            if holdings.allows(&charge) {
                return Some(self.grant(holdings, charge, 1));
            }
            if waiting.len() >= MOST_WAITING_KINDS {
                waiting.retain(|(_, line)| line.back().is_some_and(|last| !last.is_closed()));
            }
            match waiting.iter().position(|(kind, _)| *kind == charge) {
                Some(place) => {
                    let line = &mut waiting[place].1;
                    while line.pop_front_if(|first| first.is_closed()).is_some() {}
                    line.push_back(sender);
                }
                None if waiting.len() >= MOST_WAITING_KINDS => return None,
                None if charge.reserve > 0 => waiting.push_front((charge, [sender].into())),
                None => waiting.push_back((charge, [sender].into())),
            }
        }
        timeout(patience, granted).await.ok()?.ok()
    }

    fn grant(&self, holdings: &mut Holdings, charge: Charge, amount: usize) -> Ticket {
        let charge = if holdings.allows_outside_reserve(&charge) { charge } else { charge.in_reserve() };
        holdings.add(&charge, amount);
        Ticket { shares: self.clone(), charge, amount }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut granted = Vec::new();
        {
            let State { holdings, waiting } = &mut *self.shares.0.lock();
            holdings.remove(&self.charge, self.amount);
            while let Some(place) = waiting.iter().position(|(charge, _)| holdings.allows(charge))
                && let Some((charge, mut line)) = waiting.remove(place)
            {
                if let Some(first) = std::iter::from_fn(|| line.pop_front()).find(|one| !one.is_closed()) {
                    granted.push((first, self.shares.grant(holdings, charge.clone(), 1)));
                }
                if !line.is_empty() {
                    waiting.push_back((charge, line));
                }
            }
        }
        // Outside the lock, as a ticket that nobody takes any more is dropped here.
        granted.into_iter().for_each(|(waiter, ticket)| drop(waiter.send(ticket)));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::admission::{Client, TableId};

    fn tables(names: &[&str]) -> Vec<TableId> {
        names.iter().map(|name| TableId::of("public", name)).collect()
    }

    /// As many as are granted at once.
    fn all(shares: &Shares, charge: Charge) -> Vec<Ticket> {
        std::iter::from_fn(|| shares.try_take(charge.clone(), 1)).collect()
    }

    #[test]
    fn two_locked_tables_leave_connections_to_a_third_and_to_memberships_however_they_are_read() {
        let shares = Shares::for_queries(6);
        let held = [
            Charge::new_query(&tables(&["locked"]), None),
            Charge::new_query(&tables(&["parent", "locked"]), None),
            Charge::reload(&tables(&["locked"])),
            Charge::new_query(&tables(&["also locked"]), None),
            Charge::reload(&tables(&["also locked"])),
            Charge::new_query(&tables(&["other"]), None),
            Charge::membership(&tables(&["members"])),
        ];
        assert_eq!(held.map(|charge| all(&shares, charge)).each_ref().map(Vec::len), [2, 0, 1, 1, 0, 1, 1]);
    }

    #[test]
    fn one_client_leaves_connections_to_others_even_on_the_same_table() {
        let shares = Shares::for_queries(7);
        let by = |user, table| all(&shares, Charge::new_query(&tables(&[table]), Some(Client::user(user))));
        let held =
            [by("greedy", "a"), by("other", "a"), by("greedy", "b"), by("greedy", "c"), by("third", "c")];
        assert_eq!(held.each_ref().map(Vec::len), [2, 1, 1, 0, 1]);
    }

    #[test]
    fn the_only_connection_is_anyones() {
        let shares = Shares::new(1);
        assert_eq!(all(&shares, Charge::new_query(&tables(&["a"]), Some(Client::user("one")))).len(), 1);
        assert!(shares.0.lock().holdings.held.is_empty());
    }

    #[tokio::test]
    async fn kinds_take_turns_and_a_waiter_that_has_left_is_passed_over() {
        let shares = Shares::new(1);
        let charge = |user| Charge::new_query(&tables(&["a"]), Some(Client::user(user)));
        let mut ticket = shares.try_take(charge("many"), 1);
        let users = ["many", "many", "gone", "many", "one"];
        let mut waiting: Vec<_> =
            users.map(|user| (user, shares.take(charge(user), Duration::MAX).boxed())).into();
        waiting.iter_mut().for_each(|(_, wait)| assert!(wait.now_or_never().is_none()));
        drop(waiting.remove(2));

        let mut order = Vec::new();
        while ticket.take().is_some() {
            waiting.retain_mut(|(user, wait)| {
                let Some(granted) = wait.now_or_never() else { return true };
                order.push(*user);
                ticket = granted;
                false
            });
        }
        assert_eq!((order, shares.0.lock().holdings.taken), (vec!["many", "one", "many", "many"], 0));
    }
}
