//! Each client's allowance of requests. A layer takes one for every request, and costly requests take more.

use std::net::Ipv6Addr;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Context;
use axum::http::Request;
use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use metrics::{Counter, counter};
use tower_governor::GovernorError;
use tower_governor::governor::{GovernorConfig, GovernorConfigBuilder};
use tower_governor::key_extractor::KeyExtractor;

use super::problem::Problem;
use crate::admission::Client;
use crate::config;
use crate::telemetry::metrics::RATE_LIMITED;

pub struct RateLimiter {
    pub governor: GovernorConfig<Client, NoOpMiddleware>,
    pub refused: Counter,
    burst: usize,
    /// How long it takes for one request to be allowed again.
    period: Duration,
}

/// The client of the request at hand. Each connection has its own, so nothing needs to travel in
/// the request's extensions.
impl KeyExtractor for Client {
    type Key = Self;

    fn extract<T>(&self, _: &Request<T>) -> Result<Self, GovernorError> {
        Ok(*self)
    }
}

impl RateLimiter {
    pub fn new(limit: &config::RateLimitSection) -> anyhow::Result<Self> {
        let period = (Duration::from_secs(1) / limit.per_second.get()).max(Duration::from_nanos(1));
        let governor = GovernorConfigBuilder::default()
            .period(period)
            .burst_size(limit.burst.get())
            .key_extractor(Client::at(Ipv6Addr::UNSPECIFIED.into()))
            .finish()
            .context("rate_limit is out of range")?;
        Ok(Self { governor, refused: counter!(RATE_LIMITED), burst: limit.burst.get() as usize, period })
    }

    /// Makes a request that the layer has let through count as `requests`. A client that is exempt is `None`.
    pub fn charge(&self, client: Option<Client>, requests: usize) -> Result<(), Problem> {
        let Some(client) = client else { return Ok(()) };
        // The next try has to pass the layer first, so it needs one more.
        self.try_take(client, requests.min(self.burst) - 1).map_err(|wait| self.refuse(wait + self.period))
    }

    /// Takes `requests` from the client's allowance, or none.
    pub fn take(&self, client: Client, requests: usize) -> Result<(), Problem> {
        self.try_take(client, requests.min(self.burst)).map_err(|wait| self.refuse(wait))
    }

    /// The error says how long it will be until the client has that many.
    fn try_take(&self, client: Client, requests: usize) -> Result<(), Duration> {
        let limiter = self.governor.limiter();
        let Some(requests) = NonZeroU32::new(requests as u32) else { return Ok(()) };
        let Ok(Err(until)) = limiter.check_key_n(&client, requests) else { return Ok(()) };
        Err(until.wait_time_from(limiter.clock().now()))
    }

    fn refuse(&self, wait: Duration) -> Problem {
        self.refused.increment(1);
        Problem::rate_limited(wait.as_secs())
    }

    /// Forgets the clients whose allowance is full again.
    pub fn tidy(&self) {
        self.governor.limiter().retain_recent();
        self.governor.limiter().shrink_to_fit();
    }
}
