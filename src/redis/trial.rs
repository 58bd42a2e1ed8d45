//! Tries each command that Levee needs, as an ACL or a hosted service may deny any of them.

use bytes::Bytes;
use fred::prelude::{ClientLike, KeysInterface, Value};
use fred::types::CustomCommand;

use super::{CONNECTION_TIMEOUT, Error, Redis, slot_of, within};

/// Runs one command on a key, and gives its error or nothing.
const TRY: &str = "local reply = redis.pcall(ARGV[1], KEYS[1], unpack(ARGV, 2)) \
                   return type(reply) == 'table' and reply.err or ''";

/// Each is written without its key. Every gateway looks for queues that an earlier one left, with SMEMBERS.
const CACHE_COMMANDS: &[&str] = &["GET", "MGET", "SET value PX 1000", "SMEMBERS"];
const QUEUE_COMMANDS: &[&str] = &[
    "XADD * field value",
    "XLEN",
    "XRANGE - +",
    "XDEL 1-1",
    "HSET field value",
    "HGET field",
    "HEXISTS field",
    "HDEL field",
    "SADD member",
];

/// What Redis is used for.
#[derive(Clone, Copy)]
pub enum Usage {
    Cache,
    Queue,
}

/// Names the commands that Redis denies, with the fix. It leaves no key behind.
pub async fn denial(redis: &Redis, usage: Usage) -> Result<Option<String>, Error> {
    let (commands, purpose) = match usage {
        Usage::Cache => (CACHE_COMMANDS, "the cache"),
        Usage::Queue => (QUEUE_COMMANDS, "the write-behind queue"),
    };
    let mut denied = Vec::new();
    for command in commands {
        let error = redis.guarded(try_command(redis, command)).await?;
        // A full Redis denies nothing, and takes the command again once it has room.
        if !error.is_empty() && !error.contains("OOM ") {
            denied.extend(command.split(' ').next());
        }
    }
    if denied.is_empty() {
        return Ok(None);
    }
    let denied = denied.join(", ");
    Ok(Some(format!(
        "Redis denies {denied}, which {purpose} needs: allow Levee's user that on the keys levee:*"
    )))
}

async fn try_command(redis: &Redis, command: &str) -> Result<String, fred::error::Error> {
    let key = Bytes::from(format!("levee:{{trial}}:{:x}", fastrand::u64(..)));
    let client = redis.client.with_options(&within(CONNECTION_TIMEOUT.max(redis.timeout)));
    // Sent as EVAL, which may be denied where EVALSHA is not.
    let eval = CustomCommand::new_static("EVAL", slot_of(std::slice::from_ref(&key)), false);
    let head = [TRY.into(), 1.into(), Value::Bytes(key.clone())];
    let arguments: Vec<Value> = head.into_iter().chain(command.split(' ').map(Value::from)).collect();
    let error = client.custom(eval, arguments).await?;
    client.del::<i64, _>(key).await?;
    Ok(error)
}
