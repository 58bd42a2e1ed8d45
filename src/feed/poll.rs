//! The polling loop, and the report of how it is doing.

use std::time::{Duration, Instant};

use metrics::{counter, gauge};
use tokio::time::{sleep, sleep_until, timeout};

use super::{Feed, FeedState, Inspected};
use crate::postgres::{Changes, Error, Interest, Poll, Question};
use crate::telemetry::metrics as names;

/// However many reads and writes wait for a poll, Postgres gets at most 1,000 a second.
const SPACING: Duration = Duration::from_millis(1);
/// How often the whole catalog is checked within `feed.max_lag`.
const CHECKS_PER_LAG: u32 = 4;
const RETRY: Duration = Duration::from_millis(100);
/// An address can move while the old server still answers, so the feed's connection is replaced this often.
const CONNECTION_LIFE: Duration = Duration::from_mins(1);
const DIAL_SPACING: Duration = Duration::from_millis(500);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// A poll that has ended.
pub(super) struct EndedPoll {
    pub sent: Instant,
    pub error: Option<Error>,
}

pub(super) async fn keep_polling(feed: &Feed) {
    let mut turn = Instant::now();
    loop {
        let sent = Instant::now();
        let error = poll(feed, sent).await.err();
        let has_failed = error.is_some();
        let earlier = feed.attempts.send_replace(EndedPoll { sent, error });
        if earlier.error.is_some() != has_failed {
            feed.news.send_replace(());
        }
        if has_failed {
            feed.dial_now.notify_one();
        } else if let Some(Error::ReadOnly) = earlier.error {
            // A session that began while the database was read-only stays so.
            feed.postgres.reconnect();
        }
        // From the last turn and not from now, as the timer overshoots by about as much as it waits.
        turn = if has_failed { sent + RETRY } else { (turn + SPACING).max(sent - SPACING) };
        tokio::select! {
            () = sleep_until((sent + feed.settings.interval).into()) => {}
            () = feed.poll_now.notified() => {}
        }
        if Instant::now() < turn {
            sleep_until(turn.into()).await;
        }
        // Requests that have already arrived go first, so that this poll serves them too.
        tokio::task::yield_now().await;
    }
}

/// Dials beside the polls, so that they go on while a new connection is slow or refused.
pub(super) async fn keep_dialling(feed: &Feed) {
    loop {
        let _ = timeout(CONNECTION_LIFE, feed.dial_now.notified()).await;
        feed.postgres.log.redial().await;
        sleep(DIAL_SPACING).await;
    }
}

pub(super) async fn poll(feed: &Feed, sent: Instant) -> Result<(), Error> {
    let (before, watched) = (feed.kept_state(), feed.watched.load_full());
    let poll = feed.postgres.log.poll(question(feed, &before, &watched, sent)).await?;

    let is_new = poll.cursor.as_ref().map(|cursor| &cursor.incarnation) != before.incarnation();
    report(&before, &poll, is_new);
    if is_new && before.incarnation().is_some() {
        feed.postgres.reconnect();
    }
    let is_news = |inspected: &Inspected| {
        let (last, now) = (before.check(inspected), poll.fingerprints.get(&inspected.resource.id));
        now.is_some_and(|now| last.is_none_or(|last| last.fingerprint != *now))
    };
    let has_news = is_new || poll.overflowed != before.overflowed || watched.iter().any(is_news);
    if has_news {
        // Before the new state is published, so that no load with its stamp meets an old statement.
        feed.postgres.log.forget_statements();
    }
    feed.publish(|state| state.advance(&poll, &watched, sent));
    let now = feed.kept_state();
    // A first poll reads changes that are older than any entry here.
    if before.cursor.is_some() {
        feed.history.note(&before, &now, poll.changes);
    }
    let _ = feed.polled.send(now);
    if has_news {
        feed.news.send_replace(());
    }
    Ok(())
}

/// The catalog is checked where someone waits for that, and otherwise a few times within the bound.
fn question<'a>(feed: &Feed, before: &'a FeedState, watched: &'a [Inspected], sent: Instant) -> Question<'a> {
    let awaited = std::mem::take(&mut *feed.to_check.lock());
    let is_all_due =
        sent + feed.settings.interval > before.proven_at + feed.settings.max_lag / CHECKS_PER_LAG;
    let is_due = |inspected: &&Inspected| {
        is_all_due || awaited.contains(&inspected.resource.id) || before.check(inspected).is_none()
    };
    let due: Vec<_> = watched.iter().filter(is_due).collect();
    Question {
        cursor: before.cursor.as_ref(),
        sources: watched.iter().flat_map(|inspected| Interest::sources(&inspected.plan.interests)).collect(),
        checks: due.iter().map(|inspected| (inspected.resource.id, &*inspected.plan)).collect(),
        checked_at: due.iter().map(|inspected| Some(before.check(inspected)?.position)).min().flatten(),
        wants_log_size: is_all_due || before.cursor.is_none(),
        wants_wal_end: !feed.replicas.is_empty(),
        knows_installation: !before.installation.id.is_empty(),
    }
}

/// Keeps the gauges current, and logs each change of state once.
pub(super) async fn keep_reporting(feed: &Feed) {
    gauge!(names::FEED_MAX_LAG).set(feed.settings.max_lag);
    gauge!(names::FEED_MAX_LOG_BYTES).set(feed.settings.max_log_size.as_u64() as f64);
    let mut was_behind = false;
    loop {
        let problem = feed.problem();
        match &problem {
            Some(cause) if !was_behind => {
                tracing::warn!(cause, "the feed is behind; reads go to Postgres or are marked")
            }
            None if was_behind => tracing::info!("the feed has caught up"),
            _ => {}
        }
        was_behind = problem.is_some();
        gauge!(names::DEGRADED, "dependency" => "feed").set(u8::from(was_behind));
        gauge!(names::FEED_LAG).set(feed.state().proven_at.elapsed());
        gauge!(names::FEED_LOG_BYTES).set(feed.state().log_bytes as f64);
        feed.replicas.iter().for_each(|watch| watch.report(feed));
        sleep(REPORT_INTERVAL).await;
    }
}

/// Counts a poll, and logs it if it drops entries. `is_new` says that its incarnation is.
fn report(before: &FeedState, poll: &Poll, is_new: bool) {
    if is_new && before.incarnation().is_some() {
        tracing::warn!(
            "Postgres restarted or failed over, or its change log was reset; all entries are dropped"
        );
    } else if poll.overflowed && !before.overflowed && poll.cursor.is_some() {
        tracing::warn!("the change log reached feed.max_log_size; reads go to Postgres until it is reset");
    }
    let (listed, is_gap) = match &poll.changes {
        Changes::Listed(sources) => (sources.values().map(Vec::len).sum(), false),
        Changes::Unknown => (0, !poll.overflowed && !is_new),
    };
    if is_gap {
        tracing::warn!(
            "the changes since the last poll are too old or too many to list; all entries are dropped"
        );
    }
    counter!(names::FEED_POLLS).increment(1);
    counter!(names::FEED_GAPS).increment(is_gap.into());
    counter!(names::FEED_CHANGES).increment(listed as u64);
}
