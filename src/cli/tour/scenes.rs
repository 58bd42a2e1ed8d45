//! The scenes, in order. Later ones rely on what earlier ones left in the cache.

use std::iter::repeat_n;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::crowd::{CLIENTS, CrowdReply};
use super::{Stage, heading, line};

const ABSENT: u64 = 1_000_000;
const POPULAR: u64 = 42;
const CATEGORIES: u64 = 12;
const LIGHTING: u64 = 7;
/// Longer than the users' TTL with its jitter.
const PAST_EXPIRY: Duration = Duration::from_millis(2500);

fn product(id: u64) -> String {
    format!("/products/{id}")
}

fn cheapest_of(category: u64) -> String {
    format!("/products?category=eq.{category}&order=price&limit=20")
}

pub(super) async fn penetration(stage: &mut Stage<'_>) -> Result<()> {
    heading("1. Penetration", "2000 requests ask for 2000 different products that do not exist.");
    // The gate is built in the background, and on a slow machine may not be ready yet.
    stage.crowd.wait_for(&product(ABSENT), CrowdReply::is_from_gate).await?;
    stage.new_loads().await?;
    line("Clients saw", stage.crowd.read("products", ABSENT + 1..=ABSENT + 2000).await?);
    stage.report_postgres().await
}

pub(super) async fn stampede(stage: &mut Stage<'_>) -> Result<()> {
    heading(
        "2. Stampede",
        &format!("{CLIENTS} clients at once send 2000 requests for one uncached product."),
    );
    line("Clients saw", stage.crowd.read("products", repeat_n(POPULAR, 2000)).await?);
    stage.report_postgres().await
}

pub(super) async fn mass_expiry(stage: &mut Stage<'_>) -> Result<()> {
    heading(
        "3. Mass expiry",
        "1000 cached users pass their TTL. Each is read, and refreshed behind its reply.",
    );
    stage.crowd.read("users", 1..=1000).await?;
    sleep(PAST_EXPIRY).await;
    stage.new_loads().await?;
    line("Clients saw", stage.crowd.read("users", 1..=1000).await?);
    stage.report_postgres().await
}

pub(super) async fn sql_update(stage: &mut Stage<'_>) -> Result<()> {
    heading(
        "4. A change behind the cache's back",
        "psql changes the price of a product that is cached for five minutes.",
    );
    let price =
        |body: &str| serde_json::from_str::<serde_json::Value>(body).unwrap_or_default()["price"].to_string();
    let old = price(&stage.crowd.get(&product(POPULAR)).await?.body);
    stage.postgres.psql(&format!("UPDATE products SET price = 1.25 WHERE id = {POPULAR}"))?;
    let delay = stage.crowd.wait_for(&product(POPULAR), |reply| price(&reply.body) == "1.25").await?;
    line("Clients saw", format!("{old} before, and 1.25 from {} ms after psql returned", delay.as_millis()));
    stage.report_postgres().await
}

pub(super) async fn list_entry(stage: &mut Stage<'_>) -> Result<()> {
    heading(
        "5. A row enters a cached list",
        &format!(
            "The cheapest products of {CATEGORIES} categories are cached. psql adds a cheaper one to Lighting."
        ),
    );
    let pages = || (1..=CATEGORIES).map(cheapest_of);
    let first = |body: &str| {
        serde_json::from_str::<serde_json::Value>(body).unwrap_or_default()[0]["name"].to_string()
    };
    for page in pages() {
        stage.crowd.wait_for(&page, |reply| reply.origin == "from memory").await?;
    }
    let old = first(&stage.crowd.get(&cheapest_of(LIGHTING)).await?.body);
    stage.new_loads().await?;
    stage.postgres.psql(&format!(
        "INSERT INTO products (name, price, category) VALUES ('Tea light', 0.49, {LIGHTING})"
    ))?;
    let new = r#""Tea light""#;
    let delay = stage.crowd.wait_for(&cheapest_of(LIGHTING), |reply| first(&reply.body) == new).await?;
    line(
        "Clients saw",
        format!("{old} on top before, and {new} from {} ms after psql returned", delay.as_millis()),
    );
    line("All pages", stage.crowd.read_paths(pages()).await?);
    stage.report_postgres().await
}

pub(super) async fn redis_outage(stage: &mut Stage<'_>) -> Result<()> {
    heading("6. Redis outage", "Redis is killed. Then 500 cached and 500 uncached products are read.");
    stage.crowd.read("products", 1..=500).await?;
    stage.new_loads().await?;
    let Some(redis) = stage.redis.as_mut() else {
        line("Skipped", "Redis is not installed");
        return Ok(());
    };
    redis.kill();
    line("Clients saw", stage.crowd.read("products", 1..=1000).await?);
    redis.start_again()?;
    stage.report_postgres().await
}

pub(super) async fn postgres_outage(stage: &mut Stage<'_>) -> Result<()> {
    heading("7. Postgres outage", "Postgres stops. Then 500 cached and 500 uncached products are read.");
    stage.postgres.stop()?;
    // Until feed.max_lag has passed, replies are still within the promise and need no mark.
    stage.crowd.wait_for(&product(POPULAR), |reply| reply.is_stale).await?;
    line("Clients saw", stage.crowd.read("products", (1..=500).chain(5001..=5500)).await?);

    stage.postgres.start_again()?;
    let delay = stage.crowd.wait_for(&product(5001), |reply| reply.origin == "from memory").await?;
    stage.new_loads().await?;
    println!("  Postgres starts again, and Levee is back {} ms later. The same reads:", delay.as_millis());
    line("Clients saw", stage.crowd.read("products", (1..=500).chain(5001..=5500)).await?);
    stage.report_postgres().await
}
