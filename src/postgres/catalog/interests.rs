//! What a resource's own table must report, beside its keys, for the tags of lists and embedded rows.
//! `query/tags.rs` says which of these tags an entry has.

use std::collections::BTreeMap;

use crate::config::ResourceConfig;
use crate::model::ReadColumns;
use crate::postgres::Column;
use crate::postgres::capture::WantedFamily;
use crate::query::Link;

/// `filtered` is what the resource's `where` reads, and `shown` all that decides what is served of a row.
pub fn families(
    resource: &ResourceConfig,
    columns: &[Column],
    links: &[Link],
    filtered: &ReadColumns,
    shown: &ReadColumns,
) -> Vec<WantedFamily> {
    let (tags, mut families) = (resource.tags, Vec::new());
    let is_filter = |column: &&Column| {
        resource.filter.contains(&column.name) || resource.owner.as_ref() == Some(&column.name)
    };
    if resource.has_lists() {
        let listed = resource.listed_columns();
        let mut groups = BTreeMap::<_, Vec<&String>>::new();
        for Column { name, .. } in columns.iter().filter(|column| listed.contains(column.name.as_str())) {
            groups.entry(resource.update_group(name)).or_default().push(name);
        }
        let joined = links.iter().flat_map(|link| &link.columns);
        let unlisted: ReadColumns = joined.filter(|name| !listed.contains(name.as_str())).collect();
        let pins = columns
            .iter()
            .filter(is_filter)
            .filter(|column| column.has_one_spelling() && !resource.minor_columns.contains(&column.name));
        for pin in pins.map(Some).chain([None]) {
            let (name, values) = (pin.map(|pin| pin.name.as_str()), Vec::from_iter(pin.cloned()));
            // With the pin's whole group, so that the trigger need not compare the pin by itself.
            let own_group = name.and_then(|name| groups.get(&resource.update_group(name)));
            let mut reads: ReadColumns =
                own_group.into_iter().flatten().copied().chain(&*resource.key).collect();
            reads.add(filtered.clone());
            // These have no tags for updates, and an embedding that decides a list reads them.
            reads.add(unlisted.clone());
            families.push(WantedFamily {
                family: tags.arrivals(name),
                reads,
                values: values.clone(),
                is_for_updates: false,
            });

            let is_other = |column: &&String| Some(column.as_str()) != name && !resource.key.contains(column);
            for (group, members) in groups.iter().filter(|(_, members)| members.iter().any(is_other)) {
                let (family, reads) = (tags.updates(name, *group), members.iter().copied().collect());
                families.push(WantedFamily { family, reads, values: values.clone(), is_for_updates: true });
            }
        }
    }
    if resource.has_lists() || resource.related.iter().any(|related| related.embeds_this) {
        let mut reads: ReadColumns = resource.filter.iter().collect();
        reads.add(shown.clone());
        for link in links {
            let column = |name: &String| columns.iter().find(|column| column.name == *name).cloned();
            // Where the values have many spellings, this only makes the change known to the resource.
            let values = link.columns.iter().filter(|_| link.has_one_spelling).filter_map(column).collect();
            let family = tags.joined(&link.columns);
            if families.iter().all(|known| known.family != family) {
                families.push(WantedFamily { family, reads: reads.clone(), values, is_for_updates: false });
            }
        }
    }
    families
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::{Layout, Wanted};

    /// How many families of tags a change is checked against, and the most that an update of one column marks.
    fn work(filters: usize) -> (usize, usize) {
        let names: Vec<_> = (0..filters).map(|nth| format!("c{nth}")).collect();
        let resource =
            toml::from_str(&format!("read = 'public'\nkey = 'id'\ncolumns = {names:?}\nfilter = {names:?}"))
                .unwrap();
        let columns: Vec<_> =
            names.iter().map(|name| Column::integer(name)).chain([Column::integer("id")]).collect();
        let families = families(&resource, &columns, &[], &[].into_iter().collect(), &names.iter().collect());
        let mut wanted = Wanted::default();
        wanted.add(families.iter().map(|family| &family.reads), []);
        let layout = Layout::default().with(&wanted, &columns);
        let bits = |reads: &ReadColumns| layout.mask(reads).unwrap() & i64::MAX;
        let masks: Vec<_> = families.iter().map(|family| bits(&family.reads)).collect();
        let updates = names.iter().map(|name| bits(&[name].into_iter().collect()));
        let marked = updates.map(|update| masks.iter().filter(|mask| *mask & update != 0).count());
        (families.len(), marked.max().unwrap())
    }

    #[test]
    fn the_work_for_a_change_grows_in_step_with_the_filter_columns() {
        let (narrow, wide) = (work(40), work(160));
        assert!(wide.0 < 6 * narrow.0 && 10 * wide.1 < 42 * narrow.1, "{narrow:?} became {wide:?}");
    }
}
