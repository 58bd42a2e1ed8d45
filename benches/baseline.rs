//! The textbook cache-aside server that Levee is measured against: a Redis GET, and on a miss a query and a
//! SET with a TTL. Nothing tells it of a change, so a row stays stale until its TTL runs out.
//!
//! Without `--redis-url` it makes one query per request, and is the origin behind the HTTP caches, which
//! take their TTL from its `Cache-Control`.

use std::{net::SocketAddr, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    http::{HeaderValue, StatusCode, header},
    response::IntoResponse,
    routing::get,
    serve::ListenerExt,
};
use clap::Parser;
use fred::prelude::{Builder, Client, ClientLike, Config, Expiration, KeysInterface, ReconnectPolicy};
use sqlx::{PgPool, postgres::PgPoolOptions};

// Levee's allocator, so that the comparison is between designs.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Serves every column of the table `products` at /products/{id}.
#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    #[arg(long)]
    database_url: String,
    /// Without it, every request is a query.
    #[arg(long)]
    redis_url: Option<String>,
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    ttl: Duration,
    #[arg(long, default_value_t = 10)]
    pool_size: u32,
}

#[derive(Clone)]
struct Stores {
    postgres: PgPool,
    redis: Option<Client>,
    ttl: Expiration,
    cache_control: HeaderValue,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let pool = PgPoolOptions::new().max_connections(options.pool_size).test_before_acquire(false);
    let stores = Stores {
        postgres: pool.connect(&options.database_url).await?,
        redis: match &options.redis_url {
            Some(url) => Some(connect_to_redis(url).await?),
            None => None,
        },
        ttl: Expiration::PX(options.ttl.as_millis().try_into()?),
        cache_control: format!("max-age={}", options.ttl.as_secs()).try_into()?,
    };
    let app = Router::new().route("/products/{id}", get(product)).with_state(stores);
    let listener = tokio::net::TcpListener::bind(options.listen).await?;
    Ok(axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), app).await?)
}

async fn connect_to_redis(url: &str) -> anyhow::Result<Client> {
    let client = Builder::from_config(Config::from_url(url)?)
        .with_connection_config(|connection| connection.tcp.nodelay = Some(true))
        .with_performance_config(|performance| performance.default_command_timeout = Duration::from_secs(1))
        .set_policy(ReconnectPolicy::new_constant(0, 100))
        .build()?;
    client.init().await?;
    Ok(client)
}

async fn product(State(stores): State<Stores>, Path(id): Path<i64>) -> Result<impl IntoResponse, StatusCode> {
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (header::CACHE_CONTROL, stores.cache_control),
    ];
    let key = format!("products:{id}");
    if let Some(redis) = &stores.redis
        && let Ok(Some(row)) = redis.get::<Option<String>, _>(&key).await
    {
        return Ok((headers, row));
    }

    let row: String =
        sqlx::query_scalar("/* baseline load */ SELECT row_to_json(p)::text FROM products p WHERE id = $1")
            .bind(id)
            .fetch_optional(&stores.postgres)
            .await
            .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?
            .ok_or(StatusCode::NOT_FOUND)?;
    if let Some(redis) = &stores.redis {
        // A failed SET costs only a later miss.
        let _ = redis.set::<(), _, _>(&key, row.as_str(), Some(stores.ttl.clone()), None, false).await;
    }
    Ok((headers, row))
}
