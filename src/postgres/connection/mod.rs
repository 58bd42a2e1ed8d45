//! From an address to a session that may be used: finding the server, pooling, and whom to believe.

mod address;
mod endpoint;
mod open;
mod pool;
mod primary;
pub mod purpose;
mod settings;

pub use self::endpoint::Endpoint;
pub use self::pool::{Mode, Pool, Session};
pub use self::primary::{Incarnation, Primary, ServerAnswer, Trust};
pub use self::purpose::Tuning;
pub use self::settings::{DatabaseSettings, FOLLOWED};
