//! `/status`: the state of this instance, the cause of whatever is wrong, and what clients get.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Map, Value, json};

use super::clients::{Clients, Faults};
use super::health::{Health, PostgresHealth, RedisHealth};
use super::{Admin, shapes};
use crate::config::config_hash;
use crate::feed::{Feed, ReplicaWatch};
use crate::model::{Consistency, Freshness};
use crate::registry::{Registry, Resource};

const HOT_KEYS: usize = 10;

const LOG_FULL: &str = "the change log reached feed.max_log_size. Nothing is cached until Levee has emptied it, \
                        and the transactions that were open then have ended";
const QUEUE_FULL: &str = "its write-behind queue has used the room that redis.max_queued_writes gives it";

pub async fn report(admin: &Admin) -> Value {
    let (cache, feed, api) = (admin.cache.clone(), admin.feed.clone(), admin.api.state.load_full());
    let shapes = tokio::task::spawn_blocking(move || shapes::report(&cache, &feed, &api.registry));
    let (health, shapes) = tokio::join!(Health::check(admin), shapes);
    let (config, api, feed) = (&admin.started, admin.api.state.load(), &admin.feed);
    let (entries, bytes) = admin.cache.local.size();
    let (state, lag_problem, is_log_full) = (feed.state(), feed.problem(), feed.is_log_full());
    let is_feed_current = lag_problem.is_none();
    let feed_problem = lag_problem.or(is_log_full.then(|| LOG_FULL.into()));
    let describe = |served| resource(admin, served, &health, is_feed_current);
    let resources = api.registry.iter().map(|served| (served.config.name.clone(), describe(served)));
    let configs: Vec<_> = api.registry.iter().map(|served| &*served.config).collect();
    let common_faults = Faults { is_uncached: is_log_full, ..Faults::default() };
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "config_hash": format!("{:012x}", config_hash(&api.config, config)),
        "ready": admin.is_ready.load(Relaxed),
        "clients": Clients::of(&configs, &common_faults, &health, is_feed_current),
        "feed": {
            "up": feed_problem.is_none(),
            "problem": feed_problem,
            "lag_seconds": state.proven_at.elapsed().as_secs_f64(),
            "max_lag_seconds": config.feed.max_lag.as_secs_f64(),
            "log_bytes": state.log_bytes,
            "log_full": is_log_full,
        },
        "upkeep": { "problem": feed.upkeep_problem() },
        "reload": admin.last_reload.lock().clone(),
        "postgres": {
            "up": !matches!(health.postgres, PostgresHealth::Down(_)),
            "problem": health.postgres.problem(),
        },
        "replicas": Vec::from_iter(feed.replicas.iter().map(|watch| replica(feed, watch))),
        "redis": health.redis.as_ref().map(|redis| {
            json!({ "up": !matches!(redis, RedisHealth::Down(_)), "problem": redis.problem() })
        }),
        "local": { "entries": entries, "bytes": bytes, "max_bytes": config.cache.local_size.as_u64() },
        "resources": resources.collect::<Map<_, _>>(),
        "shapes": shapes.unwrap_or_default(),
        "hot_keys": hot_keys(&api.registry),
    })
}

fn replica(feed: &Feed, watch: &ReplicaWatch) -> Value {
    let reason = watch.progress(&feed.state()).err();
    json!({ "name": watch.replica.name, "is_used": reason.is_none(), "reason": reason, "loads": watch.loads() })
}

fn resource(admin: &Admin, resource: &Resource, health: &Health, is_feed_current: bool) -> Value {
    let (config, state, breaker) = (&*resource.config, admin.feed.state(), resource.cache.breaker());
    let (queued, pause) = admin.api.writer.queues.backlog(&config.name);
    let faults = Faults {
        is_refused: state.shape(config.id).is_none(),
        is_uncached: state.stamp(&[config.id]).is_none(),
        is_failing: breaker.is_open(),
        is_never_stale: config.consistency == Consistency::Strict
            || config.membership.is_some()
            || config.is_membership,
        is_queue_paused: queued > 0 && pause.is_some(),
        is_queue_full: admin.api.writer.queues.is_full(&config.name),
    };
    let queue_problem = match (pause, faults.is_queue_full) {
        (Some(pause), true) => Some(format!("{pause}; {QUEUE_FULL}")),
        (None, true) => Some(QUEUE_FULL.into()),
        (pause, false) => pause,
    };
    json!({
        "served": !faults.is_refused,
        "cached": !faults.is_uncached,
        "captured": config.freshness == Freshness::Captured,
        "breaker_open": faults.is_failing,
        "has_fallback": config.fallback.is_some(),
        "embeds": config.embed,
        "gate": resource.watch.gate_status(),
        "queued_writes": queued,
        "clients": Clients::of(&[config], &faults, health, is_feed_current),
        "problem": resource.watch.problem().or(breaker.cause()).or(queue_problem).or(resource.watch.scan_problem()),
    })
}

/// A row has its `id`, and a list its `shape`.
fn hot_keys(registry: &Registry) -> Vec<Value> {
    let mut all = Vec::new();
    for resource in registry.iter() {
        for (member, hot) in [("id", &resource.hot_keys), ("shape", &resource.hot_lists)] {
            let name = &resource.config.name;
            all.extend(hot.hottest(HOT_KEYS).into_iter().map(|(key, reads)| (name, member, key, reads)));
        }
    }
    all.sort_by_key(|(.., reads)| Reverse(*reads));
    let describe = |(resource, member, key, reads): (_, &str, _, _)| json!({ "resource": resource, member: key, "recent_reads": reads });
    all.into_iter().take(HOT_KEYS).map(describe).collect()
}
