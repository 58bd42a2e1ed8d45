//! Conditional writes, and merge patches.
