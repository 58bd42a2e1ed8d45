//! What the analysis is told of the catalog. It asks for names as it meets them, and is run again with the answers.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::Deserialize;

use crate::model::KeyKind;

/// A schema, and a name in it.
pub type Name = (String, String);

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Facts {
    #[serde(skip)]
    pub names: HashMap<Name, Named>,
    /// The session's `search_path`, as it is written.
    pub search_path: String,
    pub role: String,
    /// The user's operators and casts that run code which may read tables.
    pub hidden_calls: Vec<HiddenCall>,
    /// The user has defined `=` for types that have Postgres's own, so no equality is known to be that.
    pub has_own_equality: bool,
    /// `None` where the SQL runs as Levee's own role, to which no policy may apply.
    #[serde(skip)]
    pub users: Option<Arc<UserFacts>>,
}

/// What holds for the reads that run as a user.
#[derive(Debug, Default)]
pub struct UserFacts {
    /// Each role that a user can have, and each that owns a view or a SECURITY DEFINER function.
    pub roles: HashMap<String, RoleFacts>,
    /// The settings that a request decides, beside those whose names start with `request.`.
    pub settings: Vec<String>,
    /// The function that runs before each read.
    pub hook: Option<Name>,
}

#[derive(Debug, Deserialize)]
pub struct RoleFacts {
    /// It is a superuser, or has BYPASSRLS.
    pub bypasses_policies: bool,
    /// The roles whose rights it has, itself included.
    pub holds: Vec<String>,
}

/// A policy that decides which rows are read.
#[derive(Debug, Deserialize)]
pub struct PolicyFacts {
    pub name: String,
    pub is_permissive: bool,
    /// `None` stands for every role.
    pub roles: Vec<Option<String>>,
    /// As Postgres prints it with only `pg_catalog` in its path.
    pub condition: String,
    /// It has an operator that is not Postgres's own. In `USING` or `IS DISTINCT FROM`, that is printed as if it were.
    pub has_own_operators: bool,
}

