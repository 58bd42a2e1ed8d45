//! What a type is made of, down to the scalars, with the lengths and precisions that apply there.

use std::collections::HashMap;

use serde::Deserialize;

use super::time::Temporal;

/// A domain has the form of the type under it.
#[derive(Debug, Clone, Default)]
pub enum Form {
    Boolean,
    Integer,
    Float,
    Numeric {
        /// The column sets the scale. Otherwise each value keeps its own, and 1.50 is not 1.5.
        has_scale: bool,
    },
    /// `oid`, `xid` and the like, which wrap around or read junk as 0.
    Unsigned {
        most: u64,
    },
    Money,
    /// `varchar(n)` or `char(n)`.
    Text {
        most: Option<usize>,
    },
    Name,
    /// `"char"`.
    Byte,
    Cidr,
    Temporal {
        kind: Temporal,
        /// How many digits a second's fraction keeps.
        digits: usize,
    },
    Interval {
        modifier: i32,
    },
    Json {
        is_binary: bool,
        /// It cannot be NULL, so `null` is JSON's own.
        is_required: bool,
    },
    Hstore,
    Tsvector,
    Tid,
    /// `int2vector` or `oidvector`.
    Vector,
    Array {
        element: Box<Form>,
        delimiter: char,
    },
    Composite(Vec<(String, Form)>),
    /// A range or a multirange of these.
    Range(Box<Form>),
    /// It has its own cast to JSON, as PostGIS's `geometry` does.
    Custom,
    /// It may not be able to read what it prints.
    Internal,
    /// It reads a string exactly, or refuses it.
    #[default]
    Other,
}

/// A row of `sql/forms.sql`.
#[derive(Debug, Deserialize)]
pub struct CatalogType {
    oid: i64,
    name: String,
    kind: Kind,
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
enum Kind {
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

impl Form {
    /// The form under any arrays.
    pub fn innermost(&self) -> &Self {
        match self {
            Self::Array { element, .. } => element.innermost(),
            _ => self,
        }
    }
}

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

    pub fn form(&self, oid: i64, modifier: i32, is_required: bool) -> Form {
        let Some(found) = self.0.get(&oid) else { return Form::Other };
        let inner = |modifier, is_required| self.form(found.inner.unwrap_or_default(), modifier, is_required);
        match found.kind {
            Kind::Domain => inner(found.modifier, is_required || found.is_required),
            Kind::Array => {
                let delimiter =
                    found.inner.and_then(|oid| self.0.get(&oid)).map_or(',', |inner| inner.delimiter);
                Form::Array { element: Box::new(inner(modifier, false)), delimiter }
            }
            Kind::Composite => {
                let field = |(name, oid, modifier): &(String, i64, i32)| {
                    (name.clone(), self.form(*oid, *modifier, false))
                };
                Form::Composite(found.fields.iter().map(field).collect())
            }
            Kind::Range => Form::Range(Box::new(inner(-1, false))),
            Kind::Enum => Form::Other,
            Kind::Base => scalar(found, modifier, is_required),
        }
    }
}

fn scalar(found: &CatalogType, modifier: i32, is_required: bool) -> Form {
    let temporal = |kind| Form::Temporal { kind, digits: modifier.try_into().unwrap_or(MICROSECOND_DIGITS) };
    match found.name.as_str() {
        "bool" => Form::Boolean,
        "int2" | "int4" | "int8" => Form::Integer,
        "float4" | "float8" => Form::Float,
        "numeric" => Form::Numeric { has_scale: modifier >= HEADER },
        "oid" | "xid" | "cid" => Form::Unsigned { most: u32::MAX.into() },
        "xid8" => Form::Unsigned { most: u64::MAX },
        "money" => Form::Money,
        "varchar" | "bpchar" => Form::Text { most: (modifier - HEADER).try_into().ok() },
        "name" => Form::Name,
        "char" => Form::Byte,
        "cidr" => Form::Cidr,
        "date" => temporal(Temporal::Date),
        "time" => temporal(Temporal::Time),
        "timetz" => temporal(Temporal::ZonedTime),
        "timestamp" => temporal(Temporal::Timestamp),
        "timestamptz" => temporal(Temporal::ZonedTimestamp),
        "interval" => Form::Interval { modifier },
        "json" => Form::Json { is_binary: false, is_required },
        "jsonb" => Form::Json { is_binary: true, is_required },
        "hstore" => Form::Hstore,
        "tsvector" => Form::Tsvector,
        "tid" => Form::Tid,
        "int2vector" | "oidvector" => Form::Vector,
        name if found.has_json_cast || name == "geography" => Form::Custom,
        name if name.starts_with("pg_") || name.starts_with("reg") || ["xml", "aclitem"].contains(&name) => {
            Form::Internal
        }
        _ => Form::Other,
    }
}
