//! The statements that read and prune the log. Their logic is in `migrations/`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use secrecy::SecretString;
use sqlx::Row;
use xxhash_rust::xxh3::xxh3_64;

use super::installer::run_script;
use super::{Changes, Logged, SourceId};
use crate::model::{Moment, Position, ResourceId};
use crate::postgres::WalPosition;
use crate::postgres::catalog::fingerprint_sql;
use crate::postgres::connection::{DatabaseSettings, FOLLOWED, Pool, Primary};
use crate::postgres::sweep::Sweep;
use crate::postgres::{Error, Incarnation, Plan};

/// Past this many changes, or 64 bytes of values for each, a poll says of the busiest tables only that any row
/// may have changed.
const MOST_CHANGES: i32 = 100_000;
/// The same for a first poll, which reads the whole log.
const MOST_FIRST_CHANGES: i32 = 500_000;
/// After this many polls in a row have timed out, the next one lists nothing, and so is a gap.
pub const TIMEOUTS_BEFORE_GAP: u32 = 2;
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

/// What a poll asks.
#[derive(Default)]
pub struct Question<'a> {
    pub cursor: Option<&'a Cursor>,
    pub sources: Vec<SourceId>,
    /// The resources whose part of the catalog is to be checked.
    pub checks: Vec<(ResourceId, &'a Plan)>,
    /// Where all of those were last checked. No check is made if no transaction has ended since.
    pub checked_at: Option<Position>,
    pub knows_installation: bool,
    pub wants_log_size: bool,
    pub wants_wal_end: bool,
}

#[derive(Debug, Default)]
pub struct Poll {
    /// `None` until an incarnation is started.
    pub cursor: Option<Cursor>,
    /// Only where the incarnation is not the cursor's, or none was known.
    pub installation: Option<Installation>,
    pub position: Position,
    pub horizon: Position,
    /// Whoever has replayed the WAL up to here has every commit that the poll saw. `None` unless it was asked for.
    pub wal_end: Option<WalPosition>,
    /// When Postgres began to answer it.
    pub clock: Moment,
    /// The log met its cap, so changes may have gone unlogged.
    pub overflowed: bool,
    /// `None` unless it was asked for, and while the log has overflowed.
    pub log_bytes: Option<u64>,
    /// Since the cursor; or all in the log, where the incarnation is not the cursor's.
    pub changes: Changes,
    /// A hash of the database's settings that replies depend on.
    pub settings: u64,
    /// Of the resources that were checked.
    pub fingerprints: HashMap<ResourceId, String>,
}

/// Reads and prunes the log.
pub struct ChangeLog {
    pub(in crate::postgres) polls: Pool,
    pub(in crate::postgres) upkeep: Arc<Pool>,
    pub(in crate::postgres) primary: Arc<Primary>,
    /// The role whose settings are followed. The polls may log in as another.
    pub(in crate::postgres) role: String,
    pub(in crate::postgres) pruning: Sweep,
    /// How many polls have timed out since the last that was answered.
    pub(in crate::postgres) timeouts: AtomicU32,
}

