//! Levee as a guest in a database that has poolers, replicas, backups and outages.

mod addresses;
mod backups;
mod faults;
pub mod host;
pub mod poolers;
mod replicas;
mod replication;
mod switchover;
mod transport;
