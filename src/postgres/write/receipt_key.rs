//! Which receipt a request asks for. A repeat must find it in every release, so this is a stored format.

use std::iter;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReceiptKey {
    /// A UUID. For a user, its first half stands for the user, so that the table's key finds all of theirs.
    pub id: String,
    /// Tells the request from another that has the same id. It is empty without an `Idempotency-Key`.
    pub digest: String,
    /// The id that release 0.2.0 gave to this receipt of a user's.
    #[serde(skip)]
    former_id: Option<String>,
}

impl ReceiptKey {
    pub(super) fn new(id: String, digest: String) -> Self {
        Self { id, digest, former_id: None }
    }

    /// With an id that no request can name.
    pub fn unrepeatable(digest: String) -> Self {
        Self::new(Uuid::new_v4().to_string(), digest)
    }

    /// For a request with the service token.
    pub fn of_service(idempotency_key: &[u8], request: &impl Serialize) -> Self {
        let request = serde_json::to_vec(request).unwrap_or_default();
        Self::new(hash(idempotency_key).to_string(), hash(&request).to_string())
    }

    pub fn of_user(subject: &str, idempotency_key: &[u8], request: &impl Serialize) -> Self {
        // No header holds a NUL, so this is neither another user's key nor one of the service's.
        let own_key = [idempotency_key, b"\0", subject.as_bytes()].concat();
        let former = Self::of_service(&own_key, request);
        let id =
            Uuid::from_u64_pair(hash(subject.as_bytes()).as_u64_pair().0, hash(&own_key).as_u64_pair().1);
        Self { id: id.to_string(), digest: former.digest, former_id: Some(former.id) }
    }

    /// The ids that its receipt may have.
    pub(super) fn ids(&self) -> impl Iterator<Item = &str> {
        iter::once(&self.id).chain(&self.former_id).map(String::as_str)
    }

    /// The lowest and the highest id that a receipt of the same user can have.
    pub(super) fn ids_of_its_user(&self) -> [String; 2] {
        let (user, _) = Uuid::try_parse(&self.id).unwrap_or_default().as_u64_pair();
        [u64::MIN, u64::MAX].map(|key| Uuid::from_u64_pair(user, key).to_string())
    }
}

fn hash(bytes: &[u8]) -> Uuid {
    Uuid::from_slice(&digest(&SHA256, bytes).as_ref()[..16]).unwrap_or_default()
}
