//! `POST /_live`: many watches on one stream.
//!
//! The watches that have an event take turns, and the others are not looked at. So a busy or a slow one delays no
//! other, and an event costs the same however many there are. `alive` is sent only when no watch has an event, so it
//! tells a client that all which it was last told still holds.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use axum::body::{Body, HttpBody};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use futures_util::stream::{BoxStream, SelectAll};
use futures_util::{StreamExt, stream};
use tokio::task::unconstrained;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::kept::kept_headers;
use super::member::{self, Member};
use super::subscriber::Event;
use super::wanted::Wanted;
use super::{ALIVE, respond};
use crate::admission::{BUDGET, Client};
use crate::http::api::request::asks_for_strict;
use crate::http::api::write::body;
use crate::http::auth::{Principal, bearer};
use crate::http::problem::Problem;
use crate::http::{Api, ApiState, Response};
use crate::limits::MOST_BODY_BYTES;

const ALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// Each watch gives an event by then, which is before the first `alive`.
const FIRST_EVENT_WAIT: Duration = Duration::from_millis(900);
/// While an `alive` is held back, it is considered again this often.
const HELD_INTERVAL: Duration = Duration::from_millis(50);
/// An event of up to this many bytes is copied behind its first line, which is cheaper than a second write.
const MOST_COPIED_BYTES: usize = 2048;

const CURRENT: Bytes = Bytes::from_static(b"event: current\ndata: {}\n\n");

struct Many {
    api: Arc<Api>,
    headers: HeaderMap,
    /// Each event comes with the number of its watch.
    watches: SelectAll<BoxStream<'static, (usize, Event)>>,
    /// For each watch, whether its client may take its value for fresh.
    is_trusted: Vec<bool>,
    alive: Pin<Box<Sleep>>,
    /// It completes as the token expires.
    expiry: Pin<Box<Sleep>>,
}

pub async fn open(
    api: Arc<Api>,
    state: Arc<ApiState>,
    client: Option<Client>,
    head: Parts,
    body: Body,
) -> Result<Response, Problem> {
    let headers = kept_headers(Some(&state.config.policies), &head.headers);
    let expiry = Box::pin(sleep(time_left_to_token(&state, &headers).await?));
    if asks_for_strict(&head.headers) {
        return Err(Problem::bad_header(
            "Levee-Consistency: a stream is never strict, so leave the header out",
        ));
    }
    // Anyone may send this, so it takes only memory that nothing else needs.
    let bytes = body::memory_for(body.size_hint())?;
    let memory = Arc::new((
        BUDGET.watch_for(client, bytes).ok_or_else(Problem::client_out_of_memory)?,
        BUDGET.spare(bytes).ok_or_else(Problem::out_of_memory)?,
    ));
    let wanted =
        Wanted::all_in(body::object(&head.headers, body, MOST_BODY_BYTES).await?.unwrap_or_default())?;
    state.layers.limiter.charge(client, wanted.len())?;

    let (mut watches, opened) = (SelectAll::new(), Instant::now());
    for (number, wanted) in wanted.into_iter().enumerate() {
        let mut member = Member::new(&state, client, &headers, wanted).await;
        if let Ok(member) = &mut member {
            member.take_place(&api)?;
        }
        let events = member::events(api.clone(), member, opened + FIRST_EVENT_WAIT, memory.clone());
        watches.push(events.map(move |event| (number, event)).boxed());
    }
    let (is_trusted, alive) = (vec![true; watches.len()], Box::pin(sleep_until(opened + ALIVE_INTERVAL)));
    let many = Many { api, headers, watches, is_trusted, alive, expiry };
    let events = stream::unfold(many, async |mut many| Some((many.next_event().await?, many)));
    Ok(respond(events.flat_map(|(first, rest)| stream::iter([first].into_iter().chain(rest)))))
}

/// A token need not be sent, but one that is sent must be valid.
async fn time_left_to_token(state: &ApiState, headers: &HeaderMap) -> Result<Duration, Problem> {
    let anonymous_keys = &state.config.policies.anonymous_keys;
    if bearer(headers).is_ok_and(|token| anonymous_keys.iter().any(|key| key.as_bytes() == token)) {
        return Ok(Duration::MAX);
    }
    let Some(Principal::User(user)) = state.auth.identify_if_any(headers).await? else {
        return Ok(Duration::MAX);
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Ok(Duration::from_secs(user.expires_at).saturating_sub(now))
}

impl Many {
    /// It comes in one part or two. `None` ends the stream.
    async fn next_event(&mut self) -> Option<(Bytes, Option<Bytes>)> {
        while !self.api.is_draining.load(Relaxed) {
            tokio::select! {
                biased;
                () = &mut self.expiry => break,
                // Once the task had used up its turn, tokio would make a watch that has an event look like one without.
                next = unconstrained(self.watches.next()) => {
                    let (number, event) = next?;
                    return Some(numbered(number, self.lines_of(number, event).await?));
                }
                () = &mut self.alive => {
                    // After a pause of the whole process, this timer may run before the watchers have said `stale`.
                    let is_held = !self.api.live.sees_changes() && self.is_trusted.contains(&true);
                    let pause = if is_held { HELD_INTERVAL } else { ALIVE_INTERVAL };
                    self.alive.as_mut().reset(Instant::now() + pause);
                    if !is_held {
                        return Some((ALIVE, None));
                    }
                }
            }
        }
        None
    }

    /// `None` if the event ends the whole stream.
    async fn lines_of(&mut self, number: usize, event: Event) -> Option<Bytes> {
        *self.is_trusted.get_mut(number)? = matches!(event, Event::Value(_) | Event::Current);
        match event {
            Event::Value(lines) | Event::Stale(lines) => Some(lines),
            Event::Current => Some(CURRENT),
            // A refusal is for good, and with another token or another gateway this watch could go on.
            Event::Refused(problem) if problem.status().is_server_error() => None,
            Event::Refused(problem) => {
                if problem.status() == StatusCode::UNAUTHORIZED {
                    Box::pin(time_left_to_token(&self.api.state.load_full(), &self.headers)).await.ok()?;
                }
                Some(format!("event: refused\ndata: {}\n\n", problem.to_json()).into())
            }
            Event::Shutdown => None,
        }
    }
}

fn numbered(number: usize, lines: Bytes) -> (Bytes, Option<Bytes>) {
    let first = format!("watch: {number}\n");
    if lines.len() <= MOST_COPIED_BYTES {
        ([first.as_bytes(), &lines].concat().into(), None)
    } else {
        (first.into(), Some(lines))
    }
}
