//! Queries: lists, and rows with a `select`. Their grammar is PostgREST's. Nothing here does I/O.
//!
//! ```text
//! ?category=eq.7&order=price ── syntax ─→ names and values ── bind ─→ Document ── ids, scopes ─→ Query
//! ```
//!
//! A [`Document`] is in canonical form, so requests that ask for the same get the same key. Postgres
//! evaluates every filter. Levee only needs to know which columns a query reads, for its [`tags`].

mod answer;
mod bind;
mod by_key;
mod condition;
mod dependencies;
mod describe;
mod document;
mod embedding;
mod identity;
mod joins;
mod operand;
mod outline;
mod parameters;
#[cfg(test)]
mod properties;
mod sharing;
mod signature;
mod syntax;
mod table;
mod tags;
mod value;

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

pub use self::answer::{Answer, Assembly, FIELD_SEPARATOR, Unanswerable};
pub use self::bind::{Flaw, QueryRequest, Rejection, bind};
pub use self::by_key::row_of_list;
pub use self::condition::{Comparison, Condition, Search, Test, Truth};
pub use self::dependencies::{ListDependencies, ReadDependencies, UserCode, parts};
pub use self::describe::Description;
pub use self::document::{Content, Document, Form, Join, Node, Presence, Sort};
pub use self::embedding::{spelled, ways_to_embed};
pub use self::identity::{CLAIMS, COOKIES, HEADERS, Identity, METHOD, PATH, ReadSettings, RoleRules};
pub use self::operand::{JsonStep, Operand};
pub use self::parameters::{Parameter, is_plain, parameters};
pub use self::sharing::RolePlan;
pub use self::signature::{Argument, FunctionParameter, Signature};
pub use self::table::{End, Field, Link, Table};
pub use self::tags::row_tags;
pub use self::value::ValueKind;
use crate::analysis::Settings;
use crate::model::{Key, Scope};

/// A document as one reader may see it.
#[derive(Debug)]
pub struct Query {
    /// Names its entry. It starts with NUL, which no row's key holds.
    pub key: Key,
    pub document: Arc<Document>,
    /// The keys that a row or a batch asks for.
    pub ids: Vec<Key>,
    /// One for each of the document's tables.
    scopes: Vec<Scope>,
    /// Whom it is loaded as, unless that is Levee's own role.
    pub identity: Option<Identity>,
}

impl Query {
    /// The query of a reader who may see every row. That of a row or a batch still lacks its ids.
    fn new(mut document: Document) -> Self {
        // Nothing in a document can fail to be written as JSON.
        let canonical = serde_json::to_vec(&document).unwrap_or_default();
        // Each value in a list takes an allocation, however short it is.
        let listed_values = canonical.windows(3).filter(|bytes| bytes == b"\",\"").count();
        document.weight = 512 + 2 * canonical.len() + 40 * listed_values;
        let scopes = vec![Scope::All; document.tables.len()];
        Self {
            key: key_of(&canonical),
            document: Arc::new(document),
            ids: Vec::new(),
            scopes,
            identity: None,
        }
    }

    /// The same for the row or the batch with these `ids`.
    pub fn with_ids(&self, ids: Vec<Key>) -> Self {
        let mut parts = vec![self.key.as_str()];
        parts.extend(ids.iter().map(Key::as_str));
        let key = match parts[..] {
            // All documents' keys are equally long, so one id needs no hash.
            [document, id] => Key::printed(&[document, id].concat()),
            _ => key_of(parts.join("\0").as_bytes()),
        };
        Self { key, document: self.document.clone(), ids, scopes: self.scopes.clone(), identity: None }
    }

    /// The same for the user who has this `identity`.
    pub fn as_user(&self, identity: Identity) -> Arc<Self> {
        let (mut canonical, Identity { role, settings, is_provisional }) =
            (Vec::with_capacity(256), &identity);
        let texts = settings.iter().flat_map(|(name, value)| [name.as_str(), value]);
        for text in [self.key.as_str(), role].into_iter().chain(texts) {
            // No UTF-8 text holds these bytes.
            canonical.push(if *is_provisional { 0xfc } else { 0xfd });
            canonical.extend_from_slice(text.as_bytes());
        }
        let (document, ids, scopes) = (self.document.clone(), self.ids.clone(), self.scopes.clone());
        Arc::new(Self { key: key_of(&canonical), document, ids, scopes, identity: Some(identity) })
    }

    pub fn settings(&self) -> &Settings {
        self.identity.as_ref().map_or(&[], |identity| &identity.settings)
    }

    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        let ids = self.ids.iter().map(|id| size_of::<Key>() + id.as_str().len());
        let settings = self.settings().iter().map(|(name, value)| name.len() + value.len());
        self.document.weight + ids.chain(settings).sum::<usize>()
    }

    /// The same for a reader who has these `scopes`, one for each of the document's tables.
    pub fn within(self: &Arc<Self>, scopes: Vec<Scope>) -> Arc<Self> {
        if scopes == self.scopes {
            return self.clone();
        }
        // No owner holds NUL, and no UTF-8 text holds these other bytes.
        let mut canonical = self.key.as_str().as_bytes().to_vec();
        for scope in &scopes {
            let Scope::Owners(owners) = scope else {
                canonical.push(0xff);
                continue;
            };
            canonical.push(0xfe);
            for owner in owners.iter() {
                canonical.extend_from_slice(owner.as_bytes());
                canonical.push(0);
            }
        }
        Arc::new(Self {
            key: key_of(&canonical),
            document: self.document.clone(),
            ids: self.ids.clone(),
            scopes,
            identity: None,
        })
    }

    /// Whether a change to a row that its reader may not see can drop its entry, by a value that they chose.
    pub fn hears_of_hidden_rows(&self) -> bool {
        let is_scoped = |node: &Node| self.scopes[node.table] != Scope::All;
        let is_pinned_to_scope = self.document.is_list() && self.document.arguments.is_empty();
        self.identity.is_some()
            || self.document.nodes.iter().skip(usize::from(is_pinned_to_scope)).any(is_scoped)
    }

    /// Whether its table's own tags say which rows its list has. A user's has those of its SQL, as a policy may pin it.
    fn has_own_list_tags(&self) -> bool {
        self.document.tables[0].is_precise && self.identity.is_none()
    }

    pub fn is_scoped(&self) -> bool {
        self.identity.is_some() || self.scopes.iter().any(|scope| *scope != Scope::All)
    }

    /// The key, if it asks for one row of a resource in which its reader may see all.
    pub fn unscoped_row(&self) -> Option<&Key> {
        self.ids.first().filter(|_| self.document.form == Form::Row && self.scopes[0] == Scope::All)
    }

    /// All that must hold for a row of `node`: its filters, and the reader's scope, which no `or` can escape.
    pub fn conditions(&self, node: &Node) -> Vec<Condition> {
        let mut conditions = node.conditions.clone();
        if let Scope::Owners(owners) = &self.scopes[node.table] {
            conditions.extend(Condition::owned_by(self.document.table(node), owners));
        }
        conditions
    }
}

/// Clients choose what is hashed, so the hash must be one for which they cannot find a collision.
fn key_of(canonical: &[u8]) -> Key {
    let mut key = String::from('\0');
    BASE64_URL_SAFE_NO_PAD.encode_string(&digest(&SHA256, canonical).as_ref()[..17], &mut key);
    Key::printed(&key)
}
