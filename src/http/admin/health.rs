//! Asks Postgres and Redis how they are, for `/status`.
//!
//! A breaker opens only after several requests have failed, so it says nothing while the gateway is
//! idle, and is slow to notice a server that has frozen.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::Admin;
use crate::config::WritePolicy;
use crate::feed::Feed;
use crate::postgres::Reads;
use crate::write::durability::queue_risk;

/// How long each has to answer.
const PATIENCE: Duration = Duration::from_millis(750);
/// A poll that is this late no longer shows that Postgres answers.
const LATE: Duration = Duration::from_millis(250);

const READ_ONLY: &str = "Postgres is read-only or a standby";
const FULL: &str = "Redis has reached its maxmemory, and has nothing that it may evict";

pub struct Health {
    pub postgres: PostgresHealth,
    /// `None` where Redis is not used.
    pub redis: Option<RedisHealth>,
}

pub enum PostgresHealth {
    Up,
    /// Rows can be loaded, and are marked, only from the server that was last known as the primary.
    ReadOnly {
        can_load: bool,
    },
    Down(String),
}

pub enum RedisHealth {
    Up,
    Full,
    /// Its settings might lose the write-behind queue.
    UnfitForQueue(String),
    Down(String),
}

impl Health {
    pub async fn check(admin: &Admin) -> Self {
        let (postgres, redis) = tokio::join!(PostgresHealth::check(admin), RedisHealth::check(admin));
        Self { postgres, redis }
    }
}

impl PostgresHealth {
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Up => None,
            Self::ReadOnly { .. } => Some(READ_ONLY),
            Self::Down(cause) => Some(cause),
        }
    }

    async fn check(admin: &Admin) -> Self {
        if let Some(cause) = admin.postgres.breaker.cause() {
            return Self::Down(cause);
        }
        if admin.feed.state().polled_at.elapsed() < admin.started.feed.interval + LATE {
            return Self::Up;
        }
        // On a task of its own, as a statement that is abandoned costs its connection.
        let asking = tokio::spawn(Self::ask(admin.postgres.clone(), admin.feed.clone()));
        match timeout(PATIENCE, asking).await {
            Ok(Ok(health)) => health,
            _ => Self::Down(format!(
                "Postgres did not answer a trivial query within {} ms",
                PATIENCE.as_millis()
            )),
        }
    }

    async fn ask(reads: Arc<Reads>, feed: Arc<Feed>) -> Self {
        if let Err(error) = reads.ping().await {
            return Self::Down(error.to_string());
        }
        if !feed.is_read_only() {
            return Self::Up;
        }
        let state = feed.kept_state();
        let Some(shape) = state.resources().find_map(|inspected| inspected.plan.shape.as_ref()) else {
            return Self::ReadOnly { can_load: false };
        };
        Self::ReadOnly { can_load: reads.can_load(shape, state.incarnation()).await }
    }
}

impl RedisHealth {
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Up => None,
            Self::Full => Some(FULL),
            Self::UnfitForQueue(cause) | Self::Down(cause) => Some(cause),
        }
    }

    async fn check(admin: &Admin) -> Option<Self> {
        let (redis, api) = (admin.redis.as_ref()?, admin.api.state.load_full());
        if let Some(cause) = redis.fault(PATIENCE).await.or_else(|| redis.breaker.cause()) {
            return Some(Self::Down(cause));
        }
        if redis.is_full(&admin.feed.kept_state().installation.id, PATIENCE).await {
            return Some(Self::Full);
        }
        if api.registry.iter().any(|resource| resource.config.write == WritePolicy::Behind)
            && let Ok(Ok(Some(risk))) = timeout(PATIENCE, queue_risk(&admin.api.writer)).await
        {
            return Some(Self::UnfitForQueue(risk));
        }
        Some(Self::Up)
    }
}
