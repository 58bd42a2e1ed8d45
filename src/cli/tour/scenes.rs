//! The scenes, in order. Later ones rely on what earlier ones left in the cache.

use std::iter::repeat_n;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::crowd::{CLIENTS, Reply};
use super::{Stage, heading, line};

const ABSENT: u64 = 1_000_000;
const POPULAR: u64 = 42;
/// Longer than the users' TTL with its jitter.
const PAST_EXPIRY: Duration = Duration::from_millis(2500);

impl Stage<'_> {
    pub(super) async fn penetration(&mut self) -> Result<()> {
        heading("1. Penetration", "2000 requests ask for 2000 different products that do not exist.");
        // The gate is built in the background, and on a slow machine may not be ready yet.
        self.crowd.wait_for(ABSENT, Reply::is_from_gate).await?;
        self.new_loads().await?;
        line("Clients saw", self.crowd.read("products", ABSENT + 1..=ABSENT + 2000).await?);
        self.report_postgres().await
    }

    pub(super) async fn stampede(&mut self) -> Result<()> {
        heading(
            "2. Stampede",
            &format!("{CLIENTS} clients at once send 2000 requests for one uncached product."),
        );
        line("Clients saw", self.crowd.read("products", repeat_n(POPULAR, 2000)).await?);
        self.report_postgres().await
    }

    pub(super) async fn mass_expiry(&mut self) -> Result<()> {
        heading(
            "3. Mass expiry",
            "1000 cached users pass their TTL. Each is read, and refreshed behind its reply.",
        );
        self.crowd.read("users", 1..=1000).await?;
        sleep(PAST_EXPIRY).await;
        self.new_loads().await?;
        line("Clients saw", self.crowd.read("users", 1..=1000).await?);
        self.report_postgres().await
    }

    pub(super) async fn sql_update(&mut self) -> Result<()> {
        heading(
            "4. A change behind the cache's back",
            "psql changes the price of a product that is cached for five minutes.",
        );
        let price = |body: &str| {
            serde_json::from_str::<serde_json::Value>(body).unwrap_or_default()["price"].to_string()
        };
        let old = price(&self.crowd.get("products", POPULAR).await?.body);
        self.postgres.psql(&format!("UPDATE products SET price = 1.25 WHERE id = {POPULAR}"))?;
        let delay = self.crowd.wait_for(POPULAR, |reply| price(&reply.body) == "1.25").await?;
        line(
            "Clients saw",
            format!("{old} before, and 1.25 from {} ms after psql returned", delay.as_millis()),
        );
        self.report_postgres().await
    }

    pub(super) async fn redis_outage(&mut self) -> Result<()> {
        heading("5. Redis outage", "Redis is killed. Then 500 cached and 500 uncached products are read.");
        self.crowd.read("products", 1..=500).await?;
        self.new_loads().await?;
        let Some(redis) = self.redis.as_mut() else {
            line("Skipped", "Redis is not installed");
            return Ok(());
        };
        redis.kill();
        line("Clients saw", self.crowd.read("products", 1..=1000).await?);
        redis.start_again()?;
        self.report_postgres().await
    }

    pub(super) async fn postgres_outage(&mut self) -> Result<()> {
        heading("6. Postgres outage", "Postgres stops. Then 500 cached and 500 uncached products are read.");
        self.postgres.stop()?;
        // Until feed.max_lag has passed, replies are still within the promise and need no mark.
        self.crowd.wait_for(POPULAR, |reply| reply.is_stale).await?;
        line("Clients saw", self.crowd.read("products", (1..=500).chain(5001..=5500)).await?);

        self.postgres.start_again()?;
        let delay = self.crowd.wait_for(5001, |reply| reply.origin == "from memory").await?;
        self.new_loads().await?;
        println!(
            "  Postgres starts again, and Levee is back {} ms later. The same reads:",
            delay.as_millis()
        );
        line("Clients saw", self.crowd.read("products", (1..=500).chain(5001..=5500)).await?);
        self.report_postgres().await
    }
}
