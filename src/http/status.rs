//! `/status`: the state of this instance, and the cause of whatever is wrong.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Map, Value, json};

use super::App;
use crate::breaker::Breaker;

const HOT_KEYS: usize = 10;

pub fn report(app: &App) -> Value {
    let (config, feed) = (&app.stores.config, &app.stores.feed);
    let view = feed.view();
    let dependency = |breaker: &Breaker| json!({ "up": !breaker.is_open(), "problem": breaker.cause() });
    let resources = config.resources.iter().map(|resource| {
        let breaker = app.cache.breaker(resource);
        let (queued, pause) = app.writer.backlog(&resource.name);
        let scan_problem = feed.scan_problem(resource.index);
        let can_be_scanned = view.shape(resource.index).is_none_or(|shape| shape.can_be_scanned());
        let gate = match view.gate_bytes(resource.index) {
            Some(_) => "ready",
            None if !resource.is_gated() || !can_be_scanned => "off",
            None if scan_problem.is_some() => "failing",
            None => "building",
        };
        let state = json!({
            "served": view.shape(resource.index).is_some(),
            "cached": view.stamp(resource.index).is_some(),
            "captured": resource.capture,
            "breaker_open": breaker.is_open(),
            "gate": gate,
            "queued_writes": queued,
            "problem": view.plan(resource.index).problem().or(breaker.cause()).or(pause).or(scan_problem),
        });
        (resource.name.clone(), state)
    });
    let hot_keys = app.hot.top(HOT_KEYS).into_iter().map(|(resource, key, reads)| {
        json!({ "resource": config.resources[resource].name, "id": key, "recent_reads": reads })
    });
    let (entries, bytes) = app.cache.local().size();
    let trouble = feed.trouble();
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "ready": app.is_ready.load(Relaxed),
        "feed": {
            "up": trouble.is_none(),
            "problem": trouble,
            "lag_seconds": view.proven_at.elapsed().as_secs_f64(),
            "max_lag_seconds": config.feed.max_lag.as_secs_f64(),
            "log_bytes": view.log_bytes,
        },
        "upkeep": { "problem": feed.upkeep_problem() },
        "postgres": dependency(&app.stores.postgres.breaker),
        "redis": app.stores.redis.as_ref().map(|redis| dependency(&redis.breaker)),
        "local": { "entries": entries, "bytes": bytes, "max_bytes": config.cache.local_size.as_u64() },
        "resources": resources.collect::<Map<_, _>>(),
        "hot_keys": hot_keys.collect::<Vec<_>>(),
    })
}
