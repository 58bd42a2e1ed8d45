//! One client's watch of one read: which event it gets next, and when it ends.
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

use super::not_live;
use super::permit::Permit;
use crate::admission::Client;
use crate::http::Api;
use crate::http::api::call::ReadCall;
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::live::{Doubt, Value};
use crate::model::ETag;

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
    /// It has given an event. Until then, the value in `told` is only what the client says that it has.
    has_spoken: bool,
    renew_at: Instant,
}

pub enum Event {
    /// With its lines, in the buffer that all subscribers share.
    Value(Bytes),
    /// The value that the client had at the start is confirmed.
    Current,
    Stale(Bytes),
    /// The reader may no longer watch this. No event follows.
    Refused(Problem),
    Shutdown,
}

impl Event {
    /// The empty id makes a client that reconnects ask for the value, even if that has not changed.
    pub fn stale(problem: &Problem) -> Self {
        Self::Stale(format!("event: stale\nid:\ndata: {}\n\n", problem.to_json()).into())
    }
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
            has_spoken: false,
            client: call.client,
            api,
            read,
            head,
            news,
            permit,
        })
    }

    /// Its client has been told meanwhile that the value is stale.
    pub fn note_stale(&mut self) {
        self.told = Told::Stale;
    }

    pub async fn next_event(&mut self) -> Event {
        loop {
            if self.api.is_draining.load(Relaxed) {
                return Event::Shutdown;
            }
            if let Some(denial) = self.permit.as_ref().ok().and_then(Permit::denial) {
                return Event::Refused(denial.into());
            }
            let is_outdated = self.permit.as_mut().is_ok_and(Permit::is_outdated);
            if is_outdated || self.news.has_changed().unwrap_or(false) || Instant::now() >= self.renew_at {
                // The box spares a quiet stream the memory that checking a token takes.
                if let Err(refusal) = Box::pin(self.renew()).await {
                    return Event::Refused(refusal);
                }
                continue;
            }
            let news = self.news_for_client();
            let is_confirmed = !self.has_spoken && matches!(self.told, Told::Value(_));
            if let Some(event) = news.or(is_confirmed.then_some(Event::Current)) {
                self.has_spoken = true;
                return event;
            }
            self.wait().await;
        }
    }

    async fn wait(&mut self) {
        let mut deadline = self.renew_at;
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

    /// Authorises the stream again. It fails if the reader may no longer watch it.
    async fn renew(&mut self) -> Result<(), Problem> {
        self.news.mark_unchanged();
        let state = self.api.state.load_full();
        let resource = state.registry.get(&self.resource).ok_or_else(Problem::no_route)?;
        if !resource.config.is_watchable() {
            return Err(not_live());
        }
        let call = ReadCall { state: &state, resource, client: self.client };
        self.permit = match Permit::new(&self.api.live, call, None, &self.read, &self.head).await {
            Err(problem) if !problem.status().is_server_error() => return Err(problem),
            permit => permit,
        };
        self.renew_at = renewal(&self.permit);
        Ok(())
    }

    fn news_for_client(&mut self) -> Option<Event> {
        let (now, live) = (Instant::now(), &self.api.live);
        let value = match self.permit.as_mut().map(|permit| permit.value(live)) {
            Ok(Ok(value)) => value,
            // Its client holds too much. Without the permit, the value is let go.
            Ok(Err(problem)) => {
                self.permit = Err(problem);
                self.renew_at = renewal(&self.permit);
                return self.news_for_client();
            }
            Err(problem) => {
                let event = Event::stale(problem);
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
                return Some(Event::Value(message.event));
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
        (std::mem::replace(&mut self.told, Told::Stale) != Told::Stale).then(|| Event::stale(&doubt.into()))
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
