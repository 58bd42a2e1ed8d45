//! The shared tier.

mod failover;
mod faults;
mod limits;
mod sharing;
