//! The rate limit for each client address, and who the client is behind a proxy.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, Request};
use axum::response::IntoResponse;
use futures_util::future::Either;
use governor::middleware::NoOpMiddleware;
use ipnet::IpNet;
use tower::Service;
use tower_governor::governor::Governor;
use tower_governor::{GovernorError, ResponseFuture};

use crate::admission::Client;
use crate::http::Response;
use crate::http::api::{Call, Reply, count_ids, now};
use crate::http::problem::Problem;
use crate::http::rate::RateLimiter;
use crate::http::route::{Read, Route};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const IDS_PER_REQUEST: usize = 10;

static UNTRUSTED_PROXY_WARNING: Once = Once::new();

pub struct Limit<S> {
    limiter: Arc<RateLimiter>,
    peer: IpAddr,
    governor: Governor<Client, NoOpMiddleware, S, Body>,
    /// Whether the connection's last request was refused. `governor` sets up a clock for each refusal, which
    /// takes a virtual machine as long as several hits. So the refusals that follow its first are made here.
    is_refusing: Arc<AtomicBool>,
}

impl<S> Limit<S> {
    pub fn new(limiter: Arc<RateLimiter>, peer: IpAddr, inner: S) -> Self {
        let is_refusing = Arc::new(AtomicBool::new(false));
        let (refused, has_refused) = (limiter.refused.clone(), is_refusing.clone());
        let governor = Governor::new(inner, &limiter.governor).error_handler(move |error| {
            refused.increment(1);
            has_refused.store(true, Relaxed);
            let wait =
                if let GovernorError::TooManyRequests { wait_time, .. } = error { wait_time } else { 0 };
            Problem::rate_limited(wait).into_response()
        });
        Self { limiter, peer, governor, is_refusing }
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

    fn call(&mut self, mut request: Request<Call<'a>>) -> Self::Future {
        let (config, limiter) = (&request.body().state.config, &self.limiter);
        let trusted = &config.server.trusted_proxies;
        if !UNTRUSTED_PROXY_WARNING.is_completed()
            && !within(trusted, self.peer)
            && request.headers().contains_key(FORWARDED_FOR)
        {
            let advice =
                "ignoring X-Forwarded-For; if this peer is your proxy, add it to server.trusted_proxies";
            UNTRUSTED_PROXY_WARNING.call_once(|| tracing::warn!(peer = %self.peer, "{advice}"));
        }
        let client = client(trusted, self.peer, request.headers());
        if within(&config.rate_limit.exempt, client) {
            return Either::Right(self.governor.inner.call(request));
        }
        let client = Client::at(client);
        let cost = match (&request.body().route, request.uri().query()) {
            (Route::Read(resource, Read::Many), Some(query)) if !resource.config.key.is_empty() => {
                count_ids(query).div_ceil(IDS_PER_REQUEST).max(1)
            }
            _ => 1,
        };
        self.governor.key_extractor = client;
        request.body_mut().client = Some(client);
        // `governor` takes only one at a time, and a batch must pay all of its cost or none.
        if cost > 1 || self.is_refusing.load(Relaxed) {
            if let Err(problem) = limiter.take(client, cost) {
                return Either::Right(now(problem.into_response()));
            }
            self.is_refusing.store(false, Relaxed);
            return Either::Right(self.governor.inner.call(request));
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
