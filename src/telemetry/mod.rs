//! Logs and metrics.

pub mod hot;
pub mod logs;
pub mod metrics;
pub mod requests;
