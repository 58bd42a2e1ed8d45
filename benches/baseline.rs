//! The textbook cache-aside server that Levee is measured against: a Redis GET, and on a miss a query and a
//! SET with a TTL. Nothing tells it of a change, so a row stays stale until its TTL runs out.
//!
//! Without `--redis-url` it makes one query per request, and is the origin behind the HTTP caches, which
//! take their TTL from its `Cache-Control`. For them it also has a category page and a product page, each one
//! prepared statement that builds the whole reply. They are at the URLs that Levee has them at.
//!
//! A category page that is asked for with a JWT is read under row security, in a transaction like PostgREST's.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, Query, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header},
    response::IntoResponse,
    routing::get,
    serve::ListenerExt,
};
use clap::Parser;
use fred::prelude::{Builder, Client, ClientLike, Config, Expiration, KeysInterface, ReconnectPolicy};
use jsonwebtoken::{DecodingKey, Validation};
use serde::Deserialize;
use sqlx::{PgPool, postgres::PgPoolOptions};

// Levee's allocator, so that the comparison is between designs.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Serves every column of the table `products` at /products/{id}, and the pages of the benchmarks.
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
    /// The key of users' JWTs.
    #[arg(long, default_value = "")]
    jwt_secret: String,
}

#[derive(Clone)]
struct Stores {
    postgres: PgPool,
    redis: Option<Client>,
    ttl: Expiration,
    cache_control: HeaderValue,
    jwt_secret: Arc<str>,
}

impl Stores {
    fn headers(&self) -> [(HeaderName, HeaderValue); 2] {
        [
            (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (header::CACHE_CONTROL, self.cache_control.clone()),
        ]
    }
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
        jwt_secret: options.jwt_secret.into(),
    };
    let app = Router::new()
        .route("/products", get(category))
        .route("/products/{id}", get(product))
        .with_state(stores);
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

fn found(row: sqlx::Result<Option<String>>) -> Result<String, StatusCode> {
    row.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?.ok_or(StatusCode::NOT_FOUND)
}

#[derive(Deserialize)]
struct Page {
    category_id: String,
    order: String,
    offset: i64,
}

macro_rules! page_by {
    ($order:literal) => {
        concat!(
            "/* baseline query */ SELECT coalesce(array_to_json(array_agg(page)), '[]')::text FROM (
                 SELECT id, name, price, stock FROM products WHERE category_id = $1 ORDER BY ",
            $order,
            ", id LIMIT 20 OFFSET $2) page"
        )
    };
}

async fn category(
    State(stores): State<Stores>,
    Query(page): Query<Page>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, StatusCode> {
    let category = page.category_id.strip_prefix("eq.").and_then(|id| id.parse::<i32>().ok());
    let sql = if page.order == "price.desc" { page_by!("price DESC") } else { page_by!("price") };
    let query = sqlx::query_scalar(sql).bind(category.ok_or(StatusCode::BAD_REQUEST)?).bind(page.offset);
    let Some(authorization) = headers.get(header::AUTHORIZATION) else {
        return Ok((stores.headers(), found(query.fetch_optional(&stores.postgres).await)?));
    };
    let claims = claims(authorization, &stores.jwt_secret).ok_or(StatusCode::UNAUTHORIZED)?;
    let as_user = async {
        let mut transaction =
            stores.postgres.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY").await?;
        sqlx::query(IMPERSONATE).bind(claims).execute(&mut *transaction).await?;
        let page = query.fetch_optional(&mut *transaction).await?;
        transaction.commit().await.map(|()| page)
    };
    Ok((stores.headers(), found(as_user.await)?))
}

const IMPERSONATE: &str =
    "SELECT set_config('search_path', 'public', true), set_config('role', 'person', true),
    set_config('request.jwt.claims', $1, true), set_config('request.method', 'GET', true),
    set_config('request.path', '/products', true), set_config('request.headers', '{}', true),
    set_config('request.cookies', '{}', true)";

fn claims(authorization: &HeaderValue, secret: &str) -> Option<String> {
    let (token, mut rules) = (authorization.to_str().ok()?.strip_prefix("Bearer ")?, Validation::default());
    rules.validate_aud = false;
    let token = jsonwebtoken::decode::<serde_json::Value>(
        token,
        &DecodingKey::from_secret(secret.as_bytes()).ok()?,
        &rules,
    );
    Some(token.ok()?.claims.to_string())
}

const DOCUMENT: &str = "/* baseline query */ SELECT row_to_json(document)::text FROM (
    SELECT id, name, price, stock, description,
           (SELECT row_to_json(b) FROM (SELECT name FROM brands WHERE id = p.brand_id) b) AS brand,
           ARRAY(SELECT r FROM (SELECT id, stars, body FROM reviews WHERE product_id = p.id ORDER BY id) r) AS reviews
    FROM products p WHERE id = $1) document";

/// With any parameters, the product has its brand and its reviews.
async fn product(
    State(stores): State<Stores>,
    Path(id): Path<i64>,
    uri: Uri,
) -> Result<impl IntoResponse, StatusCode> {
    let headers = stores.headers();
    if uri.query().is_some() {
        let document = sqlx::query_scalar(DOCUMENT).bind(id).fetch_optional(&stores.postgres).await;
        return Ok((headers, found(document)?));
    }
    let key = format!("products:{id}");
    if let Some(redis) = &stores.redis
        && let Ok(Some(row)) = redis.get::<Option<String>, _>(&key).await
    {
        return Ok((headers, row));
    }

    let query =
        sqlx::query_scalar("/* baseline load */ SELECT row_to_json(p)::text FROM products p WHERE id = $1");
    let row = found(query.bind(id).fetch_optional(&stores.postgres).await)?;
    if let Some(redis) = &stores.redis {
        // A failed SET costs only a later miss.
        let _ = redis.set::<(), _, _>(&key, row.as_str(), Some(stores.ttl.clone()), None, false).await;
    }
    Ok((headers, row))
}
