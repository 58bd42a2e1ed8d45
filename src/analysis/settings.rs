//! What SQL reads of the settings that a request gives Postgres, such as the claims of its JWT.

use serde_json::Value;

/// A setting, or the member at `path` of the JSON that it holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SettingRead {
    pub name: String,
    pub path: Vec<String>,
}

/// Each is a name and a value. One that is not there is empty or NULL.
pub type Settings = [(String, String)];

impl SettingRead {
    /// The text that it has in `settings`, unless that is NULL. `None` where Postgres may print it otherwise.
    pub(super) fn value(&self, settings: &Settings) -> Option<Option<String>> {
        let text = settings.iter().find(|(name, _)| *name == self.name).map_or("", |(_, text)| text);
        if self.path.is_empty() {
            return Some(Some(text.into()));
        }
        if text.is_empty() {
            return Some(None);
        }
        let whole: Value = serde_json::from_str(text).ok()?;
        match self.path.iter().try_fold(&whole, |value, name| value.get(name)) {
            None | Some(Value::Null) => Some(None),
            Some(Value::String(text)) => Some(Some(text.clone())),
            Some(Value::Bool(truth)) => Some(Some(truth.to_string())),
            Some(other) => other.as_i64().map(|number| Some(number.to_string())),
        }
    }
}

impl std::fmt::Display for SettingRead {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.name.as_str(), self.path.join(".")) {
            (name, path) if path.is_empty() => write!(f, "the setting {name}"),
            ("request.jwt.claims", path) => write!(f, "the claim {path}"),
            ("request.headers", path) => write!(f, "the header {path}"),
            (name, path) => write!(f, "{path} in the setting {name}"),
        }
    }
}
