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
    /// So many are kept for urgent charges whose holders have nothing.
    reserve: usize,
    taken: usize,
    held: HashMap<Holder, usize>,
}

impl Holdings {
    fn allows(&self, charge: &Charge) -> bool {
        let free = self.capacity.saturating_sub(self.taken);
        let unreserved = free.saturating_sub(self.reserve);
        let is_within_part = |(holder, part): &(Holder, Part)| {
            self.held.get(holder).is_none_or(|&held| match part {
                Part::TwoThirds => 3 * held < 2 * self.capacity && held + 1 < self.capacity,
                Part::Half => held < unreserved,
                Part::Third => 2 * held < unreserved,
                Part::AtMost(most) => held < *most,
            })
        };
        (if charge.is_urgent { free } else { unreserved }) > 0 && charge.holders.iter().all(is_within_part)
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

    /// The last of several is kept for memberships and reloads.
    pub fn for_queries(capacity: usize) -> Self {
        Self::with_reserve(capacity, usize::from(capacity > 1))
    }

    fn with_reserve(capacity: usize, reserve: usize) -> Self {
        let holdings = Holdings { capacity, reserve, ..Holdings::default() };
        Self(Arc::new(Mutex::new(State { holdings, waiting: VecDeque::new() })))
    }

    /// It holds for the charges that come from now on.
    pub fn set_capacity(&self, capacity: usize) {
        self.0.lock().holdings.capacity = capacity;
    }

    pub fn is_full(&self) -> bool {
        let holdings = &self.0.lock().holdings;
        holdings.taken >= holdings.capacity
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
                None if charge.is_urgent => waiting.push_front((charge, [sender].into())),
                None => waiting.push_back((charge, [sender].into())),
            }
        }
        timeout(patience, granted).await.ok()?.ok()
    }

    fn grant(&self, holdings: &mut Holdings, charge: Charge, amount: usize) -> Ticket {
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
    fn a_locked_table_leaves_connections_to_other_tables_however_it_is_read() {
        let shares = Shares::for_queries(6);
        let stuck = [
            all(&shares, Charge::new_query(&tables(&["locked"]), None)),
            all(&shares, Charge::new_query(&tables(&["parent", "locked"]), None)),
            all(&shares, Charge::reload(&tables(&["locked"]))),
        ];
        assert_eq!(stuck.each_ref().map(Vec::len), [3, 0, 1]);
        let other = all(&shares, Charge::new_query(&tables(&["other"]), None));
        assert_eq!((other.len(), all(&shares, Charge::reload(&tables(&["members"]))).len()), (1, 1));
    }

    #[test]
    fn one_client_leaves_connections_to_others_even_on_the_same_table() {
        let shares = Shares::for_queries(6);
        let by = |user, table| all(&shares, Charge::new_query(&tables(&[table]), Some(Client::user(user))));
        let held = [by("greedy", "a"), by("greedy", "b"), by("other", "a")];
        assert_eq!(held.each_ref().map(Vec::len), [2, 0, 1]);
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
        assert_eq!((order, shares.is_full()), (vec!["many", "one", "many", "many"], false));
    }
}
