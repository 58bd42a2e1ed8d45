//! Black-box tests: the real `levee` binary against real Postgres and Redis, one module per topic.
//!
//! Run them all with `tests/run`, or some with `cargo test --test suite NAME`.

mod harness;

mod demo;
mod relay;
