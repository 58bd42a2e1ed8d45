//! Starting, reloading, deploying and monitoring.

pub mod deploy;
mod distance;
mod fleet;
mod lifecycle;
mod logging;
mod monitoring;
mod reload;
mod waiting;
