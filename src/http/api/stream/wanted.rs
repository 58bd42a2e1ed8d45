//! The body of `POST /_live`, and the read that each of its watches stands for.

use axum::http::header::ACCEPT;
use axum::http::request::Parts;
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, HeaderValue, Request};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::http::api::posted::PostedArguments;
use crate::http::api::request::ACCEPT_PROFILE;
use crate::http::api::write::body::invalid;
use crate::http::problem::Problem;
use crate::limits::{MOST_ARGUMENT_BYTES, MOST_HEAD_BYTES, MOST_WATCHES};
use crate::model::ETag;
use crate::postgres::Values;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a path")]
pub struct Wanted {
    path: String,
    id: Option<String>,
    accept: Option<String>,
    profile: Option<String>,
    arguments: Option<Values>,
}

impl Wanted {
    pub fn all_in(mut body: Values) -> Result<Vec<Self>, Problem> {
        let watches = body.remove("watches");
        if let Some(name) = body.keys().next() {
            return Err(invalid(format!("the body takes only the member watches, and not {name:.40}")));
        }
        let watches: Vec<&RawValue> =
            watches.as_ref().and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default();
        if watches.is_empty() {
            return Err(invalid(
                r#"name at least one watch, as {"watches": [{"path": "/products/42"}]}"#.into(),
            ));
        }
        if watches.len() > MOST_WATCHES {
            let detail = format!("a stream holds at most {MOST_WATCHES} watches");
            return Err(Problem::bad_request("too_many_watches", detail));
        }
        let parse = |(number, json): (usize, &RawValue)| {
            serde_json::from_str(json.get())
                .map_err(|error| invalid(format!("watch {number}: {:.200}", error.to_string())))
        };
        watches.into_iter().enumerate().map(parse).collect()
    }

    /// The value that the client has. An id that is none of Levee's names no value.
    pub fn known(&self) -> Option<ETag> {
        ETag::parse(self.id.as_deref()?)
    }

    /// The head of an ordinary read of the same, within the same limits. `headers` are those of the whole stream.
    pub fn into_head(self, headers: &HeaderMap) -> Result<Parts, Problem> {
        let Self { path, accept, profile, arguments, .. } = self;
        let named = [(ACCEPT, accept), (ACCEPT_PROFILE, profile)];
        let header_bytes: usize = named.iter().flat_map(|(_, value)| value).map(String::len).sum();
        if path.len() + header_bytes > MOST_HEAD_BYTES {
            return Err(invalid(format!("a watch's path holds at most {} KiB", MOST_HEAD_BYTES >> 10)));
        }
        let (mut head, ()) = Request::new(()).into_parts();
        let target =
            PathAndQuery::try_from(&path).ok().filter(|_| path.starts_with('/') && !path.contains('#'));
        head.uri = target
            .ok_or_else(|| invalid("a watch's path starts with /, and is percent-encoded".into()))?
            .into();
        head.headers = headers.clone();
        for (name, value) in named {
            let Some(value) = value else { continue };
            let value = HeaderValue::try_from(value)
                .map_err(|_| Problem::bad_header(format!("{name} holds a control character")))?;
            head.headers.insert(name, value);
        }
        if let Some(arguments) = arguments {
            let json = serde_json::to_string(&arguments).map_err(|error| invalid(error.to_string()))?;
            if json.len() > MOST_ARGUMENT_BYTES {
                return Err(invalid(format!(
                    "a watch's arguments hold at most {} KiB",
                    MOST_ARGUMENT_BYTES >> 10
                )));
            }
            head.extensions.insert(PostedArguments(json.into()));
        }
        Ok(head)
    }
}