impl ChangeLog {
    /// It fails on a server that takes no writes, where it would prove nothing.
    ///
    /// The backlog only grows, so a poll that has timed out would fail for ever. The next one asks for less.
    pub async fn poll(&self, question: Question<'_>) -> Result<Poll, Error> {
        let Question {
            cursor,
            sources,
            checks,
            checked_at,
            knows_installation,
            wants_log_size,
            wants_wal_end,
        } = question;
        if self.primary.take_move() {
            self.polls.close_all();
        }
        let most = match (self.timeouts.load(Relaxed), cursor) {
            (0, Some(_)) => MOST_CHANGES,
            (0, None) => MOST_FIRST_CHANGES,
            (1..TIMEOUTS_BEFORE_GAP, _) => MOST_CHANGES / 10,
            (TIMEOUTS_BEFORE_GAP.., _) => 0,
        };
        let oids = |oids: &[i64]| format!("{oids:?}").replace('[', "{").replace(']', "}");
        let sql = format!(
            "SELECT /* levee poll */ p.token::text, p.snapshot::text, p.reached, p.horizon, p.overflowed, \
             p.is_listed, p.sources, p.masks, p.befores, p.afters, p.unlisted, levee.is_writable(), \
             levee.settings($10, $11) AS settings, \
             CASE WHEN p.token IS DISTINCT FROM $1::uuid OR $8 THEN levee.queue_identity() END AS installation, \
             CASE WHEN $9 AND NOT p.overflowed THEN levee.log_size() END AS log_bytes, \
             CASE WHEN $13 AND p.token IS NOT NULL THEN levee.wal_end() END AS wal_end, \
             (extract(epoch FROM now()) * 1000000)::int8 AS clock, \
             ARRAY(SELECT {} \
             FROM unnest($5::text[], $6::text[], $12::text[]) AS watched (r, o, n) \
             WHERE (p.token = $1::uuid AND p.reached = $7) IS NOT TRUE) AS fingerprints \
             FROM levee.poll($1::uuid, $2::pg_snapshot, $3, $4) p",
            fingerprint_sql("r", "o", "n")
        );
        let query = sqlx::query(sqlx::AssertSqlSafe(sql))
            .bind(cursor.map(|cursor| &cursor.incarnation.0))
            .bind(cursor.map(|cursor| &cursor.snapshot))
            .bind(sources.iter().map(|source| source.0).collect::<Vec<_>>())
            .bind(most)
            .bind(checks.iter().map(|(_, plan)| oids(&plan.definition.relations)).collect::<Vec<_>>())
            .bind(checks.iter().map(|(_, plan)| oids(&plan.definition.objects)).collect::<Vec<_>>())
            .bind(checked_at.map(|position| position.0.cast_signed()))
            .bind(!knows_installation)
            .bind(wants_log_size)
            .bind(FOLLOWED)
            .bind(&self.role)
            .bind(checks.iter().map(|(_, plan)| plan.definition.names.as_deref()).collect::<Vec<_>>())
            .bind(wants_wal_end);
        // A wait for a connection says nothing of the poll's size.
        let mut was_sent = false;
        let answered = self.polls.statement(|db| {
            was_sent = true;
            async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed()
        });
        let row = answered.await.inspect_err(|error| {
            self.timeouts.fetch_add((was_sent && error.is_out_of_time()).into(), Relaxed);
        })?;
        self.timeouts.store(0, Relaxed);
        if !row.try_get::<bool, _>("is_writable")? {
            return Err(Error::ReadOnly);
        }
        let incarnation = row.try_get::<Option<String>, _>("token")?.map(Incarnation);
        self.primary.follow(incarnation.clone());
        let settings: &str = row.try_get("settings")?;
        self.follow(DatabaseSettings::parse(settings)?);

        let count = |name| row.try_get::<Option<i64>, _>(name).map(|count| count.unwrap_or(0).unsigned_abs());
        let snapshot = row.try_get("snapshot")?;
        let fingerprints: Vec<String> = row.try_get("fingerprints")?;
        Ok(Poll {
            cursor: incarnation.map(|incarnation| Cursor { incarnation, snapshot }),
            installation: row.try_get::<Option<[String; 2]>, _>("installation")?.map(Installation::from),
            position: Position(count("reached")?),
            horizon: Position(count("horizon")?),
            wal_end: row.try_get::<Option<i64>, _>("wal_end")?.map(|end| WalPosition(end.unsigned_abs())),
            clock: Moment(row.try_get("clock")?),
            overflowed: row.try_get::<Option<bool>, _>("overflowed")?.unwrap_or(true),
            log_bytes: row.try_get::<Option<i64>, _>("log_bytes")?.map(i64::unsigned_abs),
            changes: Changes::from_row(&row)?,
            settings: xxh3_64(settings.as_bytes()),
            fingerprints: checks.iter().map(|(resource, _)| *resource).zip(fingerprints).collect(),
        })
    }

    fn follow(&self, settings: DatabaseSettings) {
        let earlier = &self.primary.environment().followed;
        if *earlier == settings {
            return;
        }
        // Only a new session knows the value of a setting that was reset.
        if *earlier != DatabaseSettings::default() {
            self.polls.close_all();
        }
        self.primary.renew_environment(settings);
    }

    /// Has every connection prepare its statements anew, as their names may stand for other things by now.
    pub fn forget_statements(&self) {
        self.primary.renew_environment(self.primary.environment().followed.clone());
    }

    /// Dials the address afresh, and gives the polls that connection if its server takes writes.
    pub async fn redial(&self) {
        self.polls.replace_all().await;
    }

    /// Starts a new incarnation, if there is none or the log has overflowed.
    pub async fn renew(&self) -> Result<(), Error> {
        run_script(&self.upkeep, "SELECT levee.renew()").await?;
        let query = sqlx::query_scalar("SELECT last_value = 0 FROM levee.open_log");
        let is_full = self.upkeep.statement(|db| async { Ok(query.fetch_one(&mut db.conn).await?) }.boxed());
        if is_full.await? { Err(Error::Occupied("the full change log".into())) } else { Ok(()) }
    }

    /// Moves the horizon, deletes the log's rows that lie behind it, and gives back spare space.
    pub async fn prune(&self, retention: Duration) -> Result<(), Error> {
        self.maintain(
            sqlx::query("SELECT levee.advance(make_interval(secs => $1))").bind(retention.as_secs_f64()),
        )
        .await?;
        let work = self.pruning.run(self.upkeep.timeout(), |portion| {
            let batch = sqlx::query_scalar("SELECT levee.prune($1) >= $1").bind(portion.of(PRUNE_BATCH));
            self.upkeep.statement(|db| async { Ok(batch.fetch_one(&mut db.conn).await?) }.boxed())
        });
        work.await?;
        run_script(&self.upkeep, "SELECT levee.shrink()").await
    }

    /// Tells every instance that a key of a resource has changed, or that all have.
    pub async fn purge(&self, resource: &str, purged: &Logged) -> Result<(), Error> {
        let (changed, key) = match purged {
            Logged::Row { changed, after, .. } => (Some(*changed), Some(after)),
            Logged::All => (None, None),
        };
        let append = sqlx::query("SELECT levee.append($1, $2, $3, $3)");
        self.maintain(append.bind(SourceId::purges(resource).0).bind(changed).bind(key)).await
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
