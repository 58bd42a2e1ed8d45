//! Works out a type's form from the catalog.

use std::collections::HashMap;

use serde::Deserialize;

use super::ValueForm;
use super::time::Temporal;

/// A row of `sql/forms.sql`.
#[derive(Debug, Deserialize)]
pub struct CatalogType {
    oid: i64,
    name: String,
    kind: TypeKind,
    /// The type under a domain, or of an array's elements or a range's bounds.
    inner: Option<i64>,
    /// The type under a domain, as it is declared.
    inner_sql: Option<String>,
    modifier: i32,
    is_required: bool,
    delimiter: char,
    has_json_cast: bool,
    /// The relation that has a composite type's fields.
    relation: Option<i64>,
    /// The name, type and modifier of each.
    fields: Vec<(String, i64, i32)>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TypeKind {
    Domain,
    Array,
    Composite,
    Range,
    Enum,
    Base,
}

/// All the types that one table's columns use.
pub struct Types(HashMap<i64, CatalogType>);

/// A length modifier counts the four bytes of the value's header.
const HEADER: i32 = 4;
const MICROSECOND_DIGITS: usize = 6;

impl Types {
    pub fn new(types: Vec<CatalogType>) -> Self {
        Self(types.into_iter().map(|found| (found.oid, found)).collect())
    }

    /// The relations that define the composite types.
    pub fn composites(&self) -> Vec<i64> {
        self.0.values().filter_map(|found| found.relation).collect()
    }

    /// If `oid` is a domain, the first type under it that is none, with its length or precision.
    pub fn under_domains(&self, oid: i64) -> Option<String> {
        let domain = self.0.get(&oid)?;
        let inner_sql = domain.inner_sql.clone()?;
        Some(self.under_domains(domain.inner?).unwrap_or(inner_sql))
    }

    pub fn form(&self, oid: i64, modifier: i32, is_required: bool) -> ValueForm {
        let Some(found) = self.0.get(&oid) else { return ValueForm::Other };
        let inner = |modifier, is_required| self.form(found.inner.unwrap_or_default(), modifier, is_required);
        match found.kind {
            TypeKind::Domain => inner(found.modifier, is_required || found.is_required),
            TypeKind::Array => {
                let delimiter =
                    found.inner.and_then(|oid| self.0.get(&oid)).map_or(',', |inner| inner.delimiter);
                ValueForm::Array { element: Box::new(inner(modifier, false)), delimiter }
            }
            TypeKind::Composite => {
                let field = |(name, oid, modifier): &(String, i64, i32)| {
                    (name.clone(), self.form(*oid, *modifier, false))
                };
                ValueForm::Composite(found.fields.iter().map(field).collect())
            }
            TypeKind::Range => ValueForm::Range(Box::new(inner(-1, false))),
            TypeKind::Enum => ValueForm::Other,
            TypeKind::Base => scalar(found, modifier, is_required),
        }
    }
}

fn scalar(found: &CatalogType, modifier: i32, is_required: bool) -> ValueForm {
    let temporal =
        |kind| ValueForm::Temporal { kind, digits: modifier.try_into().unwrap_or(MICROSECOND_DIGITS) };
    match found.name.as_str() {
        "bool" => ValueForm::Boolean,
        "int2" | "int4" | "int8" => ValueForm::Integer,
        "float4" | "float8" => ValueForm::Float,
        "numeric" => ValueForm::Numeric { has_scale: modifier >= HEADER },
        "oid" | "xid" | "cid" => ValueForm::Unsigned { most: u32::MAX.into() },
        "xid8" => ValueForm::Unsigned { most: u64::MAX },
        "money" => ValueForm::Money,
        "varchar" | "bpchar" => ValueForm::Text { most: (modifier - HEADER).try_into().ok() },
        "name" => ValueForm::Name,
        "char" => ValueForm::Byte,
        "cidr" => ValueForm::Cidr,
        "date" => temporal(Temporal::Date),
        "time" => temporal(Temporal::Time),
        "timetz" => temporal(Temporal::ZonedTime),
        "timestamp" => temporal(Temporal::Timestamp),
        "timestamptz" => temporal(Temporal::ZonedTimestamp),
        "interval" => ValueForm::Interval { modifier },
        "json" => ValueForm::Json { is_binary: false, is_required },
        "jsonb" => ValueForm::Json { is_binary: true, is_required },
        "hstore" => ValueForm::Hstore,
        "tsvector" => ValueForm::Tsvector,
        "tid" => ValueForm::Tid,
        "int2vector" | "oidvector" => ValueForm::Vector,
        name if found.has_json_cast || name == "geography" => ValueForm::Custom,
        name if name.starts_with("pg_") || name.starts_with("reg") || ["xml", "aclitem"].contains(&name) => {
            ValueForm::Internal
        }
        _ => ValueForm::Other,
    }
}
