//! How a resource is known inside the process.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Names one resource with one set of settings. A reload keeps the id of a resource that it leaves
/// unchanged, and gives a changed one a new id, under which nothing has been cached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceId(u32);

impl ResourceId {
    /// For settings that are only compared.
    pub const NONE: Self = Self(u32::MAX);

    pub fn number(self) -> u32 {
        self.0
    }
}

impl Default for ResourceId {
    /// One that no resource has had.
    fn default() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}
