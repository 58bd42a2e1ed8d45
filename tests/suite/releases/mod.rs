//! What earlier releases have stored still opens.

mod stored;
pub mod upgrade;
