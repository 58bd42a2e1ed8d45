//! Settles many orders against one counter in one transaction: lock the row, grant in order what
//! fits, update once.

use std::ops::RangeInclusive;

use futures_util::FutureExt;
use sqlx::AssertSqlSafe;

use super::receipts::Receipts;
use super::table::Table;
use super::transaction::{Transaction, Turn};
use super::{Announcement, Applied, Claim, Committed, Receipt, Refusal};
use crate::model::{Key, KeyKind};
use crate::postgres::{Cause, Error, Target, Writes, quote};

/// One column of one row.
pub struct Counter<'a> {
    pub resource: &'a str,
    pub target: &'a Target,
    pub announce: &'a [Announcement],
    pub key: &'a Key,
    pub column: &'a str,
}

#[derive(Debug, Clone)]
pub struct Order {
    /// Negative for a decrement.
    pub delta: i64,
    pub claim: Option<Claim>,
    /// If not, it is refused unless it has a receipt.
    pub is_admitted: bool,
}

#[derive(Debug)]
pub enum Settlement {
    Done {
        /// One for each order.
        outcomes: Vec<Applied>,
        /// The counter afterwards, if it was read and only the orders have moved it.
        value: Option<i64>,
    },
    /// A constraint or a trigger objected to the orders' sum, or changed it. Nothing was done, and
    /// each order has to be settled by itself.
    Separately,
}

/// A counter's value, or the refusal that every order gets.
type Stock = Result<i64, Applied>;

impl Writes {
    pub async fn count(
        &self,
        counter: &Counter<'_>,
        orders: &[Order],
    ) -> Result<Committed<Settlement>, Error> {
        let work = self
            .pool
            .transaction(|db| counter.settle(Transaction::new(&mut db.conn, &self.tables), orders).boxed());
        match work.await {
            Err(error) if orders.len() == 1 => {
                Ok(Committed::unchanged(Settlement::of_one(Applied::verdict(error)?)))
            }
            Err(error) if !matches!(error.cause(), Cause::Schema | Cause::Server) => {
                Ok(Committed::unchanged(Settlement::Separately))
            }
            settled => settled,
        }
    }
}

impl Settlement {
    fn of_one(outcome: Applied) -> Self {
        Self::Done { outcomes: vec![outcome], value: None }
    }
}

impl Counter<'_> {
    async fn settle(
        &self,
        mut transaction: Transaction<'_>,
        orders: &[Order],
    ) -> Result<Committed<Settlement>, Error> {
        let claims: Vec<_> = orders.iter().filter_map(|order| order.claim.as_ref()).collect();
        // A repeat waits here for the first request to end, even if it was not admitted to the row.
        let name = format!("{} {} {}", self.target.relation(), self.key, self.column);
        let turn = (!claims.is_empty()).then(|| Turn::of(&name));
        let table = transaction.begin_write(self.target, turn).await?;
        let mut receipts = Receipts::find(transaction.conn, claims).await?;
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
        let mut repeats = Vec::new();
        for order in orders {
            if let Some(reply) = receipts.replay(order.claim.as_ref()).reply() {
                repeats.push(reply.clone());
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
            let done = Settlement::Done { outcomes, value: stock.ok() };
            return Ok(Committed::unchanged(done).repeating(&repeats));
        };

        let stored = self.update(&mut transaction, &table, &before, after).await?;
        let settlement = match (stored, orders) {
            (Ok(stored), _) if stored == after => Settlement::Done { outcomes, value: Some(after) },
            (Ok(value), [order]) => {
                receipts = Receipts::default();
                self.issue(&mut receipts, order, &Applied::Counted { value });
                Settlement::of_one(Applied::Counted { value })
            }
            (Err(refusal), [_]) => {
                transaction.undo().await?;
                return Ok(Committed::unchanged(Settlement::of_one(refusal)));
            }
            _ => {
                transaction.undo().await?;
                return Ok(Committed::unchanged(Settlement::Separately));
            }
        };
        transaction.announce(self.target, self.announce, Some(self.key)).await?;
        receipts.store(transaction.conn).await?;
        Ok(transaction.finish(self.target, 1, settlement).await?.repeating(&repeats))
    }

    fn grant(&self, stock: &Stock, order: &Order, range: &RangeInclusive<i64>) -> Applied {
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

    fn issue(&self, receipts: &mut Receipts, order: &Order, outcome: &Applied) {
        if let Some(claim) = &order.claim {
            receipts.issue(Receipt::direct(claim, self.resource, outcome));
        }
    }

    async fn lock(&self, transaction: &mut Transaction<'_>, table: &Table) -> Result<Stock, Error> {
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
        table: &Table,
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
