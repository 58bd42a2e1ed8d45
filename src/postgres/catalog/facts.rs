//! Facts from Postgres's catalog. The queries are in `sql/`.

use std::mem::discriminant;

use futures_util::FutureExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sqlx::types::Json;
use sqlx::{Encode, PgConnection, Type};

use crate::model::KeyKind;
use crate::postgres::value::{CatalogType, Types, ValueForm};
use crate::postgres::{Catalog, Error, quote};

#[derive(Debug, Clone, Deserialize)]
pub struct Relation {
    pub(in crate::postgres) oid: i64,
    pub(in crate::postgres) schema_oid: i64,
    pub schema: String,
    pub name: String,
    pub kind: RelationKind,
    /// Named by the configuration or by a view, and not merely a partition of one that is.
    pub is_read: bool,
    pub(in crate::postgres) has_heirs: bool,
    pub(in crate::postgres) has_default_partition: bool,
    /// Levee's role owns it, and so may put a trigger on it.
    pub(in crate::postgres) is_ours: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum RelationKind {
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "m")]
    Materialized,
    #[serde(other)]
    Foreign,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Column {
    pub name: String,
    pub(in crate::postgres) type_oid: i64,
    type_modifier: i32,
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

/// An index, by its columns up to any expression.
#[derive(Debug, Clone, Deserialize)]
pub struct Index {
    pub columns: Vec<String>,
    /// It makes these columns unique together.
    pub is_unique: bool,
    pub predicate: Option<String>,
}

/// A foreign key, from the table that has it.
#[derive(Debug, Deserialize)]
pub(in crate::postgres) struct Reference {
    pub columns: Vec<String>,
    pub referenced: Vec<String>,
    /// For each referenced column, a clause with the collation under which the key compares it. It may be empty.
    pub collations: Vec<String>,
    /// The partitions that have it. Empty if the whole table has.
    pub partitions: Vec<i64>,
    /// The names by which a resource could serve the rows that it refers to.
    pub tables: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub(in crate::postgres) struct Function {
    pub oid: i64,
    pub name: String,
    pub is_steady: bool,
    /// It is a user's own, so the catalog does not show what it reads.
    pub may_read_tables: bool,
}

impl Relation {
    pub(in crate::postgres) fn sql(&self) -> String {
        quote::qualified(&self.schema, &self.name)
    }

    pub fn is_table(&self) -> bool {
        matches!(self.kind, RelationKind::Table | RelationKind::Partitioned)
    }
}

impl std::fmt::Display for Relation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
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
}

impl Catalog {
    /// A relation with all that it reads (itself first), its columns and its indexes.
    /// All are empty if there is none of that name.
    pub async fn describe(&self, name: &str) -> Result<(Vec<Relation>, Vec<Column>, Vec<Index>), Error> {
        let work = self.upkeep.snapshot(|db| {
            async move {
                let family = relations(&mut db.conn, name).await?;
                let Some(root) = family.first() else { return Ok(Default::default()) };
                let (columns, indexes) =
                    (columns(&mut db.conn, root).await?, indexes(&mut db.conn, root).await?);
                Ok((family, columns, indexes))
            }
            .boxed()
        });
        work.await
    }
}

pub(in crate::postgres) async fn relations(
    conn: &mut PgConnection,
    name: &str,
) -> Result<Vec<Relation>, Error> {
    fetch(conn, include_str!("sql/relations.sql"), name).await
}

pub(in crate::postgres) async fn columns(
    conn: &mut PgConnection,
    relation: &Relation,
) -> Result<Vec<Column>, Error> {
    Ok(columns_and_composites(conn, relation.oid).await?.0)
}

/// A relation's columns, and the relations that define the composite types in them.
pub(in crate::postgres) async fn columns_and_composites(
    conn: &mut PgConnection,
    relation: i64,
) -> Result<(Vec<Column>, Vec<i64>), Error> {
    let mut columns: Vec<Column> = fetch(conn, include_str!("sql/columns.sql"), relation).await?;
    let types = Types::new(fetch::<CatalogType>(conn, include_str!("sql/forms.sql"), relation).await?);
    for column in &mut columns {
        column.form = types.form(column.type_oid, column.type_modifier, !column.is_nullable);
        column.type_under_domain = types.under_domains(column.type_oid);
    }
    Ok((columns, types.composites()))
}

pub(in crate::postgres) async fn indexes(
    conn: &mut PgConnection,
    relation: &Relation,
) -> Result<Vec<Index>, Error> {
    fetch(conn, include_str!("sql/indexes.sql"), relation.oid).await
}

pub(in crate::postgres) async fn references(
    conn: &mut PgConnection,
    relation: i64,
) -> Result<Vec<Reference>, Error> {
    fetch(conn, include_str!("sql/references.sql"), relation).await
}

pub(in crate::postgres) async fn types(
    conn: &mut PgConnection,
    relations: &[i64],
) -> Result<Vec<i64>, Error> {
    fetch(conn, include_str!("sql/types.sql"), relations).await
}

pub(in crate::postgres) async fn functions(
    conn: &mut PgConnection,
    views: &[i64],
) -> Result<Vec<Function>, Error> {
    fetch(conn, include_str!("sql/functions.sql"), views).await
}

/// Each relation's oid with a column that the views read in it; `None` is the whole row.
pub(in crate::postgres) async fn view_reads(
    conn: &mut PgConnection,
    views: &[i64],
) -> Result<Vec<(i64, Option<String>)>, Error> {
    fetch(conn, include_str!("sql/view_reads.sql"), views).await
}

pub(super) async fn fetch<'a, T: DeserializeOwned + Send + Unpin + 'static>(
    conn: &mut PgConnection,
    sql: &'static str,
    argument: impl Encode<'a, sqlx::Postgres> + Type<sqlx::Postgres> + 'a,
) -> Result<Vec<T>, Error> {
    let rows: Vec<Json<T>> = sqlx::query_scalar(sql).bind(argument).fetch_all(conn).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}
