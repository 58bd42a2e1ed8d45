//! Applies a new configuration to a running gateway.
//!
//! All that is new is built and tried beside what is in use, and then put in its place in one step.
//! So a faulty file changes no setting, and each request is served by either the old settings or the new.

use std::sync::Arc;

use arc_swap::ArcSwap;
use metrics::counter;

use super::transport_settings;
use crate::admission::BUDGET;
use crate::config::{Config, ConfigError, ResourceConfig};
use crate::feed::install::{self, Needs, Occasion};
use crate::http::admin::{Admin, LastReload};
use crate::http::transport::ListenerSettings;
use crate::http::{ApiState, Auth, Layers};
use crate::postgres::Postgres;
use crate::registry::{CommonParts, Registry, Resource};
use crate::telemetry::metrics::RELOADS;
use crate::write::durability::require_durable_queue;

pub struct Reloader {
    pub(super) admin: Arc<Admin>,
    pub(super) shared: CommonParts,
    pub(super) postgres: Postgres,
    pub(super) transport: Arc<ArcSwap<ListenerSettings>>,
}

impl Reloader {
    /// Applies `config`, and reports how that went in the log, `/status` and the metrics.
    pub async fn reload(&self, config: Result<Config, ConfigError>) {
        let applied = match config {
            Ok(config) => self.apply(Arc::new(config)).await,
            Err(error) => Err(error.into()),
        };
        let problem = applied.err().map(|error| format!("{error:#}"));
        let awaiting_restart =
            self.admin.api.state.load().config.given.awaiting_restart(&self.admin.started.given);
        match &problem {
            Some(cause) => {
                tracing::error!(cause, "the configuration was not reloaded, and nothing has changed")
            }
            None if awaiting_restart.is_empty() => tracing::info!("reloaded the configuration"),
            None => tracing::warn!(
                settings = awaiting_restart.join(", "),
                "reloaded the configuration, but some settings change only with a restart"
            ),
        }
        let outcome = if problem.is_some() { "failed" } else { "applied" };
        *self.admin.last_reload.lock() = LastReload { problem, awaiting_restart };
        counter!(RELOADS, "outcome" => outcome).increment(1);
    }

    async fn apply(&self, config: Arc<Config>) -> anyhow::Result<()> {
        config.overrides.iter().for_each(|notice| tracing::warn!("{notice}"));
        let (started, before) = (&self.admin.started, self.admin.api.state.load_full());
        let transport = transport_settings(&config.server, started, &self.postgres)?;
        transport.check_expiry()?;
        let is_limit_same = !config.given.differs_in(&before.config.given, "rate_limit");
        let layers = Arc::new(Layers::new(&config, is_limit_same.then_some(&before.layers))?);
        let mut auth = before.auth.clone();
        if config.given.differs_in(&before.config.given, "auth") {
            auth = Arc::new(Auth::start(&config.auth, &self.shared.supervisor)?);
            auth.get_keys(&before.auth).await?;
        }
        let registry = self.next_registry(&config, &before.registry).await?;

        BUDGET.set_sizes(config.server.buffer_size, started.cache.local_size);
        self.admin.api.replace(ApiState::new(&config, started, &transport, registry, auth, layers));
        self.transport.store(Arc::new(transport));
        Ok(())
    }

    /// A resource whose settings are unchanged stays as it is, with its entries.
    async fn next_registry(&self, config: &Config, before: &Registry) -> anyhow::Result<Registry> {
        let (mut resources, mut changed) = (Vec::new(), Vec::new());
        for wanted in &config.resources {
            match before.get(&wanted.name).filter(|served| served.config.has_settings_of(wanted)) {
                Some(served) => resources.push(served.clone()),
                None => changed.push(wanted.clone()),
            }
        }
        if !changed.is_empty() {
            resources.extend(self.start_resources(&changed).await?);
        }
        Ok(Registry::new(resources))
    }

    async fn start_resources(&self, configs: &[Arc<ResourceConfig>]) -> anyhow::Result<Vec<Arc<Resource>>> {
        // This comes first, as it changes nothing, and what is installed below stays.
        require_durable_queue(&self.shared.writer, configs).await?;
        let needs = Needs::of(&self.admin.started).for_resources(configs);
        let inspected = install::prepare(&self.postgres, needs, configs, Occasion::Reload).await?;
        let resources: Vec<_> = inspected.into_iter().map(|one| Resource::start(&self.shared, one)).collect();
        // The first poll makes them known. The second sees any write that was acknowledged before they were.
        self.shared.feed.next_poll().await?;
        self.shared.feed.next_poll().await?;
        // In a cluster, the node that holds the queue is known only now.
        require_durable_queue(&self.shared.writer, configs).await?;
        futures_util::future::join_all(resources.iter().map(|resource| resource.cache.warm())).await;
        Ok(resources)
    }
}
