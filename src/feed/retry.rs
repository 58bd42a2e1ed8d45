//! What a task needs that runs again and again: when to run, and why it last failed.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Feed;
use crate::postgres::Error;

const RETRY: Duration = Duration::from_secs(1);
/// What has been wrong for minutes is looked at less often.
const SLOWEST_RETRY: Duration = Duration::from_secs(10);

/// Paces a task that acts at once when a poll finds something new, and tries again at intervals what failed.
pub(super) struct Retries {
    news: watch::Receiver<()>,
    last_news: Instant,
}

impl Retries {
    pub fn new(feed: &Feed) -> Self {
        Self { news: feed.news.subscribe(), last_news: Instant::now() }
    }

    pub async fn wait(&mut self) {
        let pause = (self.last_news.elapsed() / 20).clamp(RETRY, SLOWEST_RETRY);
        if timeout(pause, self.news.changed()).await.is_ok() {
            self.last_news = Instant::now();
        }
    }
}

#[derive(Default)]
pub struct LastFailure(Mutex<Option<String>>);

impl LastFailure {
    /// Notes how a run of `task` ended, and logs it if that is news.
    pub fn note<T>(&self, task: &str, result: &Result<T, Error>) {
        let now = result.as_ref().err().map(|error| format!("{task} failed: {error}"));
        let before = std::mem::replace(&mut *self.0.lock(), now.clone());
        match &now {
            _ if now == before => {}
            Some(problem) => tracing::warn!(problem, "a background task failed, and will be tried again"),
            None => tracing::info!(task, "a background task works again"),
        }
    }

    pub fn get(&self) -> Option<String> {
        self.0.lock().clone()
    }
}
