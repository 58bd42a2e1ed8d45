//! The polling loop, and the report of how it is doing.

use std::time::{Duration, Instant};

use metrics::{counter, gauge};
use tokio::time::{sleep, sleep_until, timeout};

use super::{Feed, View};
use crate::postgres::Error;
use crate::telemetry::metrics as names;

/// However many reads and writes wait for a poll, Postgres gets at most 1,000 a second.
const SPACING: Duration = Duration::from_millis(1);
const RETRY: Duration = Duration::from_millis(100);
/// An address can move while the old server still answers, so the feed's connection is replaced this often.
const CONNECTION_LIFE: Duration = Duration::from_mins(1);
const DIAL_SPACING: Duration = Duration::from_millis(500);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

impl Feed {
    pub(super) async fn keep_polling(&self) {
        let mut turn = Instant::now();
        loop {
            let sent = Instant::now();
            let error = self.poll(sent).await.err();
            let has_failed = error.is_some();
            let (_, earlier_error) = self.attempts.send_replace((sent, error));
            if earlier_error.is_some() != has_failed {
                self.tend_now.notify_one();
            }
            if has_failed {
                self.dial_now.notify_one();
            } else if let Some(Error::ReadOnly) = earlier_error {
                // A session that began while the database was read-only stays so.
                self.postgres.reconnect();
            }
            // From the last turn and not from now, as the timer overshoots by about as much as it waits.
            turn = if has_failed { sent + RETRY } else { (turn + SPACING).max(sent - SPACING) };
            tokio::select! {
                () = sleep_until((sent + self.config.feed.interval).into()) => {}
                () = self.poll_now.notified() => {}
            }
            if Instant::now() < turn {
                sleep_until(turn.into()).await;
            }
            // Requests that have already arrived go first, so that this poll serves them too.
            tokio::task::yield_now().await;
        }
    }

    /// Dials beside the polls, so that they go on while a new connection is slow or refused.
    pub(super) async fn keep_dialling(&self) {
        loop {
            let _ = timeout(CONNECTION_LIFE, self.dial_now.notified()).await;
            self.postgres.redial_feed().await;
            sleep(DIAL_SPACING).await;
        }
    }

    pub(super) async fn poll(&self, sent: Instant) -> Result<(), Error> {
        let (before, plans) = (self.kept_view(), self.plans.load_full());
        let (cursor, known) = (before.cursor.as_ref(), before.fingerprints(&plans));
        let poll = self.postgres.poll(cursor, &plans, known, &before.installation).await?;

        let incarnation = poll.cursor.as_ref().map(|cursor| &cursor.incarnation);
        let is_new = incarnation != before.incarnation();
        if is_new && before.incarnation().is_some() {
            tracing::warn!(
                "Postgres restarted or failed over, or its change log was reset; all entries are dropped"
            );
            self.postgres.reconnect();
        } else if poll.overflowed && !before.overflowed && incarnation.is_some() {
            tracing::warn!(
                "the change log reached feed.max_log_size; reads go to Postgres until it is reset"
            );
        }
        let is_gap = poll.changes.is_none() && incarnation.is_some() && !is_new;
        if is_gap {
            tracing::warn!(
                "the changes since the last poll are too many or too old to list; all entries are dropped"
            );
        }
        counter!(names::FEED_POLLS).increment(1);
        counter!(names::FEED_GAPS).increment(is_gap.into());
        counter!(names::FEED_CHANGES).increment(poll.changes.as_ref().map_or(0, Vec::len) as u64);

        let known = before.resources.iter().map(|standing| &standing.fingerprint);
        let needs_tending = is_new || poll.overflowed != before.overflowed || !known.eq(&poll.fingerprints);
        self.publish(|view| view.advance(poll, &plans, sent));
        if needs_tending {
            self.tend_now.notify_one();
        }
        Ok(())
    }

    /// Why the feed cannot vouch, if it cannot.
    pub fn trouble(&self) -> Option<String> {
        let error = self.poll_error().map(|error| error.to_string());
        (!self.vouches(&self.view(), Instant::now()))
            .then(|| error.unwrap_or("the last poll has not returned".into()))
    }

    /// Keeps the gauges current, and logs each change of state once.
    pub(super) async fn report(&self) {
        gauge!(names::FEED_MAX_LAG).set(self.config.feed.max_lag);
        gauge!(names::FEED_MAX_LOG_BYTES).set(self.config.feed.max_log_size.as_u64() as f64);
        let mut was_behind = false;
        let mut problems = vec![None; self.config.resources.len()];
        loop {
            let trouble = self.trouble();
            match &trouble {
                Some(cause) if !was_behind => {
                    tracing::warn!(cause, "the feed is behind; reads go to Postgres or are marked")
                }
                None if was_behind => tracing::info!("the feed has caught up"),
                _ => {}
            }
            was_behind = trouble.is_some();
            gauge!(names::DEGRADED, "dependency" => "feed").set(u8::from(was_behind));
            self.report_view(&self.view(), &mut problems);
            sleep(REPORT_INTERVAL).await;
        }
    }

    fn report_view(&self, view: &View, problems: &mut [Option<String>]) {
        gauge!(names::FEED_LAG).set(view.proven_at.elapsed());
        gauge!(names::FEED_LOG_BYTES).set(view.log_bytes as f64);
        for (resource, reported) in self.config.resources.iter().zip(problems) {
            let (name, gate) = (&resource.name, view.gate_bytes(resource.index));
            gauge!(names::VOUCHED, "resource" => name.clone())
                .set(u8::from(view.stamp(resource.index).is_some()));
            gauge!(names::GATE_READY, "resource" => name.clone()).set(u8::from(gate.is_some()));
            gauge!(names::GATE_BYTES, "resource" => name.clone()).set(gate.unwrap_or(0) as f64);
            let problem = view.plan(resource.index).problem();
            match &problem {
                _ if problem == *reported => {}
                Some(problem) => tracing::warn!(resource = name, problem, "a resource cannot be cached"),
                None => tracing::info!(resource = name, "a resource is cached again"),
            }
            *reported = problem;
        }
    }
}
