//! The body of a write or a call: a JSON object of bounded size and depth.
//!
//! Values stay as the client's text until Postgres reads them, so no number is rounded on the way.

use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::SizeHint;

use crate::admission::{BUDGET, Share};
use crate::http::problem::Problem;
use crate::limits::{DEEPEST_JSON, MOST_BODY_BYTES};
use crate::postgres::{Members, Refusal, Values};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A body exists as it arrived, in one piece, as values, and as what is sent to Postgres or Redis.
pub const COPIES: usize = 4;
const MEMORY_WAIT: Duration = Duration::from_secs(5);

const MERGE_PATCH: &str = "application/merge-patch+json";

/// Waits for the memory that a body and its copies will take, before any of it is read.
pub async fn reserve(length: SizeHint) -> Result<Share, Problem> {
    BUDGET.reserve(memory_for(length)?, MEMORY_WAIT).await.ok_or_else(Problem::out_of_memory)
}

pub fn memory_for(length: SizeHint) -> Result<usize, Problem> {
    let length = length.exact().unwrap_or(MOST_BODY_BYTES as u64);
    if length > MOST_BODY_BYTES as u64 {
        Err(too_large(MOST_BODY_BYTES))
    } else {
        Ok(COPIES * length as usize)
    }
}

fn too_large(most: usize) -> Problem {
    let size = if most >= 1 << 20 { format!("{} MiB", most >> 20) } else { format!("{} KiB", most >> 10) };
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", format!("a body holds at most {size}"))
}

/// `None` if the body is empty. It may have `most` bytes.
pub async fn object(headers: &HeaderMap, body: Body, most: usize) -> Result<Option<Values>, Problem> {
    let bytes = match tokio::time::timeout(TIMEOUT, read(body, most)).await {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large(most)),
        _ => return Err(invalid("the body did not arrive whole within 10 seconds".into())),
    };
    if bytes.is_empty() {
        return Ok(None);
    }
    if !["application/json", MERGE_PATCH].contains(&media_type(headers).as_str()) {
        let detail = "send JSON, with `Content-Type: application/json`";
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", detail));
    }
    parse(&bytes).map(Some)
}

/// Each frame is copied as it comes. One that was kept would keep its whole read buffer alive.
async fn read(body: Body, most: usize) -> Result<Vec<u8>, BoxError> {
    let (mut body, mut bytes) = (Limited::new(body, most), Vec::new());
    while let Some(frame) = body.frame().await {
        if let Some(data) = frame?.data_ref() {
            bytes.extend_from_slice(data);
        }
    }
    Ok(bytes)
}

pub fn is_merge_patch(headers: &HeaderMap) -> bool {
    media_type(headers) == MERGE_PATCH
}

fn media_type(headers: &HeaderMap) -> String {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn invalid(detail: String) -> Problem {
    Problem::bad_request("invalid_body", detail)
}

fn parse(bytes: &[u8]) -> Result<Values, Problem> {
    let text = str::from_utf8(bytes).map_err(|_| invalid("the body is not UTF-8".into()))?;
    if depth(bytes) > DEEPEST_JSON {
        return Err(invalid(format!("the body is nested more than {DEEPEST_JSON} deep")));
    }
    let text = text.trim_start_matches('\u{feff}');
    let members: Members = serde_json::from_str(text).map_err(|error| match error.is_data() {
        true => invalid("the body must be a JSON object".into()),
        false => invalid(format!("the body is not valid JSON: {error}")),
    })?;
    let members = members
        .by_name()
        .map_err(|flaw| Problem::refusal(Refusal::InvalidValue, format!("the body {flaw}")))?;
    Ok(members.into_iter().map(|(name, value)| (name, value.to_owned())).collect())
}

/// serde_json does not limit the depth of what it keeps as raw text.
fn depth(json: &[u8]) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0_usize, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_counts_brackets_outside_strings_only() {
        let nested =
            |depth: usize| format!(r#"{{"a\"[[":{}"]]\\"{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert!(parse(nested(DEEPEST_JSON).as_bytes()).is_ok());
        assert!(parse(nested(DEEPEST_JSON + 1).as_bytes()).is_err());
    }
}
