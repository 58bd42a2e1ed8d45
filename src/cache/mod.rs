//! The read path and its tiers. Start at [`read`] and [`judge`], and follow a miss into [`load`].

mod churn;
mod entry;
mod judge;
mod load;
mod local;
mod outcome;
mod read;
mod shapes;
mod shared;
#[cfg(test)]
mod simulation;
mod subject;

use std::sync::{Arc, Weak};
use std::time::Duration;

use metrics::{counter, gauge};
use parking_lot::Mutex;

pub use self::entry::{Entry, Framing};
pub use self::judge::{Slack, Terms, is_unchanged};
use self::load::Loader;
use self::local::LocalTier;
pub use self::outcome::{Failure, Miss, Outcome, Standing};
pub use self::read::{Lookup, ResourceCache};
pub use self::shapes::{LoadCause, ShapeReport, Shapes};
pub use self::shared::SharedTier;
pub use self::subject::Subject;
use crate::admission::BUDGET;
use crate::config::Config;
use crate::feed::Feed;
use crate::postgres::{Postgres, Queries, Reads};
use crate::redis::Redis;
use crate::telemetry::metrics::{AUDIT_MISMATCHES, BUFFER_BYTES};

const TIDY_INTERVAL: Duration = Duration::from_millis(200);

/// What the caches of all resources share.
pub struct Cache {
    pub local: LocalTier,
    pub shapes: Shapes,
    redis: Option<Arc<Redis>>,
    postgres: Arc<Reads>,
    queries: Arc<Queries>,
    feed: Arc<Feed>,
    /// `database.timeout`: how long a read waits for its load.
    timeout: Duration,
    /// How many batches one resource may have out.
    most_batches: usize,
    /// Those of all resources, so that a `secondary` one can give way to the others.
    loaders: Mutex<Vec<Weak<Loader>>>,
}

impl Cache {
    pub fn new(config: &Config, feed: Arc<Feed>, postgres: &Postgres, redis: Option<Arc<Redis>>) -> Self {
        counter!(AUDIT_MISMATCHES).increment(0);
        Self {
            local: LocalTier::new(config.cache.local_size),
            shapes: Shapes::default(),
            redis,
            postgres: postgres.reads.clone(),
            queries: postgres.queries.clone(),
            feed,
            timeout: config.database.timeout,
            most_batches: config.database.loaders(),
            loaders: Mutex::default(),
        }
    }

    /// Evicts from the local tier while nobody uses it, and reports on memory. Never returns.
    pub async fn keep_tidy(self: Arc<Self>) {
        loop {
            self.local.tidy();
            self.loaders.lock().retain(|loader| loader.strong_count() > 0);
            gauge!(BUFFER_BYTES).set(BUDGET.used() as f64);
            tokio::time::sleep(TIDY_INTERVAL).await;
        }
    }
}
