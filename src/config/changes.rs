//! Which settings differ between two readings of the configuration.

use std::collections::{BTreeMap, BTreeSet};

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

/// Settings, or whole sections, that a reload cannot change.
const NEED_A_RESTART: &[&str] = &[
    "server.listen",
    "server.admin_listen",
    "server.workers",
    "database",
    "policies.url",
    "redis",
    "feed",
    "cache.local_size",
    "log.format",
    "log.level",
];

/// Each setting that was given, by its dotted name. Any of them may be a secret.
#[derive(Debug, Default)]
pub struct Given(BTreeMap<String, SecretString>);

impl Given {
    pub(super) fn new(sections: &Value) -> Self {
        let mut given = BTreeMap::new();
        for (section, settings) in sections.as_object().into_iter().flatten() {
            for (name, value) in settings.as_object().into_iter().flatten() {
                let mut value = value.clone();
                value.sort_all_objects();
                given.insert(format!("{section}.{name}"), value.to_string().into());
            }
        }
        Self(given)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(ExposeSecret::expose_secret)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Whether any setting of `section` differs from `other`'s.
    pub fn differs_in(&self, other: &Self, section: &str) -> bool {
        self.differences(other).any(|name| is_within(name, section))
    }

    /// The settings that differ from those that the gateway `started` with, and that only a restart applies.
    pub fn awaiting_restart(&self, started: &Self) -> Vec<String> {
        let needs_restart = |name: &&str| NEED_A_RESTART.iter().any(|part| is_within(name, part));
        self.differences(started).filter(needs_restart).map(str::to_owned).collect()
    }

    fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let names: BTreeSet<_> = self.0.keys().chain(other.0.keys()).map(String::as_str).collect();
        names.into_iter().filter(|name| self.get(name) != other.get(name))
    }
}

/// Whether `name` is `part`, or a setting of that section.
fn is_within(name: &str, part: &str) -> bool {
    name == part || name.split('.').next() == Some(part)
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn only_settings_that_a_reload_cannot_apply_await_a_restart() {
        let parse = |text: &str| {
            Config::parse(text, [("DATABASE_URL".into(), "postgres://db".into())]).unwrap().given
        };
        let started = parse("server.drain = '1s'\nfeed.max_lag = '2s'\nauth.token = 'a'");
        let edited = parse("server.drain = '2s'\nserver.workers = 3\nauth.token = ['b', 'a']");
        assert_eq!(edited.awaiting_restart(&started), ["feed.max_lag", "server.workers"]);
        assert!(edited.differs_in(&started, "auth") && !edited.differs_in(&started, "rate_limit"));
    }
}
