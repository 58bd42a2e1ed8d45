//! Checks how clients are told apart.

use super::Findings;
use crate::config::Config;

pub fn check(config: &Config, findings: &mut Findings) {
    if config.auth.token.is_none() && config.resources.iter().any(|resource| resource.is_written()) {
        findings.note(
            "every write will be refused: set auth.token, or LEVEE_AUTH__TOKEN with its two underscores",
        );
    }
}
