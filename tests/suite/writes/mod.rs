//! Direct writes, queued writes and counters.

pub mod behind;
mod counters;
mod direct;
mod fairness;
pub mod groups;
mod preconditions;
mod queue_recovery;
mod receipts;
mod round_trip;
mod runs;
pub mod triggers;
mod values;
