//! A column, and what follows from its type: whether it can be a key, and how its values are compared.

use std::mem::discriminant;

use serde::Deserialize;

use crate::model::KeyKind;
use crate::postgres::{ValueForm, quote};

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Column {
    pub name: String,
    pub(in crate::postgres) type_oid: i64,
    pub(super) type_modifier: i32,
    #[serde(skip)]
    pub form: ValueForm,
    #[serde(skip)]
    pub(in crate::postgres) type_under_domain: Option<String>,
    /// The type as declared, such as `character varying(20)[]`.
    pub type_sql: String,
    /// The catalog's name for the type under any domains and arrays, such as `varchar`.
    pub base: String,
    pub(in crate::postgres) base_sql: String,
    pub is_array: bool,
    /// The values of an enum.
    pub labels: Vec<String>,
    pub is_nullable: bool,
    pub has_default: bool,
    pub is_generated: bool,
    pub(in crate::postgres) is_virtual: bool,
    /// A value may be stored apart from its row.
    pub(in crate::postgres) may_be_large: bool,
    /// As SQL.
    pub(in crate::postgres) collation: Option<String>,
    /// Different spellings can be equal.
    pub is_case_blind: bool,
}

impl Column {
    #[cfg(test)]
    pub fn integer(name: &str) -> Self {
        Self { name: name.into(), base: "int8".into(), ..Self::default() }
    }

    /// Whether a new row needs a value for it.
    pub fn is_required(&self) -> bool {
        !self.is_nullable && !self.has_default
    }

    pub fn is_json(&self) -> bool {
        matches!(self.base.as_str(), "json" | "jsonb") && !self.is_array
    }

    /// The `n` of `varchar(n)` or `char(n)`.
    pub fn max_length(&self) -> Option<usize> {
        self.type_sql.strip_prefix("character")?.split(['(', ')']).nth(1)?.parse().ok()
    }

    /// Whether a key made of these columns has many spellings.
    pub(in crate::postgres) fn any_is_case_blind(key: &[Self]) -> bool {
        key.iter().any(|column| column.is_case_blind)
    }

    /// Whether it prints a key as `key` does, whatever their widths.
    pub fn is_spelled_like(&self, key: &Self) -> bool {
        self.key_kind().as_ref().map(discriminant) == key.key_kind().as_ref().map(discriminant)
    }

    /// What kind of key it makes, if its type can be one.
    pub fn key_kind(&self) -> Option<KeyKind> {
        self.base_key_kind().filter(|_| !self.is_array && !self.is_virtual)
    }

    /// The same for the type under any arrays.
    pub(super) fn base_key_kind(&self) -> Option<KeyKind> {
        let integer = |min: i64, max: i64| Some(KeyKind::Integer { min, max });
        match self.base.as_str() {
            "int2" => integer(i16::MIN.into(), i16::MAX.into()),
            "int4" => integer(i32::MIN.into(), i32::MAX.into()),
            "int8" => integer(i64::MIN, i64::MAX),
            "uuid" => Some(KeyKind::Uuid),
            "text" | "varchar" | "bpchar" | "citext" => Some(KeyKind::Text),
            "date" => Some(KeyKind::Date),
            _ if !self.labels.is_empty() => Some(KeyKind::Enum(self.labels.as_slice().into())),
            _ => None,
        }
    }

    /// Whether equal values are always printed alike, by a trigger too.
    pub(in crate::postgres) fn has_one_spelling(&self) -> bool {
        let is_boolean = self.base == "bool" && !self.is_array && !self.is_virtual;
        (self.key_kind().is_some() || is_boolean) && !self.is_case_blind
    }

    /// `value`, which is of this column's type, as the type under any domains. A domain over an enum has no
    /// operators. Integers need no cast, and those of a foreign key may differ in width.
    pub(in crate::postgres) fn comparable(&self, value: &str) -> String {
        match self.form {
            ValueForm::Integer => value.into(),
            _ => format!("{value}::{}", self.type_under_domains()),
        }
    }

    /// The collation under which a foreign key from `referencing` compares it with this column, as a clause.
    /// Where both compare bytes, it is that of `indexed`, so that its index applies.
    pub(in crate::postgres) fn collate_join(&self, referencing: &Self, indexed: &Self) -> String {
        let deciding = if self.is_case_blind || referencing.is_case_blind { self } else { indexed };
        match &deciding.collation {
            Some(collation) if self.collation != referencing.collation => format!(" COLLATE {collation}"),
            _ => String::new(),
        }
    }

    pub(in crate::postgres) fn type_under_domains(&self) -> String {
        format!("{}{}", self.base_sql, if self.is_array { "[]" } else { "" })
    }

    /// `value`, which has the type under its domains, with its own type. A cast would cut a text that is too long for a
    /// domain, where reading it from an array's text refuses it.
    pub(in crate::postgres) fn assigned(&self, value: &str) -> String {
        match self.is_array {
            _ if self.type_sql == self.type_under_domains() => value.into(),
            true => format!("{value}::text::{}", self.type_sql),
            false => format!("(ARRAY[{value}]::text::{}[])[1]", self.type_sql),
        }
    }

    pub(in crate::postgres) fn operator(&self, sign: &str) -> String {
        if self.is_array { sign.into() } else { quote::operator(&self.base_sql, sign) }
    }
}
