//! The harness itself.

mod relay;
mod servers;
