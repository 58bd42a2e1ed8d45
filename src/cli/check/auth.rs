//! Checks how clients are told apart.

use super::{CheckFindings, note, ok};
use crate::config::Config;
use crate::http::Jwts;

pub fn check_token(config: &Config) {
    if config.auth.token.is_empty()
        && config.resources.iter().any(|resource| resource.is_written_by_service())
    {
        note(
            "every write will be refused, unless it is a user's: set auth.token, or LEVEE_AUTH__TOKEN with its two underscores",
        );
    }
}

pub async fn check_keys(config: &Config, findings: &mut CheckFindings) {
    let setting = if config.auth.jwks_url.is_some() { "auth.jwks_url" } else { "auth.jwt_secret" };
    let keys = match Jwts::new(&config.auth) {
        Ok(None) => return,
        Ok(Some(jwts)) => jwts.count_keys().await,
        Err(error) => Err(error),
    };
    match keys {
        Ok(1) => ok(format!("{setting} gives 1 key")),
        Ok(count) => ok(format!("{setting} gives {count} keys")),
        Err(error) => {
            findings.fault(format!("{setting} gives no key, so no JWT would be accepted: {error:#}"))
        }
    }
}
