//! Who a user is to Postgres, under `read = "policy"`, and which users see the same rows.
//!
//! **Postgres is given exactly what the key holds.** That is the role, and whichever of the claims, the headers, the
//! path and the method the SQL reads. So no input reaches a policy without being in the key of the entry, and users who
//! differ in nothing that is read share their entries.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::SettingRead;

pub const CLAIMS: &str = "request.jwt.claims";
pub const HEADERS: &str = "request.headers";
pub const COOKIES: &str = "request.cookies";
pub const PATH: &str = "request.path";
pub const METHOD: &str = "request.method";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub role: String,
    /// Each name with its value. One that the request has no value for is empty.
    pub settings: Vec<(String, String)>,
    /// It was made while the catalog had changed since the inspection. So it has every setting.
    pub is_provisional: bool,
}

/// The settings that a read needs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReadSettings {
    /// Some of its code was not read, so it may need any.
    pub needs_all: bool,
    /// Each setting, with the members of its JSON that are read. `None` is the whole of it.
    pub named: BTreeMap<String, Option<BTreeSet<String>>>,
}

/// How the policies treat one role in one resource.
#[derive(Debug, Default)]
pub struct RoleRules {
    pub settings: ReadSettings,
    /// It has the right to read some of the resource.
    pub may_read: bool,
    /// It may read all that Levee's own role does, in every row.
    pub sees_all: bool,
    /// A *pass* is a part of the policies that reads nothing of a row but one column, or none. Where it holds for a
    /// value, the user may read all that Levee's own role does in the rows with that value. Each is SQL, by its column.
    pub passes: BTreeMap<Option<String>, String>,
}

impl ReadSettings {
    pub fn add(&mut self, SettingRead { name, path }: &SettingRead) {
        self.add_members(name, path.first().map(std::iter::once));
    }

    pub fn merge(&mut self, more: &Self) {
        self.needs_all |= more.needs_all;
        more.named.iter().for_each(|(name, members)| self.add_members(name, members.as_ref()));
    }

    fn add_members<'a>(&mut self, name: &str, members: Option<impl IntoIterator<Item = &'a String>>) {
        match (self.named.entry(name.into()).or_insert(Some(BTreeSet::new())), members) {
            (Some(known), Some(members)) => known.extend(members.into_iter().cloned()),
            (known, _) => *known = None,
        }
    }
}
