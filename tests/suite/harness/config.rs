//! A config that a test changes a line at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

/// The bearer token that may read, write and purge.
pub const TOKEN: &str = "a-token-for-tests-0123456789abcdef";

/// Timeouts and the rate limit are far above their defaults, so that a busy machine trips none by accident.
/// A test that is about one of them sets it. The pool has a size, or a busy machine could pass for a distant Postgres.
const BASE: &str = "
    database.timeout = '20s'
    database.query_pool_size = 6
    feed.max_lag = '5s'
    rate_limit.per_second = 1000000
    rate_limit.burst = 1000000

    [resources.products]
    key = 'id'
    columns = ['id', 'name', 'price', 'stock']
    read = 'public'
    methods = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE']
    writable = ['name', 'price', 'stock']
    counters = ['stock']

    [resources.users]
    key = 'id'
    columns = ['id', 'name', 'email']
    read = 'public'
";

#[derive(Clone)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn new(database_url: &str) -> Self {
        Self::empty().with(BASE).set("database.url", database_url).set("auth.token", TOKEN)
    }

    pub fn empty() -> Self {
        Self(BTreeMap::new())
    }

    /// Adds or replaces settings, given as TOML with one key to a line, under `[headers]` or dotted.
    pub fn with(mut self, toml: &str) -> Self {
        let mut section = String::new();
        for line in toml.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if let Some(header) = line.strip_prefix('[') {
                section = header.replace(']', ".");
            } else {
                let (key, value) =
                    line.split_once('=').unwrap_or_else(|| panic!("not `key = value`: {line}"));
                self.0.insert(format!("{section}{}", key.trim()), value.trim().into());
            }
        }
        self
    }

    /// Sets one string.
    pub fn set(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.0.insert(key.into(), serde_json::Value::from(value.to_string()).to_string());
        self
    }

    /// Removes a key, or a whole section.
    pub fn without(mut self, name: &str) -> Self {
        self.0.retain(|key, _| key != name && !key.starts_with(&format!("{name}.")));
        self
    }

    pub fn max_lag(&self) -> Duration {
        let setting = self.0.get("feed.max_lag").map_or("1s", |value| value.trim_matches(['"', '\'']));
        humantime::parse_duration(setting).unwrap()
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))
    }
}
