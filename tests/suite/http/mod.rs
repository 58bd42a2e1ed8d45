//! The protocol, the connections, and the proxies in between.

mod base_path;
mod http2;
mod listener;
mod memory;
mod openapi;
mod protocol;
pub mod proxies;
mod rate_limit;
mod refusals;
