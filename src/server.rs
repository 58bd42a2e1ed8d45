//! Wires the parts together, owns every long-lived task, and shuts down in order.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use arc_swap::ArcSwap;
use metrics::{Gauge, gauge};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::cache::{Cache, Stores};
use crate::config::Config;
use crate::feed::Feed;
use crate::http::transport::{self, Settings};
use crate::http::{App, FrontDoor, admin};
use crate::memory::BUDGET;
use crate::postgres::Postgres;
use crate::redis::Redis;
use crate::telemetry::metrics::{CONNECTIONS, Exporter};
use crate::write::Writer;

/// Descriptors kept from clients, beside those of the Postgres pools, so that Levee can always reconnect.
const SPARE_DESCRIPTORS: usize = 48;
/// A connection to Postgres takes this many where it runs over a socket inside the process.
const DESCRIPTORS_PER_CONNECTION: usize = 3;
/// Small tables have their gates by then. Large ones are served while theirs are built.
const GATE_WAIT: Duration = Duration::from_millis(250);
/// After the signal, requests are still taken for this long, each told to close its connection, so
/// that no client sends one just as its connection is closed.
const FAREWELL: Duration = Duration::from_millis(500);

pub struct Server {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    app: Arc<App>,
    stop: CancellationToken,
    front: JoinHandle<()>,
    /// None of these ends, unless by a bug.
    tasks: JoinSet<()>,
}

impl Server {
    /// Returns once the server is ready. It installs the process's metrics recorder, so a process has one.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let listener = listen("server.listen", config.server.listen)?;
        let admin_listener = listen("server.admin_listen", config.server.admin_listen)?;
        let (address, admin_address) = (listener.local_addr()?, admin_listener.local_addr()?);
        let settings =
            Arc::new(ArcSwap::from_pointee(Settings::new(&config.server, most_connections(&config))?));
        BUDGET.set_sizes(config.server.buffer_size, config.cache.local_size);
        let exporter = Exporter::install()?;

        let stores = connect(Arc::new(config)).await?;
        let cache = Arc::new(Cache::new(stores.clone()));
        let writer = Arc::new(Writer::new(stores.clone(), cache.clone()));
        if writer.queues_writes()
            && let Ok(Some(risk)) = writer.queue_risk().await
        {
            bail!("write = \"behind\" needs a Redis that keeps its queue, and {risk}");
        }
        let app = Arc::new(App::new(stores, cache, writer)?);

        let mut tasks = background(&app);
        tasks.spawn(exporter.clone().upkeep());
        let router = admin::router(app.clone(), exporter);
        tasks.spawn(transport::serve(
            admin_listener,
            Arc::new(ArcSwap::from_pointee(Settings::admin())),
            Gauge::noop(),
            CancellationToken::new(),
            move |_| router.clone(),
        ));
        let (door, stop) = (FrontDoor::new(app.clone()), CancellationToken::new());
        let front = transport::serve(listener, settings, gauge!(CONNECTIONS), stop.clone(), move |peer| {
            door.service(peer)
        });
        let front = tokio::spawn(front);

        tokio::join!(app.cache.warm(), wait_for_gates(&app.stores));
        app.is_ready.store(true, Relaxed);
        tracing::info!(listen = %address, admin_listen = %admin_address, version = env!("CARGO_PKG_VERSION"), "ready");
        Ok(Self { address, admin_address, app, stop, front, tasks })
    }

    /// Serves until `shutdown`, and then lets the requests under way finish, for up to `server.drain`.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = shutdown => {}
            // Without its feed or a loader, an instance must not go on looking healthy.
            ended = self.tasks.join_next() => bail!("a background task ended: {ended:?}"),
            ended = &mut self.front => bail!("the listener ended: {ended:?}"),
        }
        tracing::info!("draining");
        self.app.is_ready.store(false, Relaxed);
        self.app.is_draining.store(true, Relaxed);
        let drain = self.app.stores.config.server.drain;
        let drained = async {
            sleep(FAREWELL.min(drain / 2)).await;
            self.stop.cancel();
            let _ = (&mut self.front).await;
            self.app.writer.finish().await;
        };
        if timeout(drain, drained).await.is_err() {
            tracing::warn!("requests were still under way after server.drain");
            self.front.abort();
        }
        self.tasks.shutdown().await;
        if let Some(redis) = &self.app.stores.redis {
            redis.quit().await;
        }
        tracing::info!("stopped");
        Ok(())
    }
}

fn listen(setting: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    transport::bind(address)
        .with_context(|| format!("cannot listen on {address}: choose another address for {setting}"))
}

/// Raises the limit on descriptors as far as is allowed, and keeps clients within it.
fn most_connections(config: &Config) -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let pools = config.database.pool_size + config.database.write_pool_size;
    let spare = SPARE_DESCRIPTORS + DESCRIPTORS_PER_CONNECTION * pools;
    config.server.max_connections.min(descriptors.saturating_sub(spare).max(descriptors / 4))
}

async fn connect(config: Arc<Config>) -> anyhow::Result<Stores> {
    let redis = async {
        match &config.redis.url {
            Some(url) => Ok(Some(Arc::new(Redis::connect(url, config.redis.timeout).await?))),
            None => anyhow::Ok(None),
        }
    };
    let feed = async {
        let postgres = Arc::new(Postgres::connect(&config).await?);
        anyhow::Ok((postgres.clone(), Arc::new(Feed::start(config.clone(), postgres).await?)))
    };
    let (redis, (postgres, feed)) = tokio::try_join!(redis, feed)?;
    Ok(Stores { config, postgres, redis, feed })
}

fn background(app: &Arc<App>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    macro_rules! spawn {
        ($app:ident => $work:expr) => {{
            let $app = $app.clone();
            tasks.spawn(async move { $work.await });
        }};
    }
    spawn!(app => app.stores.feed.run());
    spawn!(app => app.cache.run());
    spawn!(app => app.run());
    spawn!(app => app.stores.postgres.breaker.heal(|| app.stores.postgres.probe()));
    for resource in 0..app.stores.config.resources.len() {
        for _ in 0..app.stores.config.database.loaders() {
            spawn!(app => app.cache.keep_loading(resource));
        }
    }
    if let Some(redis) = &app.stores.redis {
        spawn!(redis => redis.breaker.heal(|| redis.probe()));
        spawn!(app => app.writer.keep_draining());
    }
    tasks
}

async fn wait_for_gates(stores: &Stores) {
    let started = Instant::now();
    for resource in stores.config.resources.iter().filter(|resource| resource.is_gated()) {
        while stores.feed.view().gate_bytes(resource.index).is_none() && started.elapsed() < GATE_WAIT {
            sleep(Duration::from_millis(5)).await;
        }
    }
}
