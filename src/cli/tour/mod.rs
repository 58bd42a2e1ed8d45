//! `levee demo --tour`: stages the classic cache failures against the demo's real servers.
//!
//! Nothing printed is assumed. What clients saw is tallied from their replies, and the load on
//! Postgres comes from its own `pg_stat_statements`.

mod crowd;
mod scenes;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use tokio::time::sleep;

use self::crowd::{Crowd, plural};
use crate::sandbox::{PrivatePostgres, PrivateRedis};

pub const POSTGRES_SETTINGS: &[(&str, &str)] = &[("shared_preload_libraries", "pg_stat_statements")];

/// Laid over the demo's config.
pub const VARIABLES: &[(&str, &str)] = &[
    // The crowd stands for many clients, but has one address.
    ("LEVEE_RATE_LIMIT__EXEMPT", r#"["0.0.0.0/0", "::/0"]"#),
    ("LEVEE_RESOURCES__USERS__TTL", "2s"),
    // The outages are meant, and their warnings would bury the figures.
    ("LEVEE_LOG__LEVEL", "error"),
];

struct Stage<'a> {
    crowd: Crowd,
    postgres: &'a mut PrivatePostgres,
    redis: Option<&'a mut PrivateRedis>,
    /// Queries and rows that earlier scenes account for.
    counted: (u64, u64),
}

pub async fn run(
    address: SocketAddr,
    postgres: &mut PrivatePostgres,
    redis: Option<&mut PrivateRedis>,
) -> anyhow::Result<()> {
    postgres.psql("CREATE EXTENSION pg_stat_statements")?;
    let mut stage = Stage { crowd: Crowd::new(address)?, postgres, redis, counted: (0, 0) };
    println!("\nSeven ways a cache fails, staged against a real Levee at http://{address}.");
    scenes::penetration(&mut stage).await?;
    scenes::stampede(&mut stage).await?;
    scenes::mass_expiry(&mut stage).await?;
    scenes::sql_update(&mut stage).await?;
    scenes::list_entry(&mut stage).await?;
    scenes::redis_outage(&mut stage).await?;
    scenes::postgres_outage(&mut stage).await?;
    println!("\nThat is all. Run the demo without --tour to try things yourself.");
    Ok(())
}

impl Stage<'_> {
    /// Prints the loads that Postgres ran since it was last asked.
    async fn report_postgres(&mut self) -> anyhow::Result<()> {
        let (queries, rows) = self.new_loads().await?;
        line(
            "Postgres ran",
            format!("{} for {}", plural(queries, "query", "queries"), plural(rows, "row", "rows")),
        );
        Ok(())
    }

    /// Waits for the count to hold still, as refreshes go on after the replies.
    async fn new_loads(&mut self) -> anyhow::Result<(u64, u64)> {
        let before = self.counted;
        for _ in 0..50 {
            sleep(Duration::from_millis(200)).await;
            // Each query also returns one row that names the database's incarnation.
            let counts = self.postgres.psql(
                "SELECT coalesce(sum(calls), 0), coalesce(sum(rows - calls), 0) FROM pg_stat_statements \
                 WHERE query ~ '/[*] levee (load|query) [*]/'",
            )?;
            let (queries, rows) = counts.split_once('|').context("Postgres gave no counts")?;
            let now = (queries.parse()?, rows.parse()?);
            if std::mem::replace(&mut self.counted, now) == now {
                break;
            }
        }
        Ok((self.counted.0.saturating_sub(before.0), self.counted.1.saturating_sub(before.1)))
    }
}

fn heading(title: &str, plot: &str) {
    println!("\n{title}\n  {plot}");
}

/// Prints a label, with the lines of `text` in a column beside it.
fn line(label: &str, text: impl ToString) {
    for (n, text) in text.to_string().lines().enumerate() {
        println!("    {:14}{text}", if n == 0 { label } else { "" });
    }
}
