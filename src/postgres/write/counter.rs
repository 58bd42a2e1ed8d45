//! Settles many orders against one counter in one transaction: lock the row, grant in order what
//! fits, update once.

use std::ops::RangeInclusive;

use sqlx::AssertSqlSafe;

use super::receipts::Receipts;
use super::table::LockedTable;
use super::transaction::{AdvisoryLock, Transaction};
use super::{Announcement, Applied, Receipt, ReceiptKey, Refusal};
use crate::model::{Key, KeyKind};
use crate::postgres::{Changes, Error, Target, quote};

/// One column of one row.
pub struct CounterColumn<'a> {
    pub resource: &'a str,
    pub target: &'a Target,
    pub announce: &'a [Announcement],
    pub key: &'a Key,
    pub column: &'a str,
}

#[derive(Debug, Clone)]
pub struct CounterOrder {
    /// Negative for a decrement.
    pub delta: i64,
    pub receipt_key: Option<ReceiptKey>,
    /// If not, it is refused unless it has a receipt.
    pub is_admitted: bool,
}

pub struct Settlement {
    /// One for each order.
    pub outcomes: Vec<Applied>,
    /// The counter afterwards, if it was read and only the orders have moved it.
    pub value: Option<i64>,
    pub changes: Changes,
}

/// A counter's value, or the refusal that every order gets.
type Stock = Result<i64, Applied>;

impl Settlement {
    pub(super) fn of_one(outcome: Applied) -> Self {
        Self { outcomes: vec![outcome], value: None, changes: Changes::none() }
    }
}

impl CounterColumn<'_> {
    /// `None` if each order has to be settled by itself.
    pub(super) async fn settle(
        &self,
        mut transaction: Transaction<'_>,
        orders: &[CounterOrder],
    ) -> Result<Option<Settlement>, Error> {
        let ids: Vec<_> =
            orders.iter().flat_map(|order| &order.receipt_key).flat_map(ReceiptKey::ids).collect();
        // A repeat waits here for the first request to end, even if it was not admitted to the row.
        let lock = AdvisoryLock::of(&format!("{} {} {}", self.target.relation(), self.key, self.column));
        let mut receipts = Receipts::find(transaction.conn, &ids, &[lock], true).await?;
        let table = transaction.begin_write(self.target, None).await?;
        let before = if orders.iter().any(|order| order.is_admitted) {
            self.lock(&mut transaction, &table).await?
        } else {
            Err(self.insufficient())
        };

        let range = match table.column(self.column).and_then(|column| column.key_kind()) {
            Some(KeyKind::Integer { min, max }) => min..=max,
            _ => 0..=0,
        };
        let (mut stock, mut outcomes, mut is_granted) = (before.clone(), Vec::new(), false);
        let mut changes = Changes::none();
        for order in orders {
            if let Some(reply) = receipts.replay(order.receipt_key.as_ref()).reply() {
                if !reply.is_refusal() {
                    // The first request's keys are not known here, and may not have been polled.
                    changes = Changes::Unknown;
                }
                outcomes.push(reply);
                continue;
            }
            let outcome = self.grant(&stock, order, &range);
            if let Applied::Counted { value } = outcome {
                (stock, is_granted) = (Ok(value), true);
                self.issue(&mut receipts, order, &outcome);
            }
            outcomes.push(outcome);
        }
        let Some(after) = stock.clone().ok().filter(|_| is_granted) else {
            return Ok(Some(Settlement { outcomes, value: stock.ok(), changes }));
        };

        let (outcomes, value) = match (self.update(&mut transaction, &table, &before, after).await?, orders) {
            (Ok(stored), _) if stored == after => (outcomes, Some(after)),
            (Ok(value), [order]) => {
                receipts = Receipts::default();
                self.issue(&mut receipts, order, &Applied::Counted { value });
                (vec![Applied::Counted { value }], None)
            }
            (stored, _) => {
                transaction.undo().await?;
                return Ok(stored.err().filter(|_| orders.len() == 1).map(Settlement::of_one));
            }
        };
        transaction.announce(self.target, self.announce, Some(self.key)).await?;
        receipts.store(transaction.conn).await?;
        changes.add(transaction.own_changes(self.target, 1).await?);
        Ok(Some(Settlement { outcomes, value, changes }))
    }

    fn grant(&self, stock: &Stock, order: &CounterOrder, range: &RangeInclusive<i64>) -> Applied {
        let value = match stock {
            Ok(value) => value,
            Err(refusal) => return refusal.clone(),
        };
        match value.checked_add(order.delta).filter(|after| range.contains(after)) {
            Some(value) if order.is_admitted && (value >= 0 || order.delta > 0) => Applied::Counted { value },
            None if order.delta > 0 => Applied::refused(
                Refusal::Conflict,
                format!("{} cannot go above {}", self.column, range.end()),
            ),
            _ => self.insufficient(),
        }
    }

    fn issue(&self, receipts: &mut Receipts, order: &CounterOrder, outcome: &Applied) {
        if let Some(key) = &order.receipt_key {
            receipts.issue(Receipt::direct(key, self.resource, outcome));
        }
    }

    async fn lock(&self, transaction: &mut Transaction<'_>, table: &LockedTable) -> Result<Stock, Error> {
        let target = self.target;
        let (column, relation, row) = (target.column(self.column), target.relation(), target.matches_key());
        let sql = format!("SELECT {column}::int8 FROM {relation} WHERE {row} FOR NO KEY UPDATE");
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).persistent(!table.state.has_heirs);
        Ok(match query.bind(self.key.as_str()).fetch_all(&mut *transaction.conn).await?[..] {
            [Some(value)] => Ok(value),
            [] => Err(Applied::not_found()),
            [None] => {
                Err(Applied::refused(Refusal::Conflict, format!("{} is NULL: set it first", self.column)))
            }
            _ => Err(Applied::ambiguous()),
        })
    }

    /// Sets the counter to `after`, and returns what triggers and rules have left in it.
    async fn update(
        &self,
        transaction: &mut Transaction<'_>,
        table: &LockedTable,
        before: &Stock,
        after: i64,
    ) -> Result<Stock, Error> {
        let (relation, row) = (self.target.relation(), self.target.matches_key());
        let sql = format!("UPDATE {relation} SET {} = $2 WHERE {row}", quote::ident(self.column));
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(!table.state.has_heirs);
        let updated = query.bind(self.key.as_str()).bind(after).execute(&mut *transaction.conn).await?;
        if !table.has_side_effects() {
            return Ok(Ok(after));
        }
        transaction.run_deferred(table).await?;
        let stored = self.lock(transaction, table).await?;
        if updated.rows_affected() == 0 && stored == *before && stored != Ok(after) {
            // To grant it would sell what is still counted.
            return Ok(Err(Applied::refused(Refusal::Conflict, "a trigger or a rule discarded the update")));
        }
        // The row may have left the resource's `where`, as one does that is sold out.
        Ok(stored.or(Ok(after)))
    }

    pub fn insufficient(&self) -> Applied {
        Applied::refused(Refusal::Insufficient, format!("{} would go below zero", self.column))
    }
}
