//! What Redis says of its own settings, and what they put at risk.

use crate::config;

const NO_LOG: &str = "a restart of Redis would lose the write-behind queue: set appendonly yes. If your provider \
                      keeps the data in another way, set redis.assume_durable = true";
const EVICTS: &str =
    "Redis may evict the write-behind queue: change maxmemory-policy from allkeys-* to volatile-lfu";
const UNKNOWN: &str = "Redis does not say whether it would keep the write-behind queue: allow Levee's user INFO. \
                       Or make sure that it survives a restart and evicts only keys that expire, and set \
                       redis.assume_durable = true";

/// What INFO says of persistence and memory. Unlike CONFIG, most hosted services allow it.
pub struct RedisInfo(pub(super) String);

impl RedisInfo {
    /// Why this Redis might lose queued writes, each with its fix.
    pub fn risks(&self, config: &config::RedisSection) -> Vec<&'static str> {
        let (log, policy) = (self.get("aof_enabled"), self.get("maxmemory_policy"));
        let mut risks = Vec::new();
        if !config.assume_durable {
            match (log, policy) {
                (Some("0"), _) => risks.push(NO_LOG),
                (None, _) | (_, None) => risks.push(UNKNOWN),
                _ => {}
            }
        }
        // No provider makes up for this one, so the user's word does not lift it.
        if policy.is_some_and(|policy| policy.starts_with("allkeys")) {
            risks.push(EVICTS);
        }
        risks
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub fn never_evicts(&self) -> bool {
        self.get("maxmemory") == Some("0") || self.get("maxmemory_policy") == Some("noeviction")
    }
}
