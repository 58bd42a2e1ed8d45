//! The two listeners. On the API's, a request goes through these in turn:
//!
//! | module | job |
//! |---|---|
//! | [`transport`] | reads it from the socket |
//! | [`service`], [`route`] | recognise it, once |
//! | [`layers`] | count it, and apply CORS and the rate limit |
//! | [`api`] | answers it, after [`auth`] has said who is asking, and [`access`] what they may do |

mod access;
pub mod admin;
mod api;
mod auth;
pub mod file;
pub mod identity;
mod layers;
mod problem;
mod rate;
mod route;
mod service;
pub mod transport;

pub use self::api::{has_ids, parse_ids};
pub use self::auth::{Auth, Jwts, User};
pub use self::layers::Layers;
pub use self::problem::Problem;
pub use self::service::{Api, ApiState};

type Response = axum::response::Response;
