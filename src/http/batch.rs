//! `GET /products?ids=3,1,9`: several rows through the same loader, rule and authorisation as one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, ETAG};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::problem::Problem;
use super::reply::{Provenance, Sight, response};
use super::request::{parse_id, status_for};
use super::{App, Response};
use crate::cache::{Failure, Outcome};
use crate::etag::ETag;
use crate::key::{Key, KeyKind};
use crate::resource::{Consistency, Resource};

pub const MOST_IDS: usize = 250;

/// A larger reply is sent from its entries, without a copy.
const COPY_UP_TO: usize = 128 << 10;
pub const REPLY_BUDGET: usize = 32 << 20;

/// The last byte of a streamed reply, whose budget is returned once that is sent.
struct Closer {
    _budget: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Closer {
    fn as_ref(&self) -> &[u8] {
        b"]"
    }
}

fn lists(query: &str) -> impl Iterator<Item = &str> {
    query.split('&').filter_map(|pair| pair.strip_prefix("ids="))
}

/// For the rate limit, which does not know the key's type: a comma inside a text key counts too.
pub fn count_ids(query: &str) -> usize {
    let is_comma = |escape: &&str| escape.starts_with("2C") || escape.starts_with("2c");
    lists(query).map(|list| list.split(',').count() + list.split('%').skip(1).filter(is_comma).count()).sum()
}

pub fn parse(kind: KeyKind, query: &str) -> Result<Vec<Key>, Problem> {
    let mut keys = Vec::new();
    for list in lists(query) {
        // Clients' URL libraries escape the commas, which is ambiguous only where a key may hold one.
        let list = match kind {
            KeyKind::Text => list.replace('+', " "),
            _ => list.replace("%2C", ",").replace("%2c", ","),
        };
        for id in list.split(',') {
            if keys.len() == MOST_IDS {
                return Err(Problem::bad_request(
                    "too_many_ids",
                    format!("a batch holds at most {MOST_IDS} ids"),
                ));
            }
            keys.push(parse_id(kind, id)?);
        }
    }
    match keys.is_empty() {
        true => Err(Problem::bad_request(
            "ids_required",
            "name the rows, as ?ids=1,2,3: lists and filters are not offered",
        )),
        false => Ok(keys),
    }
}

pub async fn read(
    app: Arc<App>,
    resource: Arc<Resource>,
    keys: Vec<Key>,
    consistency: Consistency,
    arrival: Instant,
    headers: HeaderMap,
) -> Response {
    let reply = async {
        let viewer = app.auth.viewer(&resource, &headers).await?;
        let outcomes = app.cache.read(&resource, &keys, consistency, arrival).await;
        let worst = outcomes.iter().max_by_key(|outcome| outcome.source()).unwrap_or(&Outcome::Bloom);
        let provenance = Provenance::of(worst).hidden_from(&viewer);
        let sights = outcomes
            .into_iter()
            .map(|outcome| Sight::of(&app, &resource, outcome, &viewer))
            .collect::<Result<Vec<_>, _>>()?;
        let budget = reserve(&app, &resource, &sights).await?;
        Ok::<_, Problem>(respond(&app, &resource, sights, budget, provenance, headers))
    };
    reply.await.into_response()
}

/// A large reply keeps its rows in memory for as long as its client takes, even if the cache drops
/// them, so it needs a share of [`REPLY_BUDGET`]. Oversize rows have had theirs from the loader.
async fn reserve(
    app: &App,
    resource: &Resource,
    sights: &[Sight],
) -> Result<Option<OwnedSemaphorePermit>, Failure> {
    let sizes = sights.iter().map(|sight| if let Sight::Row(entry) = sight { entry.size() } else { 0 });
    let bytes: usize = sizes.filter(|size| resource.cache.fits(*size)).sum();
    if bytes <= COPY_UP_TO {
        return Ok(None);
    }
    let share = app.reply_budget.clone().acquire_many_owned(bytes.min(REPLY_BUDGET) as u32);
    let share = tokio::time::timeout(app.stores.config.database.timeout / 4, share).await;
    share.map(Result::ok).map_err(|_| Failure::Overloaded)
}

fn respond(
    app: &App,
    resource: &Resource,
    sights: Vec<Sight>,
    budget: Option<OwnedSemaphorePermit>,
    provenance: Provenance,
    request: HeaderMap,
) -> Response {
    let fallback = &app.styles[resource.index].fallback;
    let items: Vec<&[u8]> = sights
        .iter()
        .map(|sight| match sight {
            Sight::Row(entry) => entry.body().unwrap_or_default(),
            Sight::NoRow => b"null",
            Sight::Fallback => fallback,
        })
        .collect();
    // A hash of the items' tags depends on the body alone too, and spares hashing all of it.
    let tags = sights.iter().zip(&items).map(|(sight, item)| match sight {
        Sight::Row(entry) => entry.etag,
        _ => ETag::of(item),
    });
    let etag = ETag::of_all(tags);
    let status = status_for(etag, &request);
    let mut headers = provenance.reply(app, resource, status, request);
    headers.extend(HeaderValue::from_bytes(&etag.quoted()).map(|etag| (ETAG, etag)));

    let size = items.iter().map(|item| item.len() + 1).sum::<usize>() + 1;
    let opener = |place: usize| if place == 0 { b"[" } else { b"," };
    let body = if status == StatusCode::NOT_MODIFIED {
        Body::empty()
    } else if size <= COPY_UP_TO {
        let mut body = Vec::with_capacity(size);
        for (place, item) in items.iter().enumerate() {
            body.extend_from_slice(opener(place));
            body.extend_from_slice(item);
        }
        body.push(b']');
        Body::from(body)
    } else {
        let parts = sights.iter().zip(&items).enumerate().flat_map(|(place, (sight, item))| {
            let item = if let Sight::Row(entry) = sight {
                entry.clone().into_bytes()
            } else {
                Bytes::copy_from_slice(item)
            };
            [Bytes::from_static(opener(place)), item]
        });
        let parts = parts.chain([Bytes::from_owner(Closer { _budget: budget })]).map(Ok::<_, Infallible>);
        headers.insert(CONTENT_LENGTH, size.into());
        Body::from_stream(futures_util::stream::iter(parts.collect::<Vec<_>>()))
    };
    response(status, headers, body)
}
