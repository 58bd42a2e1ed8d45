//! Tokens, and what each user may read and write.

pub mod access;
pub mod claims;
mod providers;
pub mod scopes;
mod tenants;
pub mod writes;
