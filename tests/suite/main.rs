//! Black-box tests: the real `levee` binary against real Postgres and Redis, in a folder for each subject.
//!
//! Run them all with `tests/run`, or some with `cargo test --test suite NAME`.

mod harness;

mod client;
mod commands;
mod fairness;
mod freshness;
mod http;
mod operations;
mod pages;
mod policies;
mod postgres;
mod queries;
mod reads;
mod redis;
mod releases;
mod sql;
mod streams;
mod tools;
mod users;
mod writes;
