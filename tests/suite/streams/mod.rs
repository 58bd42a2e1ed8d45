//! Live streams.

mod access;
pub mod values;
