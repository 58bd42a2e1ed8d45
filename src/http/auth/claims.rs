//! Finds a claim in a JWT, and says whether the claims let their user in.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// These hold several values in one string, with spaces between. `scp` is Microsoft's name for `scope`.
const SCOPES: [&str; 2] = ["scope", "scp"];
/// Clerk signs tokens for a session whose user still owes a step, such as choosing an organisation, and sets this
/// claim to `pending` in them. Other issuers give the name other meanings, so no other value counts.
const SESSION_STATUS: &str = "sts";

/// The name is tried whole, and then as a path with dots. A step may itself hold dots, as a URL does.
pub fn find<'a>(claims: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let inside = |(dot, _)| find(claims.get(&name[..dot])?.as_object()?, &name[dot + 1..]);
    claims.get(name).or_else(|| name.match_indices('.').find_map(inside))
}

/// Each claim's JSON, as the token has it.
pub type Written = BTreeMap<String, Box<RawValue>>;

/// `token` has been verified.
pub fn written(token: &[u8]) -> Option<Written> {
    let payload = token.split(|byte| *byte == b'.').nth(1)?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

/// The claim that [`find`] gives, as the text of a setting.
pub fn setting(claims: &Written, name: &str) -> Option<String> {
    let inside =
        |(dot, _)| setting(&serde_json::from_str(claims.get(&name[..dot])?.get()).ok()?, &name[dot + 1..]);
    let Some(json) = claims.get(name) else { return name.match_indices('.').find_map(inside) };
    Some(
        serde_json::from_str::<Option<String>>(json.get())
            .map_or(json.get().into(), Option::unwrap_or_default),
    )
}

/// A text or a number, as an `owner` column would spell it.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        number => number.as_number().map(ToString::to_string),
    }
}

/// The claim's one value, or those in its list.
pub fn values(claims: &Map<String, Value>, name: &str) -> Vec<String> {
    match find(claims, name) {
        Some(Value::Array(all)) => all.iter().filter_map(text).collect(),
        // Keycloak gives a user's organisations as an object with a member for each.
        Some(Value::Object(named)) if named.values().all(Value::is_object) => named.keys().cloned().collect(),
        only => only.and_then(text).into_iter().collect(),
    }
}

/// Why the holder of a valid JWT with these claims is not let in, given `auth.require_claims`.
pub fn objection(claims: &Map<String, Value>, required: &BTreeMap<String, Value>) -> Option<String> {
    if !required.contains_key(SESSION_STATUS)
        && claims.get(SESSION_STATUS).is_some_and(|status| status == "pending")
    {
        return Some(
            "the JWT's session is pending, as its claim sts says: finish signing in, and send a new token"
                .into(),
        );
    }
    let unmet = required.iter().filter(|(name, wanted)| !holds(claims, name, wanted));
    let names: Vec<_> = unmet.map(|(name, _)| name.as_str()).collect();
    (!names.is_empty())
        .then(|| format!("the JWT lacks a value that auth.require_claims asks for in: {}", names.join(", ")))
}

fn holds(claims: &Map<String, Value>, name: &str, wanted: &Value) -> bool {
    find(claims, name).is_some_and(|claim| meets(claim, name, wanted))
}

fn meets(claim: &Value, name: &str, wanted: &Value) -> bool {
    match (claim, wanted) {
        (_, Value::Array(choices)) => choices.iter().any(|choice| meets(claim, name, choice)),
        (Value::Array(all), _) => all.iter().any(|one| is_equal(one, wanted)),
        (Value::String(granted), Value::String(wanted)) if SCOPES.contains(&name) => {
            wanted.split_whitespace().all(|scope| granted.split_whitespace().any(|granted| granted == scope))
        }
        // TOML makes nested tables of a dotted name that is not in quotes.
        (Value::Object(inner), Value::Object(wanted)) => {
            wanted.iter().all(|(name, wanted)| holds(inner, name, wanted))
        }
        _ => is_equal(claim, wanted),
    }
}

/// A variable can give a boolean or a number only as text.
fn is_equal(claim: &Value, wanted: &Value) -> bool {
    match (claim, wanted) {
        (Value::Bool(_) | Value::Number(_), Value::String(text)) => {
            text.parse::<Value>().is_ok_and(|spelled| spelled == *claim)
        }
        _ => claim == wanted,
    }
}
