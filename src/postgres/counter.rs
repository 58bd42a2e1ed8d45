//! Settles many orders against one counter in one transaction: lock the row, grant in order what
//! fits, update once.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, PgConnection};

use super::{
    Announcement, Applied, Claim, Committed, Error, Incarnation, Postgres, Receipt, Refusal, Target,
};
use super::{change, quote, receipts};
use crate::key::Key;

/// A counter: one column of one row.
pub struct Sale<'a> {
    pub resource: &'a str,
    pub target: &'a Target,
    pub announce: &'a [Announcement],
    pub key: &'a Key,
    pub column: &'a str,
    /// What the column's type can hold.
    pub range: RangeInclusive<i64>,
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
pub struct Settled {
    /// One for each order.
    pub outcomes: Vec<Applied>,
    /// The counter afterwards, if it was read.
    pub value: Option<i64>,
}

impl Postgres {
    pub async fn count(
        &self,
        sale: &Sale<'_>,
        orders: &[Order],
        expected: Option<&Incarnation>,
    ) -> Result<Committed<Settled>, Error> {
        let work = self
            .writes
            .transaction(|db| async move { sale.settle(&mut db.conn, orders, expected).await }.boxed());
        match self.watched(work.await) {
            // With several orders it is not known whose fault it is: the caller tries them singly.
            Err(error) if orders.len() == 1 => {
                let (reason, detail) = change::judge(&error).ok_or(error)?;
                Ok(Committed::unchanged(Settled {
                    outcomes: vec![Applied::refused(reason, detail)],
                    value: None,
                }))
            }
            settled => settled,
        }
    }
}

impl Error {
    /// Postgres objected to what a write asked for, and will again.
    pub fn is_refusal(&self) -> bool {
        change::judge(self).is_some()
    }
}

impl Sale<'_> {
    async fn settle(
        &self,
        conn: &mut PgConnection,
        orders: &[Order],
        expected: Option<&Incarnation>,
    ) -> Result<Committed<Settled>, Error> {
        let (table, row) = (self.target.relation(), self.target.matches_key());
        let ids: Vec<_> = orders.iter().filter_map(|order| Some(order.claim.as_ref()?.id.as_str())).collect();
        if !ids.is_empty() {
            // A repeat waits here for the first request to end, even if it was not admitted to the row.
            change::lock(conn, &format!("{table} {} {}", self.key, self.column)).await?;
        }
        let known = receipts::find(conn, &ids).await?;
        let mut stock = Err(self.insufficient());
        if orders.iter().any(|order| order.is_admitted) {
            let lock = format!(
                "SELECT {}::int8 FROM {table} WHERE {row} FOR NO KEY UPDATE",
                self.target.column(self.column)
            );
            let rows =
                sqlx::query_scalar(AssertSqlSafe(lock)).bind(self.key.as_str()).fetch_all(&mut *conn).await?;
            stock = match rows[..] {
                [Some(value)] => Ok(value),
                [] => Err(Applied::not_found()),
                [None] => {
                    Err(Applied::refused(Refusal::Conflict, format!("{} is NULL: set it first", self.column)))
                }
                _ => Err(Applied::refused(Refusal::Conflict, "several rows have this id")),
            };
        }
        let (outcomes, issued, granted) = self.grant(&mut stock, orders, known);
        let settled = Settled { outcomes, value: stock.ok() };
        if !granted {
            // The keys of a repeated sale are not known here, and may not have been polled.
            let changes = settled.outcomes.iter().all(Applied::is_refusal).then(Vec::new);
            return Ok(Committed { result: settled, changes });
        }
        let update = format!("UPDATE {table} SET {} = $2 WHERE {row}", quote::ident(self.column));
        let update = sqlx::query(AssertSqlSafe(update)).bind(self.key.as_str()).bind(settled.value);
        if update.execute(&mut *conn).await?.rows_affected() == 0 {
            let refusal = Applied::refused(Refusal::Conflict, "a trigger discarded the update");
            return Ok(Committed::unchanged(Settled { outcomes: vec![refusal; orders.len()], value: None }));
        }
        change::announce(conn, self.target, self.announce, Some(self.key)).await?;
        receipts::insert(conn, &issued).await?;
        Committed::logged(conn, settled, expected).await
    }

    /// Each order's outcome, the receipts to store, and whether anything was granted.
    fn grant(
        &self,
        stock: &mut Result<i64, Applied>,
        orders: &[Order],
        mut known: HashMap<String, Receipt>,
    ) -> (Vec<Applied>, Vec<Receipt>, bool) {
        let (mut issued, mut granted) = (Vec::new(), false);
        let outcomes = orders.iter().map(|order| {
            if let Some(claim) = &order.claim
                && let Some(receipt) = known.get(&claim.id)
            {
                return receipt.replay(claim);
            }
            let value = match stock {
                Ok(value) => value,
                Err(refusal) => return refusal.clone(),
            };
            match value.checked_add(order.delta).filter(|after| self.range.contains(after)) {
                Some(after) if order.is_admitted && (after >= 0 || order.delta > 0) => *value = after,
                None if order.delta > 0 => {
                    let detail = format!("{} cannot go above {}", self.column, self.range.end());
                    return Applied::refused(Refusal::Conflict, detail);
                }
                _ => return self.insufficient(),
            }
            granted = true;
            let outcome = Applied::Counted { value: *value };
            if let Some(claim) = &order.claim {
                let receipt = Receipt::new(claim, self.resource, outcome.clone());
                known.insert(claim.id.clone(), receipt.clone());
                issued.push(receipt);
            }
            outcome
        });
        (outcomes.collect(), issued, granted)
    }

    pub fn insufficient(&self) -> Applied {
        Applied::refused(Refusal::Insufficient, format!("{} would go below zero", self.column))
    }
}