/// All that has one name.
#[derive(Debug, Default, Clone, Deserialize)]
pub struct Named {
    pub relation: Option<Arc<RelationFacts>>,
    pub functions: Vec<Arc<FunctionFacts>>,
    pub data_type: Option<TypeFacts>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct HiddenCall {
    /// `None` for a cast.
    pub operator: Option<String>,
    pub function: Name,
}

#[derive(Debug, Deserialize)]
pub struct RelationFacts {
    pub oid: i64,
    pub schema: String,
    pub name: String,
    pub kind: TableKind,
    /// Of a view, as Postgres prints it with only `pg_catalog` in its path.
    pub definition: Option<String>,
    pub columns: Vec<ColumnFacts>,
    pub owner: String,
    /// It is a view that reads its tables with its reader's rights.
    pub is_invoker: bool,
    /// `None` unless row security is on.
    pub policies: Option<Vec<PolicyFacts>>,
    /// Its policies apply to its owner too.
    pub forces_policies: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableKind {
    Table,
    View,
    Materialized,
    Foreign,
    /// It has inheritance children, or a partition that is foreign.
    Parent,
    Sequence,
    /// It has no rows, and only defines a type.
    Composite,
    /// It belongs to Postgres or to Levee.
    System,
}

#[derive(Debug, Deserialize)]
pub struct ColumnFacts {
    pub name: String,
    pub data_type: TypeFacts,
    /// Equal values are printed alike, and a trigger can print them.
    pub has_one_spelling: bool,
    /// It only decides which of two pins is the better one.
    pub is_unique: bool,
    /// Levee's own role may read it in all rows.
    pub may_read: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct TypeFacts {
    pub oid: i64,
    /// The name of the type under a domain and an array, if that is one of Postgres's own.
    pub base: Option<String>,
    /// The oid of that type, if it is an enum.
    pub enumeration: Option<i64>,
    /// That type, as SQL.
    pub base_sql: String,
    pub is_array: bool,
    /// It is a domain with a length or a collation, so a cast to it may change what a value equals.
    pub is_modified: bool,
    /// The checks of its domains.
    pub checks: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct FunctionFacts {
    pub oid: i64,
    pub schema: String,
    pub name: String,
    pub is_builtin: bool,
    pub is_aggregate: bool,
    pub is_immutable: bool,
    pub is_volatile: bool,
    pub language: String,
    pub body: String,
    /// Postgres has parsed the body, and printed it with only `pg_catalog` in its path.
    pub is_printed: bool,
    /// All of them, those for output too.
    pub parameters: Vec<ParameterFacts>,
    pub returns_set: bool,
    pub result: TypeFacts,
    /// It returns `record`, `void` or a polymorphic type.
    pub has_pseudo_result: bool,
    /// The relation that defines the result, if that is a composite.
    pub result_relation: Option<Name>,
    /// Each is `name=value`.
    pub settings: Vec<String>,
    /// Its owner, if it runs with their rights.
    pub definer: Option<String>,
    /// The functions that an aggregate is made of.
    pub parts: Vec<Name>,
}

#[derive(Debug, Deserialize)]
pub struct ParameterFacts {
    /// Empty if it has none.
    pub name: String,
    pub is_input: bool,
    pub is_output: bool,
    pub is_variadic: bool,
    pub data_type: TypeFacts,
    pub default: Option<String>,
}

/// Types whose values are equal exactly if they are printed alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Integer,
    Text,
    Uuid,
    Boolean,
    Date,
    Enum(i64),
    /// A `timestamptz`. It pins nothing, but can be compared with the clock.
    Moment,
    /// `json` or `jsonb`. It pins nothing, but the members of a setting can be taken from it.
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ValueType {
    pub family: Family,
    pub is_array: bool,
}

impl Facts {
    /// `None` until it has been asked for.
    pub fn relation(&self, name: &Name) -> Option<&Arc<RelationFacts>> {
        self.names.get(name)?.relation.as_ref()
    }
}

impl UserFacts {
    pub fn gives(&self, setting: &str) -> bool {
        setting.starts_with("request.") || self.settings.iter().any(|given| given == setting)
    }
}

impl RoleFacts {
    /// Those that decide which rows of `table` it sees. `None` if it sees all.
    pub fn policies_on<'a>(&self, table: &'a RelationFacts) -> Option<Vec<&'a PolicyFacts>> {
        let is_exempt = self.bypasses_policies || self.holds.contains(&table.owner) && !table.forces_policies;
        let is_own = |role: &Option<String>| role.as_ref().is_none_or(|role| self.holds.contains(role));
        let all = table.policies.as_ref().filter(|_| !is_exempt)?;
        Some(all.iter().filter(|policy| policy.roles.iter().any(is_own)).collect())
    }
}

impl TypeFacts {
    pub fn value_type(&self) -> Option<ValueType> {
        let family = match self.base.as_deref() {
            _ if self.is_modified => return None,
            Some("int2" | "int4" | "int8") => Family::Integer,
            Some("text" | "varchar") => Family::Text,
            Some("uuid") => Family::Uuid,
            Some("bool") => Family::Boolean,
            Some("date") => Family::Date,
            Some("timestamptz") => Family::Moment,
            Some("json" | "jsonb") => Family::Json,
            _ => Family::Enum(self.enumeration?),
        };
        Some(ValueType { family, is_array: self.is_array })
    }
}

impl ColumnFacts {
    pub fn value_type(&self) -> Option<ValueType> {
        self.data_type.value_type().filter(|_| self.has_one_spelling)
    }
}

impl FunctionFacts {
    pub fn inputs(&self) -> impl Iterator<Item = &ParameterFacts> {
        self.parameters.iter().filter(|parameter| parameter.is_input)
    }
}

impl Family {
    pub fn scalar(self) -> ValueType {
        ValueType { family: self, is_array: false }
    }

    pub fn can_pin(self) -> bool {
        !matches!(self, Self::Moment | Self::Json)
    }

    /// How a trigger prints the value that Postgres reads from `text`. `None` where that is not sure.
    pub fn printed(self, text: &str) -> Option<String> {
        let as_key = |kind: KeyKind| kind.parse(text.as_bytes()).ok().map(String::from);
        match self {
            Self::Integer => text.parse::<i64>().ok().map(|number| number.to_string()),
            Self::Text | Self::Enum(_) | Self::Json => Some(text.into()),
            Self::Uuid => as_key(KeyKind::Uuid),
            Self::Date => as_key(KeyKind::Date),
            Self::Boolean => ["t", "true", "f", "false"].contains(&text).then(|| text[..1].into()),
            Self::Moment => None,
        }
    }
}

impl std::fmt::Display for RelationFacts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

// A relation is known by its oid.

impl PartialEq for RelationFacts {
    fn eq(&self, other: &Self) -> bool {
        self.oid == other.oid
    }
}

impl Eq for RelationFacts {}

impl PartialOrd for RelationFacts {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for RelationFacts {
    fn cmp(&self, other: &Self) -> Ordering {
        self.oid.cmp(&other.oid)
    }
}

impl Hash for RelationFacts {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.oid.hash(state);
    }
}
