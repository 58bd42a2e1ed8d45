//! The resources that are served. Each is one object, which owns its state and its tasks.
//!
//! A reload makes a new registry, which shares the resources that are unchanged. One that is left out
//! lives on until its last request has been answered.

use std::sync::Arc;

use axum::http::HeaderValue;
use bytes::Bytes;
use metrics::{Gauge, gauge};

use crate::cache::{Cache, ResourceCache, Subject};
use crate::config::{Access, ResourceConfig};
use crate::feed::{Feed, Inspected, Watch};
use crate::membership::Membership;
use crate::tasks::{Supervisor, Tasks};
use crate::telemetry::hot::HotKeys;
use crate::telemetry::metrics::STREAMS;
use crate::telemetry::requests::RequestMeters;
use crate::write::{ResourceWriter, Writer};

pub struct Resource {
    pub config: Arc<ResourceConfig>,
    pub feed: Arc<Feed>,
    pub watch: Arc<Watch>,
    pub cache: Arc<ResourceCache>,
    pub writer: Arc<ResourceWriter>,
    /// Only the resource that reads a `member` table has one.
    pub membership: Option<Arc<Membership>>,
    pub meters: Arc<RequestMeters>,
    pub streams: Gauge,
    pub hot_keys: Arc<HotKeys>,
    /// By their outlines.
    pub hot_lists: Arc<HotKeys>,
    /// For replies that are not marked.
    pub cache_control: HeaderValue,
    /// Empty if there is none.
    pub fallback: Bytes,
    _tasks: Tasks,
}

/// What all resources share.
pub struct CommonParts {
    pub feed: Arc<Feed>,
    pub cache: Arc<Cache>,
    pub writer: Arc<Writer>,
    pub supervisor: Supervisor,
}

/// Sorted by name.
#[derive(Default)]
pub struct Registry(Vec<Arc<Resource>>);

impl Resource {
    /// It can be served once a poll that is sent from now on has succeeded.
    pub fn start(shared: &CommonParts, inspected: Inspected) -> Arc<Self> {
        let (config, mut tasks) = (inspected.resource.clone(), shared.supervisor.tasks());
        let cache = ResourceCache::start(&shared.cache, &config, &mut tasks);
        let (hot_keys, hot_lists) = (Arc::<HotKeys>::default(), Arc::<HotKeys>::default());
        tasks.spawn(hot_keys.clone().keep_slicing());
        tasks.spawn(hot_lists.clone().keep_slicing());
        let usual = if config.read == Access::Public { "no-cache" } else { "private, no-cache" };
        let configured = config.cache_control.as_ref().and_then(|value| value.parse().ok());
        Arc::new(Self {
            feed: shared.feed.clone(),
            watch: shared.feed.watch(inspected, &mut tasks),
            writer: Arc::new(ResourceWriter::new(&shared.writer, &config, &cache)),
            membership: config
                .is_membership
                .then(|| Arc::new(Membership::new(&config, &shared.feed, &cache))),
            meters: Arc::new(RequestMeters::new(&config.name)),
            streams: gauge!(STREAMS, "resource" => config.name.clone()),
            cache_control: configured.unwrap_or(HeaderValue::from_static(usual)),
            fallback: config.fallback.clone().unwrap_or_default().into(),
            config,
            cache,
            hot_keys,
            hot_lists,
            _tasks: tasks,
        })
    }

    /// Only a public resource has hot keys, as the status page shows them to whoever can reach it.
    pub fn note_read(&self, subject: &Subject) {
        match subject {
            _ if self.config.read != Access::Public => {}
            Subject::Row(key) => self.hot_keys.note(key.as_str()),
            Subject::Query(query) if query.document.is_list() => {
                self.hot_lists.note(query.document.outline())
            }
            Subject::Query(query) => query.ids.iter().for_each(|id| self.hot_keys.note(id.as_str())),
        }
    }
}

impl Registry {
    pub fn new(mut resources: Vec<Arc<Resource>>) -> Self {
        resources.sort_by(|one, other| one.config.name.cmp(&other.config.name));
        Self(resources)
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Resource>> {
        let place = self.0.binary_search_by(|resource| resource.config.name.as_str().cmp(name)).ok()?;
        self.0.get(place)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.0.iter()
    }
}
