//! The read path and its tiers. Start at [`read`].

mod batch;
mod deliver;
mod entry;
mod flight;
mod lane;
mod loader;
mod local;
mod outcome;
mod pace;
mod read;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use metrics::counter;
use tokio::sync::Semaphore;

pub use self::entry::Entry;
use self::lane::Lane;
use self::local::Local;
pub use self::outcome::{Failure, Outcome};
use crate::breaker::Breaker;
use crate::config::Config;
use crate::feed::{Feed, View};
use crate::postgres::Postgres;
use crate::redis::{Namespace, Redis};
use crate::resource::Resource;
use crate::telemetry::metrics::AUDIT_MISMATCHES;

/// The bytes that rows over `max_entry_size` may take while they are sent to clients.
const OVERSIZE_BUDGET: u32 = 64 << 20;
const WARM_INTERVAL: Duration = Duration::from_millis(200);

/// The stores and the feed, as every part above them needs them.
#[derive(Clone)]
pub struct Stores {
    pub config: Arc<Config>,
    pub postgres: Arc<Postgres>,
    pub redis: Option<Arc<Redis>>,
    pub feed: Arc<Feed>,
}

pub struct Cache {
    stores: Stores,
    local: Local,
    /// One for each resource.
    lanes: Vec<Lane>,
    oversize: Arc<Semaphore>,
}

impl Stores {
    /// Redis and the resource's place in it, if the resource uses it and it is up.
    pub fn shared_tier(&self, view: &View, resource: &Resource) -> Option<(&Redis, Namespace)> {
        let redis = self.redis.as_deref().filter(|redis| resource.cache.redis && !redis.breaker.is_open())?;
        Some((redis, Namespace::new(&view.incarnation()?.0, view.shape(resource.index)?.definition)))
    }
}

impl Cache {
    pub fn new(stores: Stores) -> Self {
        counter!(AUDIT_MISMATCHES).increment(0);
        let database = &stores.config.database;
        Self {
            local: Local::new(stores.config.cache.local_size),
            lanes: stores
                .config
                .resources
                .iter()
                .map(|resource| Lane::new(resource, pace::Pace::new(database.timeout, database.loaders())))
                .collect(),
            oversize: Arc::new(Semaphore::new(OVERSIZE_BUDGET as usize)),
            stores,
        }
    }

    /// Heals the resources' breakers, keeps the `warm` keys fresh and tidies the local tier. Never returns.
    pub async fn run(&self) {
        let heal = self.lanes.iter().map(|lane| lane.breaker.heal(|| self.probe(&lane.resource)));
        let tidy = async {
            loop {
                tokio::time::sleep(WARM_INTERVAL).await;
                self.warm().await;
                self.local.tidy();
            }
        };
        tokio::join!(join_all(heal), tidy);
    }

    /// A load of any one key, which needs the table's lock, its columns and the right to read.
    async fn probe(&self, resource: &Resource) -> bool {
        let view = self.stores.feed.kept_view();
        let Some(shape) = view.shape(resource.index) else { return false };
        self.stores.postgres.load(shape, &[shape.key_kind.sample()], view.incarnation()).await.is_ok()
    }

    pub fn breaker(&self, resource: &Resource) -> &Breaker {
        &self.lanes[resource.index].breaker
    }

    /// Whether a breaker would fail a query for the resource at once.
    pub fn is_blocked(&self, resource: &Resource) -> bool {
        self.stores.postgres.breaker.is_open() || self.breaker(resource).is_open()
    }

    pub fn local(&self) -> &Local {
        &self.local
    }
}
