//! Which tables must report their changes to a resource, and what each change means to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::inspect::{Inspection, Purpose};
use super::trusted::TrustedTable;
use super::{facts, interests};
use crate::analysis::{Cause, Pin, Reason, RelationFacts};
use crate::model::{ReadColumns, TagFamily};
use crate::postgres::capture::WantedFamily;
use crate::postgres::{Column, Effect, Error, Interest, Relation, Source, SourceId, Tagging};
use crate::query::{Link, ReadDependencies};

/// What the mentions of one table need of its trigger.
#[derive(Default)]
struct Mentioned<'a> {
    /// What is read in the rows that hold the requested key, by the columns that hold it.
    by_key: BTreeMap<&'a [String], ReadColumns>,
    /// What is read for each family of tags, and the column that tells its tags apart.
    families: BTreeMap<TagFamily, (&'a ReadColumns, Option<&'a String>)>,
}

/// For the table that the resource serves, which is the first of `family`. `filtered` is what its `where` reads.
pub async fn add_own_table(
    inspection: &mut Inspection<'_>,
    family: &[Relation],
    columns: &[Column],
    key: &[Column],
    filtered: ReadColumns,
    links: &[Link],
) -> Result<(), Error> {
    let resource = inspection.resource;
    let joined = links.iter().flat_map(|link| &link.columns);
    let mut reads: ReadColumns =
        resource.key.iter().chain(&resource.columns).chain(&resource.owner).chain(joined).collect();
    reads.add(filtered.clone());
    let families = interests::families(resource, columns, links, &filtered, &reads);
    let source =
        Source::inspect(inspection.conn, family, columns.to_vec(), Some(key.to_vec()), reads, families);
    inspection.plan.sources.push(Source { is_own_table: true, ..source.await? });
    Ok(())
}

/// Without capture, these tables report only the writes that go through Levee.
pub async fn add_announced(inspection: &mut Inspection<'_>, trusted: &[TrustedTable]) -> Result<(), Error> {
    for TrustedTable { family, holders, .. } in trusted {
        let (columns, reads) = (facts::columns(inspection.conn, &family[0]).await?, ReadColumns::WholeRow);
        let source = Source::inspect(inspection.conn, family, columns, holders.clone(), reads, Vec::new());
        inspection.plan.sources.push(source.await?);
    }
    Ok(())
}

/// Adds each table that `dependencies` mention. One whose trigger is not as it should be makes them unwatched.
pub async fn add_mentioned(
    inspection: &mut Inspection<'_>,
    dependencies: &mut ReadDependencies,
) -> Result<(), Error> {
    let (tags, mut tables) = (inspection.resource.tags, BTreeMap::<&Arc<RelationFacts>, Mentioned>::new());
    let watched = dependencies.by_role.values().chain([&*dependencies]).filter(|it| it.unwatched.is_empty());
    for mention in watched.flat_map(ReadDependencies::mentions) {
        let mentioned = tables.entry(&mention.table).or_default();
        if let Pin::Key(columns) = &mention.pin {
            mentioned.by_key.entry(columns).or_default().add(mention.reads.clone());
            continue;
        }
        // A pin with too many values falls back on this.
        mentioned.families.insert(mention.family(tags, None), (&mention.reads, None));
        if let Pin::Values { column, .. } = mention.pin {
            let pin = Some(&mention.table.columns[column].name);
            mentioned.families.insert(mention.family(tags, Some(column)), (&mention.reads, pin));
        }
    }
    let mut missing = Vec::new();
    for (table, Mentioned { by_key, families }) in tables {
        let family = facts::relations(inspection.conn, &table.to_string()).await?;
        let Some(root) = family.first() else { continue };
        let columns = facts::columns(inspection.conn, root).await?;
        let column = |name: &String| columns.iter().find(|column| column.name == *name).cloned();
        let wanted = families.into_iter().map(|(family, (reads, pin))| {
            let values = pin.and_then(column).into_iter().collect();
            WantedFamily { family, reads: reads.clone(), values, is_for_updates: false }
        });
        let wanted: Vec<_> = wanted.collect();
        let of_keys =
            by_key.into_iter().map(|(names, reads)| (names.iter().map(column).collect(), reads, Vec::new()));
        let of_families = (!wanted.is_empty()).then(|| (None, ReadColumns::default(), wanted));
        for (key, reads, families) in Vec::from_iter(of_keys.chain(of_families)) {
            let source =
                Source::inspect(inspection.conn, &family, columns.clone(), key, reads, families).await?;
            let will_be_installed =
                inspection.purpose != Purpose::Serving && source.trigger.can_be_repaired();
            if !source.is_captured() && !will_be_installed {
                missing.push(table.clone());
            }
            inspection.plan.sources.push(source);
        }
    }
    let doubt = |reads: &mut ReadDependencies| {
        let is_read = |table: &&Arc<RelationFacts>| reads.mentions().any(|mention| mention.table == **table);
        let cause =
            |table: &Arc<RelationFacts>| Cause::new(Reason::NoTrigger, &table.to_string(), "this database");
        let causes: Vec<_> = missing.iter().filter(is_read).map(cause).collect();
        reads.unwatched.extend(causes);
    };
    dependencies.by_role.values_mut().for_each(doubt);
    doubt(dependencies);
    Ok(())
}

pub fn add_interests(inspection: &mut Inspection<'_>, key: &[Column], dependencies: &ReadDependencies) {
    let is_case_blind = Column::any_is_case_blind;
    // Where a key has many spellings, the one that is logged need not be the one that was asked for.
    let effect_of = |holders: &[Column]| {
        if is_case_blind(key) || is_case_blind(holders) { Effect::Everything } else { Effect::Key }
    };
    let (resource, plan) = (inspection.resource, &mut inspection.plan);
    let purges = SourceId::purges(&resource.name);
    plan.interests.push(Interest::in_keys(purges, key.len(), effect_of(key)));
    plan.interests.push(Interest::in_keys(purges, 0, Effect::Tag(resource.tags.purges())));
    plan.unwatched.clone_from(&dependencies.unwatched);
    if plan.is_unwatched() || !dependencies.by_key.is_only_by_key() {
        plan.tagging = Tagging::ByResult;
    }
    for source in &plan.sources {
        let effect = source.key.as_deref().map_or(Effect::Everything, effect_of);
        if !resource.freshness.needs_triggers() {
            plan.interests.push(Interest::in_keys(source.announcements(), key.len(), effect));
        } else if source.is_own_table && is_case_blind(key) {
            plan.tagging = Tagging::ByResult;
            plan.interests.extend(source.interests(Effect::Key));
        } else {
            plan.interests.extend(source.interests(effect));
        }
    }
    let meanings: Vec<_> = plan.interests.iter().map(|interest| (interest.source, interest.effect)).collect();
    let readers = dependencies.by_role.values().chain([dependencies]);
    let are_watched: Vec<_> = readers.map(|reads| reads.unwatched.is_empty()).collect();
    plan.tags_digest = xxh3_64(format!("{meanings:?} {are_watched:?}").as_bytes());
}
