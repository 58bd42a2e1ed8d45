//! What queries may ask of a resource: the columns that they filter and sort by, and its foreign keys.

use sqlx::PgConnection;
use sqlx::types::Json;

use super::inspect::Inspection;
use super::proof::rehearse;
use crate::model::KeyKind;
use crate::postgres::value::Temporal;
use crate::postgres::{Column, Error, Relation, ValueForm};
use crate::query::{Field, Link, ValueKind};

/// Among a fingerprint's objects, these catalogs stand for their rows that concern the resource.
const PG_CONSTRAINT: i64 = 2606;
pub const PG_TS_CONFIG: i64 = 3602;

const LANGUAGES: &str =
    "SELECT oid::regconfig::text FROM pg_ts_config WHERE pg_ts_config_is_visible(oid) ORDER BY cfgname";

/// The columns of `filter` and the `owner`. It also refuses a column of `sort` that has no order.
pub async fn fields(
    inspection: &mut Inspection<'_>,
    root: &Relation,
    columns: &[Column],
) -> Result<Vec<Field>, Error> {
    let (resource, mut fields) = (inspection.resource, Vec::new());
    for column in columns {
        let name = &column.name;
        if resource.sort.contains(name) && !has_order(inspection.conn, column).await? {
            inspection.refuse(format!("sort: {name:?} is {}, which has no order", column.type_sql));
        }
        if !resource.filter.contains(name) && resource.owner.as_ref() != Some(name) {
            continue;
        }
        let mut kind = value_kind(column);
        if !kind.is_fully_checked() && kind != ValueKind::Json && !has_order(inspection.conn, column).await? {
            kind = ValueKind::Opaque;
        }
        if resource.filter.contains(name) && !resource.columns.contains(name) && kind != ValueKind::Tsvector {
            inspection.refuse(format!(
                "filter: {name:?} is not among the columns, and a filter would give away its values. \
                 Only a tsvector of {root} may be searched without being served"
            ));
        }
        let has_one_spelling = column.has_one_spelling() && !resource.minor_columns.contains(name);
        fields.push(Field { name: name.clone(), kind, has_one_spelling });
    }
    Ok(fields)
}

pub async fn has_order(conn: &mut PgConnection, column: &Column) -> Result<bool, Error> {
    // Of the type under any domains, as one of those may forbid NULL.
    let value = format!("(NULL::{})", column.type_under_domains());
    let trial = format!("SELECT '' WHERE {value} {} {value} ORDER BY {value}", column.operator("<"));
    // A type in a schema that the role may not use cannot be judged, and that right is asked for anyway.
    Ok(rehearse(conn, &[trial]).await?.err().is_none_or(|error| error.is_denied()))
}

/// The text search configurations, if any of `fields` can be searched.
pub async fn languages(inspection: &mut Inspection<'_>, fields: &[Field]) -> Result<Vec<String>, Error> {
    if fields.iter().all(|field| !field.kind.operators().contains(&"fts")) {
        return Ok(Vec::new());
    }
    inspection.plan.definition.objects.push(PG_TS_CONFIG);
    Ok(sqlx::query_scalar(LANGUAGES).fetch_all(&mut *inspection.conn).await?)
}

/// The resource's end of each foreign key to or from a resource that it embeds, or that embeds it.
pub async fn links(
    inspection: &mut Inspection<'_>,
    root: &Relation,
    columns: &[Column],
) -> Result<Vec<Link>, Error> {
    let resource = inspection.resource;
    if resource.related.is_empty() {
        return Ok(Vec::new());
    }
    inspection.plan.definition.objects.push(PG_CONSTRAINT);
    let query = sqlx::query_as(include_str!("sql/links.sql")).bind(root.oid);
    let mut keys: Vec<(Vec<String>, Json<Link>)> = query.fetch_all(&mut *inspection.conn).await?;
    keys.retain(|(names, _)| resource.related.iter().any(|related| names.contains(&related.table)));
    for related in &resource.related {
        if keys.iter().all(|(names, _)| !names.contains(&related.table)) && !resource.embeds_all {
            inspection.plan.unlinked.push(related.name.clone());
        }
    }
    let link = |(_, Json(link)): (_, Json<Link>)| {
        let mut joined = columns.iter().filter(|column| link.columns.contains(&column.name));
        Link { has_one_spelling: joined.all(Column::has_one_spelling), ..link }
    };
    Ok(keys.into_iter().map(link).collect())
}

pub fn value_kind(column: &Column) -> ValueKind {
    let kind = match (column.base_key_kind(), column.form.innermost()) {
        (Some(KeyKind::Text), _) => ValueKind::Text {
            // A collation that is blind to case cannot match a pattern.
            has_patterns: !column.is_case_blind || column.base == "citext",
            is_padded: column.base == "bpchar",
        },
        (Some(kind), _) => ValueKind::Key(kind),
        (None, ValueForm::Boolean) => ValueKind::Boolean,
        (None, ValueForm::Numeric { .. }) => ValueKind::Decimal,
        (None, ValueForm::Float) => ValueKind::Float,
        (None, ValueForm::Temporal { kind: Temporal::Time, .. }) => ValueKind::Time,
        (None, ValueForm::Temporal { kind: Temporal::Timestamp, .. }) => ValueKind::Timestamp,
        (None, ValueForm::Temporal { kind: Temporal::ZonedTimestamp, .. }) => ValueKind::ZonedTimestamp,
        (None, ValueForm::Json { is_binary: true, .. }) => ValueKind::Jsonb,
        (None, ValueForm::Json { .. }) if !column.is_array => ValueKind::Json,
        (None, ValueForm::Range(_)) if !column.is_array => ValueKind::Range,
        (None, ValueForm::Tsvector) if !column.is_array => ValueKind::Tsvector,
        (None, ValueForm::Other | ValueForm::Cidr | ValueForm::Interval { .. } | ValueForm::Money) => {
            ValueKind::Other
        }
        // A composite may hold a time, and Postgres would take `now` for that.
        (None, _) => return ValueKind::Opaque,
    };
    if column.is_array { ValueKind::Array(kind.into()) } else { kind }
}
