//! What Redis says of its own settings, and what they put at risk.

use std::sync::LazyLock;

use fred::types::scripts::Script;

use super::{Error, Queue};

// In a script, so that it runs on the node of a cluster that holds the queue.
static SETTINGS: LazyLock<Script> = LazyLock::new(|| {
    Script::from_lua("return redis.call('INFO', 'persistence') .. redis.call('INFO', 'memory')")
});

impl Queue<'_> {
    /// Of the node that holds the queue. Empty where INFO is not allowed.
    pub async fn settings(&self) -> Result<Settings, Error> {
        match self.run(&SETTINGS, vec![self.key("streams")], Vec::new()).await {
            Err(Error::Failed(reason))
                if ["NOPERM", "ACL", "can't run", "nknown"].iter().any(|word| reason.contains(word)) =>
            {
                Ok(Settings(String::new()))
            }
            info => Ok(Settings(info?.into_string().unwrap_or_default())),
        }
    }
}

/// What INFO says of persistence and memory. Unlike CONFIG, hosted services allow it.
pub struct Settings(String);

impl Settings {
    /// Why this Redis would lose queued writes, each with its fix.
    pub fn risks(&self) -> Vec<&'static str> {
        let risks = [
            ("aof_enabled:0", "a restart of Redis would lose the write-behind queue: set appendonly yes"),
            (
                "maxmemory_policy:allkeys",
                "Redis may evict the write-behind queue: change maxmemory-policy from allkeys-* to volatile-lfu",
            ),
        ];
        risks.into_iter().filter(|(sign, _)| self.0.contains(sign)).map(|(_, risk)| risk).collect()
    }

    pub fn never_evicts(&self) -> bool {
        self.0.lines().any(|line| ["maxmemory:0", "maxmemory_policy:noeviction"].contains(&line))
    }
}
