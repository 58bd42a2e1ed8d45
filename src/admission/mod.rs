//! Decides who gets what is scarce, so that no table and no client can use up what the others need.
//!
//! One type, [`Shares`], shares out each of these. [`Charge`] says whom each kind of work counts against.
//!
//! | what | how many | shared by | kept for |
//! |---|---|---|---|
//! | connections for rows | `database.pool_size` | table | |
//! | connections for queries | `database.query_pool_size` | table and client | memberships and reloads |
//! | loads of streams | two thirds of that | table and client | memberships and reloads |
//! | connections for writes | `database.write_pool_size` | table and user | the service |
//! | writes under way | a fixed number | table and user | the service |
//! | streams | `server.max_streams` | client | |
//! | bytes | `server.buffer_size` | client | writes |
//!
//! Every wait has a limit. A connection counts until its backend has answered or gone.

mod charge;
mod memory;
mod shares;

pub use self::charge::{Charge, Client, TableId};
pub use self::memory::{BUDGET, Share, keeping};
pub use self::shares::{Shares, Ticket};
