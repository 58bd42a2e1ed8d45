//! Builds a resource's gate, and builds it again when it is dropped or saturated.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Watch;
use crate::model::{Key, Stamp};
use crate::postgres::{Error, KeyScan, Shape, Trust};

const LEAST_KEYS: usize = 50_000;
/// A view's estimate can be wild. A scan that finds more than this is repeated at the true size.
const MOST_ESTIMATED: usize = 20_000_000;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// After a scan, rest this many times as long, so that churn cannot keep Postgres scanning.
const REST: u32 = 4;
const LEAST_REST: Duration = Duration::from_secs(1);

enum Scanned {
    Complete {
        keys: usize,
    },
    /// The gate was dropped, or the primary moved, before the end.
    Abandoned,
}

/// Returns at once if the resource has no gate, and otherwise never.
pub(super) async fn keep_gate(watch: &Watch) {
    let (id, name) = (watch.resource.id, &watch.resource.name);
    let (mut counted, mut news) = (0, watch.feed.news.subscribe());
    while watch.resource.is_gated() {
        let Some(shape) = shape_to_scan(watch) else {
            let _ = tokio::time::timeout(CHECK_INTERVAL, news.changed()).await;
            continue;
        };
        let started = Instant::now();
        let scanned = scan(watch, &shape, counted).await;
        watch.scan_problem.note(&format!("the scan of {name} for its gate"), &scanned);
        if let Ok(Scanned::Complete { keys }) = scanned {
            watch.feed.publish(|state| state.with_scan_complete(id));
            tracing::info!(resource = name, keys, seconds = started.elapsed().as_secs_f32(), "gate built");
            counted = keys;
        } else {
            watch.feed.publish(|state| state.with_scan_abandoned(id));
        }
        sleep(LEAST_REST.max(started.elapsed() * REST)).await;
    }
}

/// `None` unless a new gate is needed and can be built now.
fn shape_to_scan(watch: &Watch) -> Option<Arc<Shape>> {
    let (id, state) = (watch.resource.id, watch.feed.state());
    let lacks_gate = state.gate(id).is_none_or(|gate| gate.is_saturated());
    let can_prove = state.stamp(&[id]).is_some() && watch.feed.poll_error().is_none();
    state.shape(id).filter(|shape| lacks_gate && can_prove && shape.can_be_scanned()).cloned()
}

/// Fills a new gate, which has room for at least the keys that were `counted` last time.
async fn scan(watch: &Watch, shape: &Arc<Shape>, counted: usize) -> Result<Scanned, Error> {
    let scans = watch.feed.postgres.catalog.gate_scans(shape);
    let mut estimate = 0_usize;
    for scan in &scans {
        let _turn = watch.feed.scanning.lock().await;
        estimate = estimate.saturating_add(scan.estimate().await?);
    }
    let expected = estimate.min(MOST_ESTIMATED).max(counted);
    watch
        .feed
        .publish(|state| state.with_next_gate(watch.resource.id, LEAST_KEYS.max(expected + expected / 2)));
    await_replica(watch).await;
    let mut all_keys = 0;
    for scan in &scans {
        match scan_table(watch, shape, scan).await? {
            Scanned::Complete { keys } => all_keys += keys,
            Scanned::Abandoned => return Ok(Scanned::Abandoned),
        }
    }
    Ok(Scanned::Complete { keys: all_keys })
}

/// Gives the replicas a moment to reach the new gate's stamp.
async fn await_replica(watch: &Watch) {
    let (feed, began) = (&watch.feed, Instant::now());
    let position = feed.state().position();
    while !feed.replicas.is_empty()
        && began.elapsed() < feed.max_lag()
        && feed.choose_replica(&feed.state(), |it| it.reached >= position).is_none()
    {
        sleep(CHECK_INTERVAL).await;
    }
}

/// The gate takes the keys of all polls after its `stamp`. So a replica that has reached that can give the others.
async fn page(
    watch: &Watch,
    scan: &KeyScan<'_>,
    stamp: Stamp,
    after: Option<&str>,
) -> Result<(Vec<String>, Trust), Error> {
    let state = watch.feed.kept_state();
    if let Some((replica, progress)) = watch.feed.choose_replica(&state, |it| it.reached >= stamp.position)
        && let Ok(page @ (_, Trust::Current)) =
            scan.on(&replica.replica).page(after, Some(&progress.server)).await
    {
        return Ok(page);
    }
    scan.page(after, state.incarnation()).await
}

async fn scan_table(watch: &Watch, shape: &Arc<Shape>, scan: &KeyScan<'_>) -> Result<Scanned, Error> {
    let (mut after, mut keys) = (None, 0);
    loop {
        let _turn = watch.feed.scanning.lock().await;
        let (id, state) = (watch.resource.id, watch.feed.kept_state());
        let is_same = state.shape(id).is_some_and(|current| Arc::ptr_eq(current, shape));
        let Some(gate) = state.next_gate(id).filter(|_| is_same).cloned() else {
            return Ok(Scanned::Abandoned);
        };
        let page = match page(watch, scan, gate.stamp, after.as_deref()).await {
            Ok((page, Trust::Current)) => page,
            Ok(_) | Err(Error::Moved) => return Ok(Scanned::Abandoned),
            Err(error) => return Err(error),
        };
        let Some(last) = page.last() else { return Ok(Scanned::Complete { keys }) };
        after = Some(last.clone());
        keys += page.len();
        // Each insert misses the processor's cache, and a page of them would hold up reads.
        let tags = watch.resource.tags;
        let fill = move || page.iter().for_each(|key| gate.insert(tags.key(&Key::printed(key))));
        if tokio::task::spawn_blocking(fill).await.is_err() {
            return Ok(Scanned::Abandoned);
        }
    }
}
