//! The part of a start that needs Postgres. It waits out an outage, and fails for what waiting would not mend.

use std::sync::Arc;
use std::time::Duration;

use metrics::gauge;
use tokio::time::sleep;

use crate::cache::Cache;
use crate::config::Config;
use crate::feed::Feed;
use crate::feed::install::{self, Needs, Occasion};
use crate::http::admin::Starting;
use crate::postgres::{Error, Postgres};
use crate::redis::Redis;
use crate::registry::{CommonParts, Resource};
use crate::tasks::{Supervisor, Tasks};
use crate::telemetry::metrics::DEGRADED;
use crate::write::Writer;

const RETRY: Duration = Duration::from_millis(500);

/// The resources have been inspected, and the feed has polled once.
pub struct Connected {
    pub postgres: Postgres,
    pub shared: CommonParts,
    pub resources: Vec<Arc<Resource>>,
}

/// The feed runs for as long as `tasks` do.
pub async fn wait_for_postgres(
    config: &Arc<Config>,
    redis: &Option<Arc<Redis>>,
    supervisor: &Supervisor,
    tasks: &mut Tasks,
    starting: &Starting,
) -> Result<Connected, Error> {
    loop {
        let cause = match connect(config, redis, supervisor, tasks).await {
            Err(error) if error.is_outage() => error.to_string(),
            ended => return ended,
        };
        // The next try that connects makes a breaker, which takes this gauge over.
        gauge!(DEGRADED, "dependency" => "postgres").set(1);
        if starting.note_outage(&cause) {
            tracing::warn!(cause, "waiting for Postgres");
        }
        sleep(RETRY).await;
    }
}

/// A try that fails leaves no task and no connection behind.
async fn connect(
    config: &Arc<Config>,
    redis: &Option<Arc<Redis>>,
    supervisor: &Supervisor,
    tasks: &mut Tasks,
) -> Result<Connected, Error> {
    let postgres = Postgres::connect(config).await?;
    let inspected =
        install::prepare(&postgres, Needs::of(config), &config.resources, Occasion::Start).await?;
    let feed = Arc::new(Feed::new(config, postgres.clone()));
    let shared = CommonParts {
        cache: Arc::new(Cache::new(config, feed.clone(), &postgres, redis.clone())),
        writer: Arc::new(Writer::new(config.clone(), feed.clone(), postgres.clone(), redis.clone())),
        supervisor: supervisor.clone(),
        feed,
    };
    let resources = inspected.into_iter().map(|inspected| Resource::start(&shared, inspected)).collect();
    shared.feed.start(tasks).await?;
    Ok(Connected { postgres, shared, resources })
}
