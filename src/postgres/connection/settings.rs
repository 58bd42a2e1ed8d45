//! The settings of the database that replies depend on, and that its operator chooses.
//!
//! A session takes them when it starts, and a pooler's session may be old or changed by another client. So each
//! poll finds out what a new session would have. Every connection is given that, and it is part of each epoch.

use serde::Deserialize;

use crate::postgres::{Error, quote};

pub const FOLLOWED: [&str; 4] = ["default_text_search_config", "lc_monetary", "lc_numeric", "lc_time"];

/// Each is a name and a value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct DatabaseSettings(Vec<(String, String)>);

/// What every connection must be in step with. A connection that has another `version` prepares its statements
/// anew, as a prepared statement keeps the labels and the objects that its names once stood for.
#[derive(Debug, Clone, Default)]
pub struct Environment {
    pub version: u64,
    pub followed: DatabaseSettings,
}

impl DatabaseSettings {
    pub fn parse(json: &str) -> Result<Self, Error> {
        serde_json::from_str(json).map_err(|error| Error::Unsuitable(format!("unreadable settings: {error}")))
    }

    /// The JSON of those that stay as they were when Levee started: the search path, by which its SQL names types
    /// and functions, and those that its address sets. A pooler may have made them with SET.
    pub fn kept_sql() -> String {
        format!(
            "(SELECT json_agg(ARRAY[name, setting])::text FROM pg_settings \
             WHERE name = 'search_path' OR source = 'client' AND name IN ({}))",
            quote::list(FOLLOWED.map(quote::text))
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = &(String, String)> {
        self.0.iter()
    }
}
