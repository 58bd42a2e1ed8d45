//! The two listeners. A request passes observation, CORS and the rate limit; then a read of a
//! resource goes straight to [`read`], and all else to axum's router.

pub mod admin;
mod auth;
mod batch;
mod body;
mod claims;
mod docs;
mod front;
mod hot;
mod jwt;
mod limit;
mod observe;
mod openapi;
mod page;
mod problem;
mod queued;
mod read;
mod reply;
mod request;
mod schema;
mod status;
pub mod transport;
mod write;
mod write_request;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use self::front::FrontDoor;
pub use self::jwt::Jwts;
use crate::cache::{Cache, Stores};
use crate::resource::Resource;
use crate::write::Writer;

type Response = axum::response::Response;

/// All that the handlers share.
pub struct App {
    pub stores: Stores,
    pub cache: Arc<Cache>,
    pub writer: Arc<Writer>,
    pub is_ready: AtomicBool,
    /// Replies ask clients to close their connections.
    pub is_draining: AtomicBool,
    auth: auth::Auth,
    limits: limit::Limits,
    /// One for each resource.
    styles: Vec<reply::Style>,
    observer: observe::Observer,
    hot: hot::HotKeys,
    reply_budget: Arc<tokio::sync::Semaphore>,
}

impl App {
    pub fn new(stores: Stores, cache: Arc<Cache>, writer: Arc<Writer>) -> anyhow::Result<Self> {
        let config = &stores.config;
        Ok(Self {
            is_ready: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            auth: auth::Auth::new(&config.auth)?,
            limits: limit::Limits::new(config)?,
            styles: config.resources.iter().map(|resource| reply::Style::new(resource)).collect(),
            observer: observe::Observer::new(config),
            hot: hot::HotKeys::default(),
            reply_budget: Arc::new(tokio::sync::Semaphore::new(batch::REPLY_BUDGET)),
            stores,
            cache,
            writer,
        })
    }

    /// Keeps signing keys current and per-client state small. Never returns.
    pub async fn run(&self) {
        tokio::join!(self.auth.keep_keys(), self.limits.tidy(), self.hot.fade());
    }

    /// The resource that a path starts with, and what follows its slash.
    fn route<'p>(&self, path: &'p str) -> Option<(&Arc<Resource>, Option<&'p str>)> {
        let path = path.strip_prefix('/')?;
        let (name, rest) = path.split_once('/').map_or((path, None), |(name, rest)| (name, Some(rest)));
        Some((self.stores.config.resource(name)?, rest))
    }
}
