//! Private Postgres and Redis servers, for `levee demo`. The tests and benchmarks add to them in `tests/support/`.
//!
//! Each is the installed program, run in a temporary folder on a free loopback port. It is stopped and its folder
//! removed on drop, and also if this process is killed. Every call blocks.
//!
//! `SANDBOX_POSTGRES_BIN` (a folder that holds `initdb`) and `SANDBOX_REDIS_SERVER` (a `redis-server` or
//! `valkey-server` program) choose other versions than those found on the machine.

mod daemon;
mod port;
mod postgres;
mod programs;
mod redis;

pub use daemon::{Daemon, Home};
pub use port::Port;
pub use postgres::PrivatePostgres;
pub use programs::{find_program, postgres_program, redis_server};
pub use redis::PrivateRedis;
pub use rustix::process::Signal;
