//! One of the many watches on a stream, from its request to its last event.
//!
//! It gives an event by a set time, however long it takes to start. So no watch is taken for fresh because its
//! stream is alive.

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, stream};
use tokio::time::{Instant, sleep, timeout_at};

use super::admit;
use super::place::StreamPlace;
use super::subscriber::{Event, Subscriber};
use super::wanted::Wanted;
use crate::admission::Client;
use crate::http::api::asked::Asked;
use crate::http::api::call::{KeptCall, ReadCall};
use crate::http::api::posted::PostedArguments;
use crate::http::api::refuse;
use crate::http::api::write::body::invalid;
use crate::http::problem::Problem;
use crate::http::route::{Read, Route};
use crate::http::{Api, ApiState};
use crate::live::Doubt;
use crate::model::ETag;

/// A refusal is for good, so a watch that is over its client's limits first waits this long. The places may be held
/// by the stream that this one replaces, and a page's many new watches may need more than one burst of the rate limit.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// A watch that its client may have.
pub struct Member {
    call: KeptCall,
    read: Read,
    head: Parts,
    known: Option<ETag>,
    client: Option<Client>,
    place: Option<StreamPlace>,
}

type Start = BoxFuture<'static, Result<(Box<Subscriber>, StreamPlace), Problem>>;

enum Stage {
    /// With the moment at which it says that it is stale.
    Starting(Start, Instant),
    /// It has said so.
    Late(Start),
    Started(Box<Subscriber>, StreamPlace),
    Refused,
}

impl Member {
    /// Refuses what a stream of its own would be refused before any load. `headers` are those of the whole stream.
    pub async fn new(
        state: &Arc<ApiState>,
        address: Option<Client>,
        headers: &HeaderMap,
        wanted: Wanted,
    ) -> Result<Self, Problem> {
        let (known, head) = (wanted.known(), wanted.into_head(headers)?);
        let (resource, read) = match Route::parse(&state.registry, &Method::GET, head.uri.path()) {
            Route::Read(resource, read) => (resource, read),
            Route::Unserved(resource @ Some(_), unserved) => {
                return Err(refuse(state, resource, unserved, &head).await);
            }
            _ => return Err(Problem::no_route()),
        };
        let call = ReadCall { state, resource, client: address };
        let client = admit(call, &head).await?;
        if head.extensions.get::<PostedArguments>().is_some() && resource.config.function.is_none() {
            return Err(invalid("only a function, under /rpc/, takes arguments".into()));
        }
        Asked::of(resource, &read, &head)?;
        Ok(Self { call: call.keep(), read, head, known, client, place: None })
    }

    /// Fails if the gateway is full. Where only its client has no place left, it waits for one as it starts.
    pub fn take_place(&mut self, api: &Api) -> Result<(), Problem> {
        match StreamPlace::take(api, self.call.call(), self.client) {
            Ok(place) => self.place = Some(place),
            Err(problem) if problem.status().is_server_error() => return Err(problem),
            Err(_) => {}
        }
        Ok(())
    }

    async fn start(self, api: Arc<Api>) -> Result<(Box<Subscriber>, StreamPlace), Problem> {
        let Self { call, read, head, known, client, place } = self;
        let (call, deadline) = (call.call(), Instant::now() + PATIENCE);
        let place = match place {
            Some(place) => place,
            None => StreamPlace::wait_for(&api, call, client, PATIENCE).await?,
        };
        loop {
            match Subscriber::start(api.clone(), call, read.clone(), head.clone(), known).await {
                Err(problem)
                    if problem.status() == StatusCode::TOO_MANY_REQUESTS && Instant::now() < deadline =>
                {
                    sleep(RETRY_INTERVAL).await;
                }
                started => return Ok((Box::new(started?), place)),
            }
        }
    }
}

/// The events of a `member`, of which the first is `due` by then. It holds `memory` until it has started, and from
/// then on counts its own.
pub fn events(
    api: Arc<Api>,
    member: Result<Member, Problem>,
    due: Instant,
    memory: impl Send + 'static,
) -> impl Stream<Item = Event> {
    let start = async move {
        let _memory = memory;
        member?.start(api).await
    };
    stream::unfold(Stage::Starting(start.boxed(), due), Stage::advance)
}

impl Stage {
    async fn advance(self) -> Option<(Event, Self)> {
        let started = match self {
            Self::Starting(mut start, due) => match timeout_at(due, &mut start).await {
                Ok(started) => started,
                Err(_) => return Some((Event::stale(&Doubt::Loading.into()), Self::Late(start))),
            },
            Self::Late(start) => start.await.map(|(mut subscriber, place)| {
                subscriber.note_stale();
                (subscriber, place)
            }),
            Self::Started(subscriber, place) => Ok((subscriber, place)),
            Self::Refused => return None,
        };
        Some(match started {
            Ok((mut subscriber, place)) => match subscriber.next_event().await {
                refused @ Event::Refused(_) => (refused, Self::Refused),
                event => (event, Self::Started(subscriber, place)),
            },
            Err(problem) => (Event::Refused(problem), Self::Refused),
        })
    }
}
