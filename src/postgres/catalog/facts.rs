//! Facts from Postgres's catalog. The queries are in `sql/`.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use sqlx::types::Json;
use sqlx::{Encode, PgConnection, Type};

use crate::postgres::value::{CatalogType, Types};
use crate::postgres::{Column, Error, quote};

#[derive(Debug, Clone, Deserialize)]
pub struct Relation {
    pub(in crate::postgres) oid: i64,
    pub(in crate::postgres) schema_oid: i64,
    pub schema: String,
    pub name: String,
    pub kind: RelationKind,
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
    /// It stands for the rows that a function gives.
    Function,
    #[serde(other)]
    Foreign,
}

/// An index, by its columns up to any expression.
#[derive(Debug, Clone, Deserialize)]
pub struct TableIndex {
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
    typed(conn, relation, &[]).await
}

/// A column for each of these names, with the oid of its type, as for a function's parameters.
pub(super) async fn columns_of_types(
    conn: &mut PgConnection,
    listed: &[(&str, i64)],
) -> Result<Vec<Column>, Error> {
    Ok(typed(conn, 0, listed).await?.0)
}

async fn typed(
    conn: &mut PgConnection,
    relation: i64,
    listed: &[(&str, i64)],
) -> Result<(Vec<Column>, Vec<i64>), Error> {
    let (names, oids): (Vec<_>, Vec<_>) = listed.iter().copied().unzip();
    let query = sqlx::query_scalar(include_str!("sql/columns.sql")).bind(relation).bind(names).bind(oids);
    let rows: Vec<Json<Column>> = query.fetch_all(&mut *conn).await?;
    let mut columns: Vec<_> = rows.into_iter().map(|row| row.0).collect();
    let oids: Vec<_> = columns.iter().map(|column| column.type_oid).collect();
    let types = Types::new(fetch::<CatalogType>(conn, include_str!("sql/forms.sql"), oids).await?);
    for column in &mut columns {
        column.form = types.form(column.type_oid, column.type_modifier, !column.is_nullable);
        column.type_under_domain = types.under_domains(column.type_oid);
    }
    Ok((columns, types.composites()))
}

pub(in crate::postgres) async fn indexes(
    conn: &mut PgConnection,
    relation: &Relation,
) -> Result<Vec<TableIndex>, Error> {
    fetch(conn, include_str!("sql/indexes.sql"), relation.oid).await
}

pub(in crate::postgres) async fn references(
    conn: &mut PgConnection,
    relation: i64,
) -> Result<Vec<Reference>, Error> {
    fetch(conn, include_str!("sql/references.sql"), relation).await
}

pub(super) async fn fetch<'a, T: DeserializeOwned + Send + Unpin + 'static>(
    conn: &mut PgConnection,
    sql: &'static str,
    argument: impl Encode<'a, sqlx::Postgres> + Type<sqlx::Postgres> + 'a,
) -> Result<Vec<T>, Error> {
    let rows: Vec<Json<T>> = sqlx::query_scalar(sql).bind(argument).fetch_all(conn).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}
