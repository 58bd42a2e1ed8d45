//! Live streams.

mod access;
pub mod many;
pub mod values;
