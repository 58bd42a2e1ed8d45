//! Which of the media types that Levee offers a request's `Accept` likes best.

use axum::http::HeaderMap;
use axum::http::header::ACCEPT;

use super::request::items;
use crate::http::problem::Problem;

pub const OBJECT_JSON: &str = "application/vnd.pgrst.object+json";
pub const EVENT_STREAM: &str = "text/event-stream";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Media {
    /// JSON, in whichever shape the path has.
    Json,
    Object,
    Array,
    Stream,
}

const OFFERED: [(&str, Media); 8] = [
    ("*/*", Media::Json),
    ("application/json", Media::Json),
    ("application/*", Media::Json),
    (OBJECT_JSON, Media::Object),
    ("application/vnd.pgrst.object", Media::Object),
    ("application/vnd.pgrst.array+json", Media::Array),
    ("application/vnd.pgrst.array", Media::Array),
    (EVENT_STREAM, Media::Stream),
];

/// Of two types with the same weight, the first counts.
pub fn accepted(headers: &HeaderMap) -> Result<Media, Problem> {
    let (mut best, mut best_weight, mut first) = (None, 0.0, None);
    for item in items(headers, ACCEPT) {
        first = first.or(Some(item));
        if let Some((media, weight)) = offered(item).filter(|(_, weight)| *weight > best_weight) {
            (best, best_weight) = (Some(media), weight);
        }
    }
    match (best, first) {
        (Some(media), _) => Ok(media),
        (None, None) => Ok(Media::Json),
        (None, Some(item)) => {
            Err(Problem::bad_header(format!("Accept: {item:.80} is not offered. Accept application/json")))
        }
    }
}

/// The type that an item of `Accept` names, and its weight.
fn offered(item: &str) -> Option<(Media, f32)> {
    let mut parts = item.split(';').map(str::trim);
    let name = parts.next()?;
    let (_, media) = OFFERED.iter().find(|(offered, _)| name.eq_ignore_ascii_case(offered))?;
    let mut weight = 1.0;
    for (name, value) in parts.filter_map(|parameter| parameter.split_once('=')) {
        match name {
            "q" | "Q" => weight = value.parse().unwrap_or(1.0),
            "nulls" => return None,
            _ => {}
        }
    }
    Some((*media, weight))
}
