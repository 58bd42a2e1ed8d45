//! Wires the parts together, owns the tasks that all resources share, and shuts down in order.

mod connect;
mod reload;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use arc_swap::ArcSwap;
use axum::Router;
use futures_util::future::join_all;
use metrics::{Gauge, gauge};
use rustix::process::{Resource as Limit, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::connect::{Connected, wait_for_postgres};
pub use self::reload::Reloader;
use crate::admission::BUDGET;
use crate::config::{self, Config};
use crate::feed::GateStatus;
use crate::http::admin::{Admin, Starting};
use crate::http::transport::{self, ListenerSettings};
use crate::http::{Api, ApiState, Auth, Layers};
use crate::live::Live;
use crate::postgres::{Postgres, query_pool_size};
use crate::redis::Redis;
use crate::registry::{CommonParts, Registry, Resource};
use crate::tasks::{Supervisor, Tasks};
use crate::telemetry::metrics::{CONNECTIONS, Exporter};
use crate::write::durability::require_durable_queue;
use crate::write::keep_draining;

/// Descriptors kept from clients, beside those of the Postgres pools, so that Levee can always reconnect.
const SPARE_DESCRIPTORS: usize = 48;
/// A connection to Postgres takes this many where it runs over a socket inside the process.
const DESCRIPTORS_PER_CONNECTION: usize = 3;
/// Small tables have their gates by then. Large ones are served while theirs are built.
const GATE_WAIT: Duration = Duration::from_millis(250);
/// After the signal, requests are still taken for this long, each told to close its connection, so
/// that no client sends one just as its connection is closed.
const CLOSING_NOTICE: Duration = Duration::from_millis(500);

pub struct Server {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    pub reloader: Arc<Reloader>,
    admin: Arc<Admin>,
    stop: CancellationToken,
    listening: JoinHandle<()>,
    supervisor: Supervisor,
    tasks: Tasks,
}

impl Server {
    /// Returns once the server is ready, however long Postgres is away.
    ///
    /// It installs the process's metrics recorder, so a process has one.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let config = Arc::new(config);
        let admin_listener = listen("server.admin_listen", config.server.admin_listen)?;
        let admin_address = admin_listener.local_addr()?;
        // Only tried for now. A balancer takes a refused connection elsewhere, and one in the backlog would hang.
        drop(listen("server.listen", config.server.listen)?);
        if let Err(expiry) =
            ListenerSettings::new(&config.server, config.server.max_connections)?.check_expiry()
        {
            tracing::warn!("{expiry}");
        }
        BUDGET.set_sizes(config.server.buffer_size, config.cache.local_size);
        let exporter = Exporter::install()?;

        let supervisor = Supervisor::default();
        let mut tasks = supervisor.tasks();
        // These come first, so that a mistake in their settings ends a start that would wait for Postgres.
        let (auth, layers) =
            (Arc::new(Auth::start(&config.auth, &supervisor)?), Arc::new(Layers::new(&config, None)?));
        let redis = connect_redis(&config.redis).await?;

        let starting = Starting::new(&exporter);
        tasks.spawn(serve_admin(admin_listener, starting.router()));
        let Connected { postgres, shared, resources } =
            wait_for_postgres(&config, &redis, &supervisor, &mut tasks, &starting).await?;
        require_durable_queue(&shared.writer, &config.resources).await?;

        let transport = transport_settings(&config.server, &config, &postgres)?;
        let transport = Arc::new(ArcSwap::from_pointee(transport));
        let state = ApiState::new(
            &config,
            &config,
            &transport.load(),
            Registry::new(resources.clone()),
            auth,
            layers,
        );
        let query_pool_size = query_pool_size(&config, postgres.round_trip);
        let live = Arc::new(Live::new(shared.feed.clone(), query_pool_size));
        tasks.spawn(live.clone().keep_waking());
        let api = Arc::new(Api::new(state, shared.writer.clone(), live));
        let admin = Arc::new(Admin::new(&config, &api, &shared, &postgres, &redis, &exporter));
        spawn_upkeep(&mut tasks, &shared, &postgres, &redis);
        tasks.spawn(admin.figures.clone().keep_reading(exporter.clone()));
        tasks.spawn(exporter.upkeep());
        tasks.spawn(api.clone().keep_tidy());

        let listener = listen("server.listen", config.server.listen)?;
        let address = listener.local_addr()?;
        starting.hand_over(&admin);
        let (served, stop) = (api.clone(), CancellationToken::new());
        let service_for = move |peer| served.service(peer);
        let listening = tokio::spawn(transport::serve(
            listener,
            transport.clone(),
            gauge!(CONNECTIONS),
            stop.clone(),
            service_for,
        ));

        warm_up(&resources).await;
        admin.is_ready.store(true, Relaxed);
        tracing::info!(
            listen = %address,
            admin_listen = %admin_address,
            version = env!("CARGO_PKG_VERSION"),
            round_trip_ms = postgres.round_trip.as_millis() as u64,
            query_pool_size,
            "ready"
        );
        let reloader = Arc::new(Reloader { admin: admin.clone(), shared, postgres, transport });
        Ok(Self { address, admin_address, reloader, admin, stop, listening, supervisor, tasks })
    }

    /// Serves one connection that came through no listener, as a benchmark's does.
    pub async fn serve_stream(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin + Send),
        peer: SocketAddr,
    ) {
        let (service, settings) = (self.admin.api.service(peer), self.reloader.transport.clone());
        transport::serve_stream(stream, service, settings, self.stop.clone()).await;
    }

    /// Serves until `shutdown`, and then lets the requests under way finish, for up to `server.drain`.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = shutdown => {}
            // Without its feed or a loader, an instance must not go on looking healthy.
            () = self.supervisor.failure() => bail!("a background task ended"),
            ended = &mut self.listening => bail!("the listener ended: {ended:?}"),
        }
        tracing::info!("draining");
        let api = &self.admin.api;
        self.admin.is_ready.store(false, Relaxed);
        api.begin_draining();
        let drain = api.state.load().config.server.drain;
        let drained = async {
            sleep(CLOSING_NOTICE.min(drain / 2)).await;
            self.stop.cancel();
            let _ = (&mut self.listening).await;
            api.writer.finish().await;
        };
        if timeout(drain, drained).await.is_err() {
            tracing::warn!("requests were still under way after server.drain");
            self.listening.abort();
        }
        self.tasks.stop().await;
        if let Some(redis) = &self.admin.redis {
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
fn transport_settings(
    server: &config::ServerSection,
    started: &Config,
    postgres: &Postgres,
) -> anyhow::Result<ListenerSettings> {
    let (database, for_queries) = (&started.database, query_pool_size(started, postgres.round_trip));
    let maximum = getrlimit(Limit::Nofile).maximum;
    let _ = setrlimit(Limit::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Limit::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let spare = SPARE_DESCRIPTORS
        + DESCRIPTORS_PER_CONNECTION * (database.pool_size + 2 * for_queries + database.write_pool_size);
    let for_clients = descriptors.saturating_sub(spare).max(descriptors / 4);
    ListenerSettings::new(server, server.max_connections.min(for_clients))
}

async fn connect_redis(settings: &config::RedisSection) -> anyhow::Result<Option<Arc<Redis>>> {
    let Some(url) = &settings.url else { return Ok(None) };
    Ok(Some(Arc::new(Redis::connect(url, settings.timeout).await?)))
}

async fn serve_admin(listener: TcpListener, router: Router) {
    let (settings, never) =
        (Arc::new(ArcSwap::from_pointee(ListenerSettings::admin())), CancellationToken::new());
    transport::serve(listener, settings, Gauge::noop(), never, move |_| router.clone()).await;
}

fn spawn_upkeep(tasks: &mut Tasks, shared: &CommonParts, postgres: &Postgres, redis: &Option<Arc<Redis>>) {
    tasks.spawn(shared.cache.clone().keep_tidy());
    let reads = postgres.reads.clone();
    tasks.spawn(async move { reads.breaker.heal(|| reads.probe()).await });
    if let Some(redis) = redis.clone() {
        tasks.spawn(keep_draining(shared.writer.clone(), redis.clone()));
        tasks.spawn(async move { redis.breaker.heal(|| redis.probe()).await });
    }
}

/// Loads the `warm` keys, and gives the gates a moment.
async fn warm_up(resources: &[Arc<Resource>]) {
    let started = Instant::now();
    join_all(resources.iter().map(|resource| resource.cache.warm())).await;
    for resource in resources {
        while resource.watch.gate_status() == GateStatus::Building && started.elapsed() < GATE_WAIT {
            sleep(Duration::from_millis(5)).await;
        }
    }
}
