//! Starting, reloading, deploying and monitoring.

pub mod deploy;
mod lifecycle;
mod logging;
mod monitoring;
mod reload;
