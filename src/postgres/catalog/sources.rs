//! Which tables and columns decide a resource's rows, and what a change to them means to it.

use super::inspect::Inspection;
use super::{facts, interests, proof};
use crate::config::Dependency;
use crate::postgres::{
    Column, Effect, Error, Interest, ReadColumns, Relation, RelationKind, Source, SourceId, Tagging,
};
use crate::query::Link;

/// `family` is the resource's table or view, and then all that it reads.
pub async fn add_sources(
    inspection: &mut Inspection<'_>,
    family: &[Relation],
    columns: &[Column],
    key: &[Column],
    filtered: ReadColumns,
    links: &[Link],
) -> Result<(), Error> {
    let resource = inspection.resource;
    let is_table = family.first().is_some_and(Relation::is_table);
    let mut covered = Vec::new();
    if is_table {
        let joined = links.iter().flat_map(|link| &link.columns);
        let mut reads: ReadColumns =
            resource.key.iter().chain(&resource.columns).chain(&resource.owner).chain(joined).collect();
        reads.add(filtered.clone());
        let families = interests::families(resource, columns, links, &filtered, &reads);
        let source =
            Source::inspect(inspection.conn, family, columns.to_vec(), Some(key.to_vec()), reads, families);
        inspection.plan.sources.push(source.await?);
        covered.extend(family.iter().map(|table| table.oid));
    }
    let views = family.iter().filter(|relation| relation.kind == RelationKind::View);
    let views: Vec<_> = views.map(|view| view.oid).collect();
    let functions = facts::functions(inspection.conn, &views).await?;
    // Each relation's oid with a column that the views read in it; `None` is the whole row.
    let mut view_reads = facts::fetch(inspection.conn, include_str!("sql/view_reads.sql"), &views).await?;
    if functions.iter().any(|function| function.may_read_tables) {
        view_reads.extend(family.iter().map(|relation| (relation.oid, None)));
    }
    for dependency in &resource.depends_on {
        covered.extend(add_dependency(inspection, dependency, family, key, &view_reads).await?);
    }
    if resource.freshness.needs_triggers() {
        proof::prove_capture(inspection, family, &covered, &functions);
    }
    add_interests(inspection, key, is_table);
    Ok(())
}

/// Adds the source for a table and its partitions, and returns their oids.
async fn add_dependency(
    inspection: &mut Inspection<'_>,
    dependency: &Dependency,
    read_by_view: &[Relation],
    key: &[Column],
    view_reads: &[(i64, Option<String>)],
) -> Result<Vec<i64>, Error> {
    let family = inspection.find(&dependency.table).await?;
    let Some(table) = family.first() else { return Ok(Vec::new()) };
    if !table.is_table() {
        inspection.refuse(format!("depends_on: {table} is not a table: list the tables that it reads"));
        return Ok(Vec::new());
    }
    let oids: Vec<_> = family.iter().map(|table| table.oid).collect();
    let columns = facts::columns(inspection.conn, table).await?;
    let holders =
        dependency.column.as_ref().and_then(|names| key_holders(inspection, table, &columns, names, key));

    let is_viewed =
        read_by_view.iter().skip(1).any(|relation| relation.is_read && oids.contains(&relation.oid));
    let names = view_reads.iter().filter(|(oid, _)| oids.contains(oid)).map(|(_, name)| name.as_ref());
    let reads = match names.collect::<Option<ReadColumns>>() {
        Some(named) if is_viewed => named,
        // The view reads the whole row, or does not show that it reads the table at all.
        _ => ReadColumns::WholeRow,
    };
    inspection
        .plan
        .sources
        .push(Source::inspect(inspection.conn, &family, columns, holders, reads, Vec::new()).await?);
    Ok(oids)
}

/// The columns `names` of a dependency, which must be like those of `key`.
fn key_holders(
    inspection: &mut Inspection<'_>,
    table: &Relation,
    columns: &[Column],
    names: &[String],
    key: &[Column],
) -> Option<Vec<Column>> {
    let found = names.iter().map(|name| inspection.column(table, columns, "depends_on", name));
    let found: Vec<_> = found.collect::<Option<_>>()?;
    for (column, _) in found.iter().zip(key).filter(|(column, key)| !column.is_spelled_like(key)) {
        inspection.refuse(format!(
            "depends_on: {table}.{} is {}, which is not the key's type: name a column that holds the key, or none",
            column.name, column.type_sql
        ));
    }
    Some(found)
}

fn add_interests(inspection: &mut Inspection<'_>, key: &[Column], is_table: bool) {
    let is_case_blind = Column::any_is_case_blind;
    // Where a key has many spellings, the one that is logged need not be the one that was asked for.
    let effect_of = |holders: &[Column]| {
        if is_case_blind(key) || is_case_blind(holders) { Effect::Everything } else { Effect::Key }
    };
    let purges = SourceId::purges(&inspection.resource.name);
    let plan = &mut inspection.plan;
    plan.interests.push(Interest::in_keys(purges, key.len(), effect_of(key)));
    plan.interests.push(Interest::in_keys(purges, 0, Effect::Tag(inspection.resource.tags.purges())));
    for (place, source) in plan.sources.iter().enumerate() {
        let effect = source.key.as_deref().map_or(Effect::Everything, effect_of);
        let is_own_table = is_table && place == 0;
        if !inspection.resource.freshness.needs_triggers() {
            plan.interests.push(Interest::in_keys(source.announcements(), key.len(), effect));
        } else if is_own_table && is_case_blind(key) {
            plan.tagging = Tagging::ByResult;
            plan.interests.extend(source.interests(Effect::Key));
        } else {
            plan.interests.extend(source.interests(effect));
        }
    }
}
