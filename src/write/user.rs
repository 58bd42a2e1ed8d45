//! Writes by signed-in users. They are never queued, as a right must hold when the row is locked.

use std::sync::Arc;

use super::{Request, ResourceWriter, WriteError, Written};
use crate::postgres::{Applied, Claim, Error, Rights, Target};

/// The user who sent a write.
pub struct Author {
    pub subject: Option<String>,
    pub rights: Rights,
}

impl ResourceWriter {
    /// An `idempotency_key` needs an author with a subject.
    pub async fn write_as(
        self: &Arc<Self>,
        author: Author,
        target: Arc<Target>,
        request: Request,
        idempotency_key: Option<&[u8]>,
    ) -> Result<Written, WriteError> {
        let claim = idempotency_key
            .zip(author.subject)
            .map(|(key, subject)| Claim::of_user(&subject, key, &(&self.resource.name, &request)));
        let applied = self.write_now(target, request, claim, Some(author.rights)).await;
        Ok(Written::Applied(match applied.map_err(|error| self.without_cause(error))? {
            applied if applied.shows_a_row() && !self.resource.is_read_by_users() => Applied::Diverted,
            applied => applied,
        }))
    }

    /// What Postgres said goes to the log, and not to the user.
    fn without_cause(&self, mut error: WriteError) -> WriteError {
        if let WriteError::Postgres(cause) | WriteError::NotBegun(cause) | WriteError::Schema(cause) =
            &mut error
        {
            tracing::warn!(resource = self.resource.name, %cause, "a user's write failed");
            *cause = Error::Unsuitable("the database failed, and the gateway's log says why".into());
        }
        error
    }
}
