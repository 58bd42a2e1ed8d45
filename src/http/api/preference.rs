//! Reads `Prefer` as PostgREST does. Reads and writes each decide which preferences they must refuse.

use axum::http::{HeaderMap, HeaderName};

use super::request::items;
use crate::http::problem::Problem;

const PREFER: HeaderName = HeaderName::from_static("prefer");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Preference<'a> {
    ExactCount,
    OtherCount(&'a str),
    Timezone(&'a str),
    Rollback,
    ReturnRow,
    ReturnNothing,
    /// What a new row does about one that has its key.
    Resolution(&'a str),
    AffectNoRow,
    /// An unknown preference is an error.
    Strict,
    /// It asks for what Levee does anyway.
    Usual,
    Unknown(&'a str),
}

/// It refuses an unknown preference if the client has asked for that.
pub fn preferences(headers: &HeaderMap) -> Result<Vec<Preference<'_>>, Problem> {
    let all: Vec<_> = items(headers, PREFER).map(parse).collect();
    match all.iter().find(|preference| matches!(preference, Preference::Unknown(_))) {
        Some(Preference::Unknown(item)) if all.contains(&Preference::Strict) => Err(Problem::bad_header(
            format!("Prefer: {item:.60} is not offered, and handling=strict forbids ignoring it"),
        )),
        _ => Ok(all),
    }
}

fn parse(item: &str) -> Preference<'_> {
    let without_parameters = item.split(';').next().unwrap_or_default();
    let (name, value) = without_parameters.split_once('=').unwrap_or_default();
    let value = value.trim().trim_matches('"');
    match (&*name.trim().to_ascii_lowercase(), &*value.to_ascii_lowercase()) {
        ("count", "exact") => Preference::ExactCount,
        ("count", _) => Preference::OtherCount(value),
        ("timezone", _) => Preference::Timezone(value),
        ("tx", "rollback") => Preference::Rollback,
        ("return", "representation") => Preference::ReturnRow,
        ("return", "minimal" | "headers-only") => Preference::ReturnNothing,
        ("resolution", "merge-duplicates" | "ignore-duplicates") => Preference::Resolution(value),
        ("max-affected", most) => match most.parse::<u64>() {
            Ok(0) => Preference::AffectNoRow,
            Ok(_) => Preference::Usual,
            Err(_) => Preference::Unknown(item),
        },
        ("handling", "strict") => Preference::Strict,
        ("handling", "lenient") | ("tx", "commit") | ("missing", "default" | "null") => Preference::Usual,
        _ => Preference::Unknown(item),
    }
}
