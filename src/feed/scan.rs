//! Builds a resource's gate, and builds it again when it is dropped or saturated.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Feed;
use crate::key::KeyHash;
use crate::postgres::{Error, Shape, Trust};
use crate::resource::Resource;

const LEAST_KEYS: usize = 50_000;
/// A view's estimate can be wild. A scan that finds more than this is repeated at the true size.
const MOST_ESTIMATED: usize = 20_000_000;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// After a scan, rest this many times as long, so that churn cannot keep Postgres scanning.
const REST: u32 = 4;
const LEAST_REST: Duration = Duration::from_secs(1);

impl Feed {
    pub(super) async fn keep_gate(&self, resource: &Resource) {
        let mut counted = 0;
        while resource.is_gated() {
            let Some(shape) = self.gate_wanted(resource.index) else {
                sleep(CHECK_INTERVAL).await;
                continue;
            };
            let started = Instant::now();
            let scanned = self.scan(resource.index, &shape, counted).await;
            self.publish(|view| view.with_scan_ended(resource.index, matches!(scanned, Ok(Some(_)))));
            self.scan_problems[resource.index]
                .note(&format!("the scan of {} for its gate", resource.name), &scanned);
            if let Ok(Some(keys)) = scanned {
                tracing::info!(
                    resource = resource.name,
                    keys,
                    seconds = started.elapsed().as_secs_f32(),
                    "gate built"
                );
                counted = keys;
            }
            sleep(LEAST_REST.max(started.elapsed() * REST)).await;
        }
    }

    /// Why the resource's scan is failing, if it is.
    pub fn scan_problem(&self, resource: usize) -> Option<String> {
        self.scan_problems[resource].get()
    }

    fn gate_wanted(&self, resource: usize) -> Option<Arc<Shape>> {
        let view = self.view();
        let lacks = view.resources[resource].gate.as_ref().is_none_or(|gate| gate.is_saturated());
        let can_prove = view.stamp(resource).is_some() && self.poll_error().is_none();
        view.shape(resource).filter(|shape| lacks && can_prove && shape.can_be_scanned()).cloned()
    }

    /// Fills a new gate, and counts the keys. `None` if the gate was dropped before the end.
    async fn scan(
        &self,
        resource: usize,
        shape: &Arc<Shape>,
        counted: usize,
    ) -> Result<Option<usize>, Error> {
        let scans = self.postgres.gate_scans(shape);
        let mut estimate = 0_usize;
        for scan in &scans {
            estimate = estimate.saturating_add(scan.estimate().await?);
        }
        let expected = estimate.min(MOST_ESTIMATED).max(counted);
        self.publish(|view| view.with_next_gate(resource, LEAST_KEYS.max(expected + expected / 2)));
        let mut keys = 0;
        for scan in &scans {
            let mut after = None;
            loop {
                let _turn = self.scanning.acquire().await;
                let view = self.kept_view();
                let is_same = view.shape(resource).is_some_and(|current| Arc::ptr_eq(current, shape));
                let Some(gate) = view.resources[resource].next_gate.clone().filter(|_| is_same) else {
                    return Ok(None);
                };
                let page = match scan.page(after.as_deref(), view.incarnation()).await {
                    Ok((page, Trust::Current)) => page,
                    Ok(_) | Err(Error::Moved) => return Ok(None),
                    Err(error) => return Err(error),
                };
                let Some(last) = page.last() else { break };
                after = Some(last.clone());
                keys += page.len();
                // Each insert misses the processor's cache, and a page of them would hold up reads.
                let fill = move || page.iter().for_each(|key| gate.insert(KeyHash::of(key)));
                if tokio::task::spawn_blocking(fill).await.is_err() {
                    return Ok(None);
                }
            }
        }
        Ok(Some(keys))
    }
}
