//! Which server may be believed. Polls, loads, scans and writes all ask here.
//!
//! Only the writable primary can prove anything. An old primary that stays up, read-only or as a
//! standby, would answer "nothing has changed" for ever. So each statement also asks
//! `levee.server()` who is answering, and [`ServerAnswer::trust`] says what that is worth.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::Deserialize;

use super::settings::{DatabaseSettings, Environment};
use crate::model::Position;
use crate::postgres::Error;

/// Names one unbroken history of the database, or one run of a standby.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Incarnation(pub String);

/// What a server said about itself. A standby says only which run of it this is.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServerAnswer {
    pub is_writable: bool,
    /// `None` from a restart or a promotion until a gateway starts the next.
    pub incarnation: Option<Incarnation>,
    /// Of the statement's snapshot.
    pub position: Position,
    pub standby: Option<Incarnation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// It is the primary in the incarnation that the feed follows, or the very standby that a load was meant for.
    Current,
    /// It is a primary in another incarnation. Its rows are true, and what was known before may not be.
    OtherPrimary,
    /// It has the incarnation that was last proven, but takes no writes, so another server may.
    ReadOnly,
}

impl ServerAnswer {
    pub fn parse(json: &str) -> Result<Self, Error> {
        serde_json::from_str(json)
            .map_err(|error| Error::Unsuitable(format!("levee.server() failed: {error}")))
    }

    /// Fails for a server whose rows are of unknown age.
    pub fn trust(&self, followed: Option<&Incarnation>) -> Result<Trust, Error> {
        if followed.is_some() && self.standby.as_ref() == followed {
            return Ok(Trust::Current);
        }
        let is_followed = self.incarnation.as_ref() == followed;
        match (self.is_writable, is_followed) {
            (true, true) => Ok(Trust::Current),
            (true, false) => Ok(Trust::OtherPrimary),
            (false, true) if followed.is_some() => Ok(Trust::ReadOnly),
            (false, _) => Err(Error::ReadOnly),
        }
    }
}

/// What the feed's connection and all the others tell each other.
#[derive(Default)]
pub struct Primary {
    followed: Mutex<Option<Incarnation>>,
    has_moved: AtomicBool,
    environment: ArcSwap<Environment>,
}

impl Primary {
    /// The incarnation of the last poll that proved anything.
    pub fn followed(&self) -> Option<Incarnation> {
        self.followed.lock().clone()
    }

    pub fn follow(&self, incarnation: Option<Incarnation>) {
        *self.followed.lock() = incarnation;
    }

    pub fn environment(&self) -> Arc<Environment> {
        self.environment.load_full()
    }

    /// Has every connection take these settings and prepare its statements anew, before its next use.
    pub fn renew_environment(&self, followed: DatabaseSettings) {
        self.environment
            .rcu(|earlier| Environment { version: earlier.version + 1, followed: followed.clone() });
    }

    /// A new connection has met another primary, so the feed's own may lead to the wrong one.
    pub fn report_move(&self) {
        self.has_moved.store(true, SeqCst);
    }

    /// Whether a move was reported since this was last asked.
    pub fn take_move(&self) -> bool {
        self.has_moved.swap(false, SeqCst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_takes_no_writes_is_believed_only_about_the_last_proven_incarnation() {
        let trust = |json: &str, followed: Option<&str>| {
            let followed = followed.map(|token| Incarnation(token.into()));
            ServerAnswer::parse(json).unwrap().trust(followed.as_ref()).ok()
        };
        let (writable, fenced) = (r#"{"is_writable":true,"incarnation":"a"}"#, r#"{"incarnation":"a"}"#);
        assert_eq!(trust(writable, Some("a")), Some(Trust::Current));
        assert_eq!(trust(writable, Some("b")), Some(Trust::OtherPrimary));
        assert_eq!(trust(fenced, Some("a")), Some(Trust::ReadOnly));
        assert_eq!(trust(fenced, Some("b")), None);
        assert_eq!([trust("{}", Some("a")), trust("{}", None)], [None, None]);
    }
}
