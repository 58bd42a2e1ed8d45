//! Asks the analysis what each kind of read of a resource depends on.

use std::collections::BTreeMap;

use super::trusted::{self, TrustedTable};
use crate::analysis::{Analysis, Dependencies};
use crate::config::ResourceConfig;
use crate::model::UpdateGroup;
use crate::query::{ListDependencies, ReadDependencies, UserCode};

/// `pins` are the columns by which a list can be pinned, and `joined` those of its foreign keys. A resource that `has_own_tags` needs none for its own table.
pub fn of_reads(
    resource: &ResourceConfig,
    analysis: &Analysis,
    trusted: &[TrustedTable],
    pins: &[String],
    joined: &[String],
    has_own_tags: bool,
) -> ReadDependencies {
    let (key, listed, mut all) = (&resource.key[..], resource.listed_columns(), ReadDependencies::default());
    let mut note = |mut found: Dependencies, is_by_key| {
        all.code = all.code.max(user_code(analysis, &found));
        all.on_trust.extend(trusted::add_to(&mut found, trusted, analysis, is_by_key));
        all.unwatched.extend(found.unwatched.iter().cloned());
        found
    };
    let shown = [key, &resource.columns, resource.owner.as_slice(), joined].concat();
    let (mut by_key, mut names_every_key) = (Dependencies::default(), false);
    if !key.is_empty() {
        let solution = analysis.solve(key);
        by_key = note(solution.dependencies(&shown, true, has_own_tags), true);
        names_every_key = note(solution.dependencies(key, true, has_own_tags), true).is_only_by_key();
    }

    // The tags of its keys stand for the rows that a list shows. Without keys, the list depends on all of that itself.
    let mut deciding = key.to_vec();
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for name in listed.iter().filter(|_| !has_own_tags) {
        groups.entry(UpdateGroup::of(name, &listed).name()).or_default().push((*name).into());
    }
    if key.is_empty() {
        deciding = [shown, std::mem::take(&mut groups).into_values().flatten().collect()].concat();
    }
    let mut lists = BTreeMap::new();
    let is_read_in_lists = resource.has_lists() || resource.related.iter().any(|related| related.embeds_this);
    for pin in pins.iter().map(Some).chain([None]).filter(|_| is_read_in_lists) {
        let pinned = Vec::from_iter(pin.cloned());
        let solution = analysis.solve(&pinned);
        let mut with = |more: &[String]| {
            note(solution.dependencies(&[&deciding, &pinned, more].concat(), false, has_own_tags), false)
        };
        let by_group = groups.iter().map(|(name, members)| ((*name).to_owned(), with(members))).collect();
        lists.insert(pin.cloned(), ListDependencies { rows: with(&[]), by_group });
    }
    ReadDependencies { by_key, lists, names_every_key, ..all }
}

fn user_code(analysis: &Analysis, found: &Dependencies) -> UserCode {
    if analysis.has_misdeclared_code {
        UserCode::Misdeclared
    } else if found.is_unwatched() || analysis.has_trusted_code {
        UserCode::Unread
    } else {
        UserCode::Plain
    }
}
