//! The configuration file: its sections and their defaults.

mod changes;
mod claims;
mod hash;
mod load;
mod policies;
mod resource;
mod secrets;
mod sift;
mod users;
mod validate;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use self::changes::Given;
pub use self::hash::config_hash;
pub use self::load::{ConfigError, ConfigReading};
pub use self::policies::Policies;
pub use self::resource::{
    Access, CachePolicy, Dependency, MemberTable, Method, ResourceConfig, WritePolicy, is_star,
};
pub use self::secrets::Secrets;
pub use self::validate::is_resource_name;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub server: ServerSection,
    pub database: DatabaseSection,
    pub redis: RedisSection,
    pub cache: CacheSection,
    pub feed: FeedSection,
    pub rate_limit: RateLimitSection,
    pub auth: AuthSection,
    pub policies: Policies,
    pub log: LogSection,
    #[serde(rename = "resources")]
    sections: BTreeMap<String, ResourceConfig>,
    /// Sorted by name.
    #[serde(skip)]
    pub resources: Vec<Arc<ResourceConfig>>,
    #[serde(skip)]
    pub given: Given,
    /// A sentence for each setting of the file that a variable overrides. None quotes a value.
    #[serde(skip)]
    pub overrides: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSection {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    /// Empty, or a path with no slash at its end.
    pub base_path: String,
    pub workers: Option<NonZeroUsize>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub http2: bool,
    pub max_connections: usize,
    pub max_streams: usize,
    pub max_streams_per_client: usize,
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    pub buffer_size: ByteSize,
    #[serde(deserialize_with = "load::networks")]
    pub trusted_proxies: Vec<IpNet>,
    pub cors_origins: Vec<String>,
    pub cors_credentials: bool,
    #[serde(with = "humantime_serde")]
    pub drain: Duration,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseSection {
    pub url: SecretString,
    pub replicas: Secrets,
    pub pool_size: usize,
    /// Unless it is given, a distant Postgres gets a multiple of it.
    pub query_pool_size: usize,
    pub write_pool_size: usize,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    pub auto_migrate: bool,
    pub pooler: Pooler,
}

/// Whether a pooler may share Levee's server connections with others between transactions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pooler {
    /// It may, unless Postgres proves that the connection is direct.
    #[default]
    Auto,
    Transaction,
    /// The user vouches that there is no pooler, or that it is in session mode.
    None,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RedisSection {
    pub url: Option<SecretString>,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    pub max_queued_writes: u32,
    /// The user vouches that Redis keeps the write-behind queue, where Redis does not say so itself.
    pub assume_durable: bool,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSection {
    pub local_size: ByteSize,
    #[serde(with = "humantime_serde")]
    ttl: Duration,
    jitter: f64,
    #[serde(with = "humantime_serde")]
    negative_ttl: Duration,
    #[serde(with = "humantime_serde")]
    stale_if_error: Duration,
    max_entry_size: ByteSize,
    bloom: bool,
    redis: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FeedSection {
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    #[serde(with = "humantime_serde")]
    pub max_lag: Duration,
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
    pub max_log_size: ByteSize,
    pub url: Option<SecretString>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimitSection {
    pub per_second: NonZeroU32,
    pub burst: NonZeroU32,
    #[serde(deserialize_with = "load::networks")]
    pub exempt: Vec<IpNet>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuthSection {
    pub token: Secrets,
    pub read_token: Secrets,
    pub jwt_secret: Secrets,
    pub jwks_url: Option<SecretString>,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    pub subject_claim: Option<String>,
    pub require_claims: BTreeMap<String, serde_json::Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSection {
    pub format: LogFormat,
    pub level: LogLevel,
    pub access: bool,
    pub request_ids: bool,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        ConfigReading::of_file(path)?.faultless().map_err(|error| error.in_file(path))
    }

    /// The same for a gateway, which must have something to serve.
    pub fn load_to_serve(path: &Path) -> Result<Self, ConfigError> {
        ConfigReading::to_serve(path)?.faultless().map_err(|error| error.in_file(path))
    }

    pub fn parse(
        text: &str,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, ConfigError> {
        ConfigReading::of_text(text, variables)?.faultless()
    }

    pub fn has_database(&self) -> bool {
        !self.database.url.expose_secret().is_empty()
    }

    pub fn takes_jwts(&self) -> bool {
        !self.auth.jwt_secret.is_empty() || self.auth.jwks_url.is_some()
    }

    pub fn resource(&self, name: &str) -> Option<&Arc<ResourceConfig>> {
        let index = self.resources.binary_search_by(|resource| resource.name.as_str().cmp(name)).ok()?;
        self.resources.get(index)
    }
}

impl DatabaseSection {
    /// How many loads one resource may have out: half the connections, so that a slow table leaves
    /// the others some.
    pub fn loaders(&self) -> usize {
        (self.pool_size / 2).max(1)
    }
}

impl CacheSection {
    fn policy(&self) -> CachePolicy {
        let &Self { ttl, jitter, negative_ttl, stale_if_error, max_entry_size, bloom, redis, .. } = self;
        CachePolicy { ttl, jitter, negative_ttl, stale_if_error, max_entry_size, bloom, redis }
    }
}

impl Default for ServerSection {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            admin_listen: (Ipv4Addr::LOCALHOST, 8081).into(),
            base_path: String::new(),
            workers: None,
            tls_cert: None,
            tls_key: None,
            http2: true,
            max_connections: 16_384,
            max_streams: 12_000,
            max_streams_per_client: 256,
            idle_timeout: Duration::from_secs(620),
            buffer_size: ByteSize::mib(128),
            trusted_proxies: Vec::new(),
            cors_origins: Vec::new(),
            cors_credentials: false,
            drain: Duration::from_secs(10),
        }
    }
}

impl Default for DatabaseSection {
    fn default() -> Self {
        Self {
            url: SecretString::default(),
            replicas: Secrets::default(),
            pool_size: 10,
            query_pool_size: 6,
            write_pool_size: 5,
            timeout: Duration::from_secs(2),
            auto_migrate: true,
            pooler: Pooler::default(),
        }
    }
}

impl Default for RedisSection {
    fn default() -> Self {
        Self {
            url: None,
            timeout: Duration::from_millis(100),
            max_queued_writes: 100_000,
            assume_durable: false,
        }
    }
}

impl Default for CacheSection {
    fn default() -> Self {
        Self {
            local_size: ByteSize::mib(256),
            ttl: Duration::from_mins(5),
            jitter: 0.2,
            negative_ttl: Duration::from_mins(1),
            stale_if_error: Duration::from_hours(1),
            max_entry_size: ByteSize::mib(1),
            bloom: true,
            redis: true,
        }
    }
}

impl FeedSection {
    /// How often the log is pruned, and old receipts are deleted.
    pub fn upkeep_interval(&self) -> Duration {
        (self.retention / 20).clamp(Duration::from_millis(100), Duration::from_secs(30))
    }
}

impl Default for FeedSection {
    fn default() -> Self {
        Self {
            interval: Duration::from_millis(20),
            max_lag: Duration::from_secs(1),
            retention: Duration::from_mins(10),
            max_log_size: ByteSize::gib(1),
            url: None,
        }
    }
}

impl Default for RateLimitSection {
    fn default() -> Self {
        Self {
            per_second: const { NonZeroU32::new(1000).unwrap() },
            burst: const { NonZeroU32::new(2000).unwrap() },
            exempt: Vec::new(),
        }
    }
}
