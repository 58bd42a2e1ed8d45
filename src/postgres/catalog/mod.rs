//! What Postgres says about tables and views, and whether a resource can be served from one.

pub(super) mod facts;
mod indexes;
mod inspect;
mod interests;
mod keyed;
mod listing;
mod lists;
mod outline;
mod owners;
mod partitions;
mod plan;
mod proof;
mod readers;
mod rights;
mod row_security;
mod scan;
mod sources;

use std::sync::Arc;

pub use self::facts::{Column, Index, Relation, RelationKind};
pub use self::indexes::{create_index_sql, has_served_rows};
pub use self::listing::{Listed, Listing};
pub use self::outline::Outline;
pub use self::partitions::Locking;
pub use self::plan::{Fault, Plan, Shape, Tagging};
pub use self::row_security::RowSecurity;
pub use self::scan::Scan;
use super::connection::Pool;

/// Inspects resources, and lists their keys.
pub struct Catalog {
    pub(super) upkeep: Arc<Pool>,
}
