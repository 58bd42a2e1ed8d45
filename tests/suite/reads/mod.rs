//! Rows and batches: which tier answers, for tables and keys of every kind.

mod batches;
mod degraded;
mod expiry;
mod floods;
mod keys;
mod partitions;
pub mod schemas;
mod tiers;
mod views;
