//! What every test is built from. All of it blocks, and panics on the unexpected; concurrency is threads.
//!
//! ```ignore
//! let world = World::with_redis();                  // private servers, with `products` and `users`
//! let levee = world.levee("cache.ttl = '1s'");      // the real binary, ready to serve
//! assert_eq!(levee.get("/products/1").source(), Source::Postgres);
//! assert_eq!(world.loads(), 1);                     // what Postgres itself counted
//! world.sql("UPDATE products SET name = 'new' WHERE id = 1");
//! levee.shows("/products/1", |reply| reply.name() == "new");
//! ```

mod bound;
mod browser;
mod certificates;
mod command;
mod config;
mod events;
mod http;
mod http2;
mod levee;
mod relay;
mod reply;
mod session;
mod shared_tier;
mod site;
#[path = "../../support/mod.rs"]
mod support;
mod wait;
mod world;

pub use self::levee::Levee;
pub use browser::Browser;
pub use certificates::Certificates;
pub use command::{Finished, clean, command, run, tool};
pub use config::{Config, TOKEN};
pub use events::{Event, Events};
pub use http::{Client, Request, SOCKETS, batch};
pub use http2::{Frames, Http2, Http2Reply};
pub use relay::{ALL, FEED, READ, Relay, UPKEEP, WRITE};
pub use reply::{Reply, Source};
pub use session::Session;
pub use shared_tier::{Cluster, Sentinels, await_use_of, entry_bytes, entry_key, key_accesses};
pub use site::Site;
pub use support::{Postgres, Redis};
pub use wait::{PATIENCE, eventually, in_parallel, meanwhile};
pub use world::{World, assert_product};

pub use ::levee::sandbox::Signal;
pub use serde_json::{Value, json};
