//! Many clients at once, and a tally of what they were told.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Client;
use tokio::time::sleep;

use crate::cli::reach;

/// Both ends of each connection are in this process, and macOS allows it 256 descriptors.
pub const CLIENTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Crowd {
    client: Client,
    url: String,
}

pub struct CrowdReply {
    pub status: u16,
    pub is_stale: bool,
    pub body: String,
    pub origin: &'static str,
}

/// How many replies had each status and origin.
pub struct Tally(BTreeMap<(u16, &'static str), u64>);

impl Crowd {
    pub fn new(address: SocketAddr) -> anyhow::Result<Self> {
        let url = format!("http://{address}");
        Ok(Self { client: reach::client(&url, PATIENCE)?, url })
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<CrowdReply> {
        let reply = self.client.get(format!("{}{path}", self.url)).send().await?;
        let is_stale = reply.headers().contains_key("levee-stale");
        let origin = match reply.headers().get("cache-status").and_then(|value| value.to_str().ok()) {
            _ if is_stale => "marked with Levee-Stale",
            Some(status) if status.ends_with("local") => "from memory",
            Some(status) if status.ends_with("redis") => "from Redis",
            Some(status) if status.ends_with("bloom") => "from the Bloom gate",
            Some(status) if status.ends_with("collapsed") => "from another client's query",
            Some(_) if reply.status() != 503 => "from Postgres",
            _ => "refused",
        };
        Ok(CrowdReply { status: reply.status().as_u16(), is_stale, origin, body: reply.text().await? })
    }

    pub async fn read(&self, resource: &str, ids: impl IntoIterator<Item = u64>) -> anyhow::Result<Tally> {
        self.read_paths(ids.into_iter().map(|id| format!("/{resource}/{id}"))).await
    }

    /// Reads each path, with up to [`CLIENTS`] requests under way.
    pub async fn read_paths(&self, paths: impl IntoIterator<Item = String>) -> anyhow::Result<Tally> {
        let mut replies =
            stream::iter(paths).map(async |path| self.get(&path).await).buffer_unordered(CLIENTS);
        let mut tally = BTreeMap::new();
        while let Some(reply) = replies.try_next().await? {
            *tally.entry((reply.status, reply.origin)).or_default() += 1;
        }
        Ok(Tally(tally))
    }

    /// Reads `path` until its reply is the one `wanted`, and says how long that took.
    pub async fn wait_for(
        &self,
        path: &str,
        wanted: impl Fn(&CrowdReply) -> bool,
    ) -> anyhow::Result<Duration> {
        let started = Instant::now();
        loop {
            let reply = self.get(path).await?;
            if wanted(&reply) {
                return Ok(started.elapsed());
            }
            anyhow::ensure!(started.elapsed() < PATIENCE, "{path} is still answered with {}", reply.body);
            sleep(Duration::from_millis(2)).await;
        }
    }
}

impl CrowdReply {
    pub fn is_from_gate(&self) -> bool {
        self.origin == "from the Bloom gate"
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|((status, origin), count)| {
            writeln!(f, "{} with status {status}, {origin}", plural(*count, "reply", "replies"))
        })
    }
}

pub fn plural(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
