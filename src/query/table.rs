//! What a query may ask of one resource. An inspection finds this out, from its settings and the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use super::{RoleRules, Signature, ValueKind};
use crate::admission::TableId;
use crate::analysis::RelationFacts;
use crate::config::ResourceConfig;

#[derive(Debug)]
pub struct Table {
    pub resource: Arc<ResourceConfig>,
    pub schema: String,
    /// A hash of all that decides what an entry holds and what invalidates it.
    pub definition: u64,
    /// The tables that a read of it locks, which for a view are those under it.
    pub locked: Vec<TableId>,
    /// Different spellings of a key can be equal.
    pub is_case_blind: bool,
    /// Its own trigger says which of its rows and columns have changed. That is not so for a view or a
    /// function, without a key, or without capture.
    pub is_precise: bool,
    /// What lookups in it need. Only one that is precise has them.
    pub facts: Option<Arc<RelationFacts>>,
    /// The columns of `filter`, and the `owner`.
    pub fields: Vec<Field>,
    pub links: Vec<Link>,
    /// The text search configurations. Empty unless a field can be searched.
    pub languages: Vec<String>,
    /// Only a function has one.
    pub signature: Option<Signature>,
    /// Only a resource with `read = "policy"` has any.
    pub roles: BTreeMap<String, RoleRules>,
    /// Why PostgREST might answer a read of it otherwise, if it might.
    pub unlike_postgrest: Option<String>,
}

/// A column that a condition can test.
#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub kind: ValueKind,
    /// Equal values are printed alike and the trigger logs them, so an equality on it can be a list's pin.
    pub has_one_spelling: bool,
}

/// This table's end of a foreign key. The other table describes its own, so a change to that one's
/// columns need not be known here.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Link {
    /// Both ends have the same.
    pub id: i64,
    pub constraint: String,
    pub end: End,
    pub columns: Vec<String>,
    /// The primary key holds all of its columns, as that of a join table does.
    pub is_in_primary_key: bool,
    /// It is unique by only some of its columns, which PostgREST does not notice.
    pub is_unique_by_part: bool,
    #[serde(skip)]
    pub has_one_spelling: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum End {
    Referenced,
    Referencing,
    /// It references the other with columns that are unique.
    UniquelyReferencing,
}

impl Table {
    pub fn gives_bare_values(&self) -> bool {
        self.signature.as_ref().is_some_and(|signature| signature.is_bare)
    }

    /// Whether its rows have keys whose tags stand for all that is served of them.
    pub fn tags_its_rows(&self) -> bool {
        self.resource.freshness.polls_show_all() && !self.resource.key.is_empty()
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

impl Link {
    pub(super) fn is_other_end_of(&self, other: &Self) -> bool {
        self.id == other.id && (self.end == End::Referenced) != (other.end == End::Referenced)
    }
}

/// Both ends of each foreign key between the two.
pub(super) fn links<'a>(own: &'a Table, other: &'a Table) -> impl Iterator<Item = (&'a Link, &'a Link)> {
    let pairs =
        own.links.iter().flat_map(|own_end| other.links.iter().map(move |other_end| (own_end, other_end)));
    pairs.filter(|(own_end, other_end)| own_end.is_other_end_of(other_end))
}

/// In a canonical form, its definition stands for it.
impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.definition)
    }
}
