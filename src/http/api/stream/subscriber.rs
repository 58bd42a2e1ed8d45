//! One client's stream: which event it gets next, and when it ends.
//!
//! It is asked for an event only when its connection has room for one. So a slow client gets the
//! latest value then, and none of those in between.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use axum::http::request::Parts;
use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::StreamPlace;
use super::permit::Permit;
use crate::admission::Client;
use crate::http::Api;
use crate::http::api::call::ReadCall;
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::live::{Doubt, Value};
use crate::model::ETag;

const ALIVE: Bytes = Bytes::from_static(b"event: alive\ndata: {}\n\n");
const ALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// A stale stream is authorised again this often, as its tables may have changed their definition.
const STALE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Subscriber {
    api: Arc<Api>,
    resource: String,
    read: Read,
    head: Parts,
    client: Option<Client>,
    /// A reload, or the start of a shutdown.
    news: watch::Receiver<()>,
    /// The error is one that may pass.
    permit: Result<Permit, Problem>,
    told: Told,
    renew_at: Instant,
    alive_at: Instant,
    _place: StreamPlace,
}

/// What the client was last told.
#[derive(PartialEq)]
enum Told {
    Nothing,
    Value(ETag),
    /// It has a value, and the one that it may see in place of that is being loaded until this moment.
    Replacing(ETag, Instant),
    Stale,
}

impl Subscriber {
    /// Waits for the first value, so that a request which can never have one gets its error.
    pub async fn start(
        api: Arc<Api>,
        call: ReadCall<'_>,
        read: Read,
        head: Parts,
        last_event: Option<ETag>,
        place: StreamPlace,
    ) -> Result<Self, Problem> {
        let (arrival, mut news) = (Instant::now(), api.news.subscribe());
        if !Arc::ptr_eq(call.state, &api.state.load()) {
            news.mark_changed();
        }
        let mut permit = match Permit::new(&api.live, call, call.client, &read, &head).await {
            // An `EventSource` gives up for good after any status but 200.
            Err(problem) if !problem.status().is_server_error() => return Err(problem),
            permit => permit,
        };
        if let Ok(permit) = &mut permit
            && let Err(Doubt::Failed(failure)) = permit.await_value(&api.live, arrival.into()).await
            && failure.is_of_request()
        {
            return Err(failure.into());
        }
        Ok(Self {
            resource: call.resource.config.name.clone(),
            told: last_event.map_or(Told::Nothing, Told::Value),
            renew_at: renewal(&permit),
            alive_at: Instant::now() + ALIVE_INTERVAL,
            client: call.client,
            _place: place,
            api,
            read,
            head,
            news,
            permit,
        })
    }

    /// `None` ends the stream. A client that reconnects is then told why.
    pub async fn next_event(&mut self) -> Option<Bytes> {
        loop {
            if self.api.is_draining.load(Relaxed) || self.permit.as_ref().is_ok_and(Permit::is_denied) {
                return None;
            }
            let is_outdated = self.permit.as_mut().is_ok_and(Permit::is_outdated);
            if is_outdated || self.news.has_changed().ok()? || Instant::now() >= self.renew_at {
                // The box spares a quiet stream the memory that checking a token takes.
                Box::pin(self.renew()).await?;
                continue;
            }
            if let Some(event) = self.news_for_client() {
                return Some(event);
            }
            if Instant::now() >= self.alive_at {
                self.alive_at = Instant::now() + ALIVE_INTERVAL;
                return Some(ALIVE);
            }
            self.wait().await;
        }
    }

    async fn wait(&mut self) {
        let mut deadline = self.renew_at.min(self.alive_at);
        if let Told::Replacing(_, until) = self.told {
            deadline = deadline.min(until);
        }
        let changed = async {
            match &mut self.permit {
                Ok(permit) => permit.changed().await,
                Err(_) => std::future::pending().await,
            }
        };
        tokio::select! {
            () = changed => {}
            _ = self.news.changed() => self.news.mark_changed(),
            () = sleep_until(deadline) => {}
        }
    }

    /// Authorises the stream again. `None` if the reader may no longer watch it.
    async fn renew(&mut self) -> Option<()> {
        self.news.mark_unchanged();
        let state = self.api.state.load_full();
        let resource =
            state.registry.get(&self.resource).filter(|resource| resource.config.is_watchable())?;
        let call = ReadCall { state: &state, resource, client: self.client };
        self.permit = Permit::new(&self.api.live, call, None, &self.read, &self.head).await;
        self.renew_at = renewal(&self.permit);
        self.permit.as_ref().err().is_none_or(|problem| problem.status().is_server_error()).then_some(())
    }

    fn news_for_client(&mut self) -> Option<Bytes> {
        let (now, live) = (Instant::now(), &self.api.live);
        let value = match self.permit.as_mut().map(Permit::value) {
            Ok(Ok(value)) => value,
            // Its client holds too much. Without the permit, the value is let go.
            Ok(Err(problem)) => {
                self.permit = Err(problem);
                self.renew_at = renewal(&self.permit);
                return self.news_for_client();
            }
            Err(problem) => {
                let event = stale(problem);
                return (std::mem::replace(&mut self.told, Told::Stale) != Told::Stale).then_some(event);
            }
        };
        let doubt = match (value, &self.told) {
            (Value::Current(message), Told::Value(etag) | Told::Replacing(etag, _))
                if message.etag == *etag =>
            {
                self.told = Told::Value(message.etag);
                return None;
            }
            (Value::Current(message), _) => {
                self.told = Told::Value(message.etag);
                return Some(message.event);
            }
            (Value::Pending, Told::Value(etag)) => {
                self.told = Told::Replacing(*etag, now + live.margin());
                return None;
            }
            (Value::Pending, Told::Replacing(_, until)) if now >= *until => Doubt::Loading,
            (Value::Pending, _) => return None,
            (Value::Doubted(doubt), _) => doubt,
        };
        self.renew_at = self.renew_at.min(now + STALE_INTERVAL);
        (std::mem::replace(&mut self.told, Told::Stale) != Told::Stale).then(|| stale(&doubt.into()))
    }
}

/// When a stream is next authorised: as its token expires, and now and then, as a signing key may be withdrawn.
fn renewal(permit: &Result<Permit, Problem>) -> Instant {
    const INTERVAL: Duration = Duration::from_mins(1);
    let Ok(permit) = permit else { return Instant::now() + STALE_INTERVAL };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let left = permit.expires_at.map_or(INTERVAL, |expiry| Duration::from_secs(expiry).saturating_sub(now));
    Instant::now() + left.min(INTERVAL)
}

/// The empty id makes a client that reconnects ask for the value, even if that has not changed.
fn stale(problem: &Problem) -> Bytes {
    format!("event: stale\nid:\ndata: {}\n\n", problem.to_json()).into()
}
