//! The rate limit for each client address, and who the client is behind a proxy.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::{Arc, Once};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, Request};
use axum::response::IntoResponse;
use futures_util::future::Either;
use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use ipnet::IpNet;
use metrics::{Counter, counter};
use tower::Service;
use tower_governor::governor::{Governor, GovernorConfig, GovernorConfigBuilder};
use tower_governor::key_extractor::KeyExtractor;
use tower_governor::{GovernorError, ResponseFuture};

use crate::config;
use crate::http::Response;
use crate::http::api::{Call, Reply, count_ids, now};
use crate::http::problem::Problem;
use crate::http::route::{Read, Route};
use crate::telemetry::metrics::RATE_LIMITED;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const IDS_PER_REQUEST: usize = 10;

pub struct RateLimiter {
    governor: GovernorConfig<Client, NoOpMiddleware>,
    refused: Counter,
    untrusted_proxy: Once,
}

/// The client of the request at hand. Each connection has its own, so nothing needs to travel in
/// the request.
#[derive(Clone)]
struct Client(IpAddr);

impl KeyExtractor for Client {
    type Key = IpAddr;

    fn extract<T>(&self, _: &Request<T>) -> Result<IpAddr, GovernorError> {
        Ok(self.0)
    }
}

impl RateLimiter {
    pub fn new(limit: &config::RateLimit) -> anyhow::Result<Self> {
        let governor = GovernorConfigBuilder::default()
            .period((Duration::from_secs(1) / limit.per_second.get()).max(Duration::from_nanos(1)))
            .burst_size(limit.burst.get())
            .key_extractor(Client(Ipv6Addr::UNSPECIFIED.into()))
            .finish()
            .context("rate_limit is out of range")?;
        Ok(Self { governor, refused: counter!(RATE_LIMITED), untrusted_proxy: Once::new() })
    }

    /// Forgets the clients whose allowance is full again.
    pub fn tidy(&self) {
        self.governor.limiter().retain_recent();
        self.governor.limiter().shrink_to_fit();
    }
}

pub struct Limit<S> {
    limiter: Arc<RateLimiter>,
    peer: IpAddr,
    governor: Governor<Client, NoOpMiddleware, S, Body>,
}

impl<S> Limit<S> {
    pub fn new(limiter: Arc<RateLimiter>, peer: IpAddr, inner: S) -> Self {
        let refused = limiter.refused.clone();
        let governor = Governor::new(inner, &limiter.governor).error_handler(move |error| {
            refused.increment(1);
            let wait =
                if let GovernorError::TooManyRequests { wait_time, .. } = error { wait_time } else { 0 };
            Problem::rate_limited(wait).into_response()
        });
        Self { limiter, peer, governor }
    }

    /// Takes all but one of a batch's tokens; the governor takes the last. Gives the seconds to wait.
    fn charge_batch(&self, query: &str, burst: NonZeroU32) -> Result<(), u64> {
        let cost = count_ids(query).div_ceil(IDS_PER_REQUEST).min(burst.get() as usize);
        let Some(extra) = NonZeroU32::new(cost.saturating_sub(1) as u32) else { return Ok(()) };
        let limiter = &self.governor.limiter;
        match limiter.check_key_n(&self.governor.key_extractor.0, extra) {
            Ok(Err(until)) => Err(until.wait_time_from(limiter.clock().now()).as_secs()),
            _ => Ok(()),
        }
    }
}

impl<'a, S> Service<Request<Call<'a>>> for Limit<S>
where
    S: Service<Request<Call<'a>>, Response = Response, Error = Infallible, Future = Reply>,
{
    type Response = Response;
    type Error = Infallible;
    type Future = Either<ResponseFuture<Reply, Body>, Reply>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.governor.poll_ready(context)
    }

    fn call(&mut self, request: Request<Call<'a>>) -> Self::Future {
        let (config, limiter) = (&request.body().state.config, &self.limiter);
        let trusted = &config.server.trusted_proxies;
        if !limiter.untrusted_proxy.is_completed()
            && !within(trusted, self.peer)
            && request.headers().contains_key(FORWARDED_FOR)
        {
            let advice =
                "ignoring X-Forwarded-For; if this peer is your proxy, add it to server.trusted_proxies";
            limiter.untrusted_proxy.call_once(|| tracing::warn!(peer = %self.peer, "{advice}"));
        }
        let client = client(trusted, self.peer, request.headers());
        if within(&config.rate_limit.exempt, client) {
            return Either::Right(self.governor.inner.call(request));
        }
        self.governor.key_extractor = Client(match client {
            // One subscriber has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => client,
        });
        if let (Route::Read(_, Read::Batch), Some(query)) = (&request.body().route, request.uri().query())
            && let Err(wait) = self.charge_batch(query, config.rate_limit.burst)
        {
            limiter.refused.increment(1);
            return Either::Right(now(Problem::rate_limited(wait).into_response()));
        }
        Either::Left(self.governor.call(request))
    }
}

fn within(networks: &[IpNet], address: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&address))
}

/// The rightmost address that is not a trusted proxy's. All to its left is the client's own claim.
pub fn client(trusted: &[IpNet], peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    let mut client = peer.to_canonical();
    if within(trusted, client) {
        let values = headers.get_all(FORWARDED_FOR).into_iter().rev();
        for hop in values.flat_map(|value| value.as_bytes().rsplit(|byte| *byte == b',')) {
            let Some(address) = str::from_utf8(hop).ok().and_then(|hop| parse_hop(hop.trim())) else { break };
            client = address.to_canonical();
            if !within(trusted, client) {
                break;
            }
        }
    }
    client
}

fn parse_hop(hop: &str) -> Option<IpAddr> {
    let bare = hop.trim_start_matches('[').trim_end_matches(']').parse().ok();
    bare.or_else(|| Some(hop.parse::<SocketAddr>().ok()?.ip()))
}
