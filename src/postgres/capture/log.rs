//! The statements that read and prune the log. Their logic is in `migrations/feed.sql`.

use std::time::Duration;

use futures_util::FutureExt;
use secrecy::SecretString;
use sqlx::Row;

use super::{ChangeLog, Changes, Keys, SourceId};
use crate::model::Position;
use crate::postgres::connection::Answer;
use crate::postgres::{Error, Incarnation, Plan};

/// Past this many changes or finished transactions, a poll reports a gap instead.
const MOST_CHANGES: i32 = 100_000;
/// The same for a first poll, which reads the whole log.
const MOST_FIRST_CHANGES: i32 = 500_000;
const PRUNE_BATCH: i32 = 10_000;

/// Names this database's write-behind queue among those that may share a Redis. The id is empty
/// where there is none.
#[derive(Debug, Clone, Default)]
pub struct Installation {
    pub id: String,
    pub secret: SecretString,
}

/// Where the last poll stopped.
#[derive(Debug, Clone)]
pub struct Cursor {
    pub incarnation: Incarnation,
    pub snapshot: String,
}

/// What the last poll left.
#[derive(Default)]
pub struct Since<'a> {
    pub cursor: Option<&'a Cursor>,
    /// Of the plans at the cursor, if that was taken with the same plans. They still hold if no
    /// transaction has ended since, which makes an idle poll cheap.
    pub fingerprints: Option<Vec<String>>,
    pub knows_installation: bool,
}

#[derive(Debug, Default)]
pub struct Poll {
    /// `None` until an incarnation is started.
    pub cursor: Option<Cursor>,
    /// Only where the incarnation is not the cursor's, or none was known.
    pub installation: Option<Installation>,
    pub position: Position,
    pub horizon: Position,
    /// The log met its cap, so changes may have gone unlogged.
    pub overflowed: bool,
    pub log_bytes: u64,
    /// Since the cursor; or all in the log, where the incarnation is not the cursor's.
    pub changes: Changes,
    /// One for each plan.
    pub fingerprints: Vec<String>,
}

impl ChangeLog {
    /// It fails on a server that takes no writes, where it would prove nothing.
    pub async fn poll(&self, since: Since<'_>, plans: &[&Plan]) -> Result<Poll, Error> {
        let Since { cursor: since, fingerprints: known, knows_installation } = since;
        if self.primary.take_move() {
            self.polls.close_all();
        }
        let oids = |oids: &[i64]| format!("{oids:?}").replace('[', "{").replace(']', "}");
        let sql = "SELECT /* levee poll */ p.token::text, p.snapshot::text, p.reached, p.horizon, p.overflowed, \
             p.log_bytes, p.sources, p.keys, levee.is_writable(), \
             CASE WHEN p.token IS DISTINCT FROM $1::uuid OR $7 THEN levee.queue_identity() END AS installation, \
             CASE WHEN $6 AND p.token = $1::uuid AND p.snapshot::text = $2 THEN NULL ELSE ARRAY( \
             SELECT levee.fingerprint(r::oid[], o::oid[]) FROM unnest($4::text[], $5::text[]) AS watched (r, o) \
             ) END AS fingerprints FROM levee.poll($1::uuid, $2::pg_snapshot, $3) p";
        let query = sqlx::query(sql)
            .bind(since.map(|cursor| &cursor.incarnation.0))
            .bind(since.map(|cursor| &cursor.snapshot))
            .bind(if since.is_some() { MOST_CHANGES } else { MOST_FIRST_CHANGES })
            .bind(plans.iter().map(|plan| oids(&plan.watch.relations)).collect::<Vec<_>>())
            .bind(plans.iter().map(|plan| oids(&plan.watch.objects)).collect::<Vec<_>>())
            .bind(known.is_some())
            .bind(!knows_installation);
        let row =
            self.polls.statement(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed()).await?;
        if !row.try_get::<bool, _>("is_writable")? {
            return Err(Error::ReadOnly);
        }
        let incarnation = row.try_get::<Option<String>, _>("token")?.map(Incarnation);
        self.primary.follow(incarnation.clone());

        let count = |name| row.try_get::<Option<i64>, _>(name).map(|count| count.unwrap_or(0).unsigned_abs());
        let snapshot = row.try_get("snapshot")?;
        Ok(Poll {
            cursor: incarnation.map(|incarnation| Cursor { incarnation, snapshot }),
            installation: row.try_get::<Option<[String; 2]>, _>("installation")?.map(Installation::from),
            position: Position(count("reached")?),
            horizon: Position(count("horizon")?),
            overflowed: row.try_get::<Option<bool>, _>("overflowed")?.unwrap_or(true),
            log_bytes: count("log_bytes")?,
            changes: Changes::from_row(&row)?,
            fingerprints: row.try_get::<Option<_>, _>("fingerprints")?.or(known).unwrap_or_default(),
        })
    }

    /// Dials the address afresh, and gives the polls that connection if its server takes writes.
    pub async fn redial(&self) {
        self.polls.replace_all().await;
    }

    /// The incarnation of the server that answers now. It fails if that one takes no writes.
    pub async fn incarnation(&self) -> Result<Option<Incarnation>, Error> {
        let query = sqlx::query_scalar::<_, String>("SELECT levee.server()");
        let said =
            self.polls.statement(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed()).await?;
        let answer = Answer::parse(&said)?;
        answer.trust(None)?;
        Ok(answer.incarnation)
    }

    /// Starts a new incarnation, if there is none or the log has overflowed.
    pub async fn renew(&self) -> Result<(), Error> {
        self.maintain(sqlx::query("SELECT levee.renew()")).await
    }

    /// Moves the horizon, and then deletes the log's rows that lie behind it.
    pub async fn prune(&self, retention: Duration) -> Result<(), Error> {
        self.maintain(
            sqlx::query("SELECT levee.advance(make_interval(secs => $1))").bind(retention.as_secs_f64()),
        )
        .await?;
        loop {
            let batch = sqlx::query_scalar::<_, i32>("SELECT levee.prune($1)").bind(PRUNE_BATCH);
            let deleted =
                self.upkeep.statement(|db| async { Ok(batch.fetch_one(&mut db.conn).await?) }.boxed());
            if deleted.await? < PRUNE_BATCH {
                return Ok(());
            }
        }
    }

    /// Tells every instance that a key of a resource has changed, or that all have.
    pub async fn purge(&self, resource: &str, keys: &Keys) -> Result<(), Error> {
        let key = match keys {
            Keys::One(key) => Some(key.as_str()),
            Keys::All => None,
        };
        let insert = sqlx::query("INSERT INTO levee.log (source, key) VALUES ($1, $2)");
        self.maintain(insert.bind(SourceId::purges(resource).0).bind(key)).await
    }

    async fn maintain(
        &self,
        query: sqlx::query::Query<'_, sqlx::Postgres, sqlx::postgres::PgArguments>,
    ) -> Result<(), Error> {
        self.upkeep.statement(|db| async { Ok(query.execute(&mut db.conn).await?) }.boxed()).await.map(drop)
    }
}

impl From<[String; 2]> for Installation {
    fn from([id, secret]: [String; 2]) -> Self {
        Self { id, secret: secret.into() }
    }
}
