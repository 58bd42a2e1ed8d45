//! Refuses a demand on a JWT's claims that no token could meet, as it would lock every user out.

use serde_json::Value;

use super::AuthSection;
use super::validate::ConfigFaults;

pub(super) fn check_claims(auth: &AuthSection, faults: &mut ConfigFaults) {
    for (name, text) in
        [("issuer", &auth.issuer), ("audience", &auth.audience), ("subject_claim", &auth.subject_claim)]
    {
        faults.require(
            text.as_ref().is_none_or(|text| !text.is_empty() && text.trim() == text),
            format!("auth.{name} is compared exactly, so it must not be empty, or start or end with a space or line end"),
        );
    }
    for (name, wanted) in &auth.require_claims {
        faults.require(
            names_values(wanted),
            format!(
                "auth.require_claims: no token could meet what {name:?} asks. Give it a text that is not blank, \
                 a number or a boolean, or a list with at least one of these"
            ),
        );
    }
    if let (Some(issuer), Some(wanted)) = (&auth.issuer, auth.require_claims.get("iss")) {
        let choices = wanted.as_array().map_or(std::slice::from_ref(wanted), Vec::as_slice);
        faults.require(
            choices.iter().any(|choice| choice == issuer),
            "auth.require_claims: \"iss\" contradicts the setting `issuer`, which already checks that claim: take it out",
        );
    }
}

/// Whether it and all its parts name some value. A NaN is read as null.
fn names_values(wanted: &Value) -> bool {
    match wanted {
        Value::Null => false,
        Value::Bool(_) | Value::Number(_) => true,
        Value::String(text) => !text.trim().is_empty(),
        Value::Array(choices) => !choices.is_empty() && choices.iter().all(names_values),
        Value::Object(inner) => !inner.is_empty() && inner.values().all(names_values),
    }
}
