//! Builds a resource's gate, and builds it again when it is dropped or saturated.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Feed;
use crate::key::KeyHash;
use crate::postgres::{Error, Shape};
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
            match scanned {
                Ok(Some(keys)) => {
                    tracing::info!(
                        resource = resource.name,
                        keys,
                        seconds = started.elapsed().as_secs_f32(),
                        "gate built"
                    );
                    counted = keys;
                }
                Ok(None) => {}
                Err(error) => {
                    tracing::debug!(resource = resource.name, cause = error.to_string(), "scan failed")
                }
            }
            sleep(LEAST_REST.max(started.elapsed() * REST)).await;
        }
    }

    fn gate_wanted(&self, resource: usize) -> Option<Arc<Shape>> {
        let view = self.view();
        let lacks = view.resources[resource].gate.as_ref().is_none_or(|gate| gate.is_saturated());
        view.shape(resource).filter(|_| lacks && view.stamp(resource).is_some()).cloned()
    }

    /// Fills a new gate, and counts the keys. `None` if the gate was dropped before the end.
    async fn scan(
        &self,
        resource: usize,
        shape: &Arc<Shape>,
        counted: usize,
    ) -> Result<Option<usize>, Error> {
        let expected = self.postgres.estimate(shape).await?.min(MOST_ESTIMATED).max(counted);
        self.publish(|view| view.with_next_gate(resource, LEAST_KEYS.max(expected + expected / 2)));
        let (mut after, mut keys) = (None, 0);
        loop {
            let _turn = self.scanning.acquire().await;
            let view = self.kept_view();
            let is_same = view.shape(resource).is_some_and(|current| Arc::ptr_eq(current, shape));
            let Some(gate) = view.resources[resource].next_gate.clone().filter(|_| is_same) else {
                return Ok(None);
            };
            let (page, incarnation) = self.postgres.scan(shape, after.as_deref()).await?;
            if incarnation.as_ref() != view.incarnation() {
                self.postgres.reconnect();
                return Ok(None);
            }
            let Some(last) = page.last() else { return Ok(Some(keys)) };
            after = Some(last.clone());
            keys += page.len();
            // Each insert misses the processor's cache, and a page of them would hold up reads.
            let fill = move || page.iter().for_each(|key| gate.insert(KeyHash::of(key)));
            if tokio::task::spawn_blocking(fill).await.is_err() {
                return Ok(None);
            }
        }
    }
}
