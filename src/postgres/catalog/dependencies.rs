//! Asks the analysis what each kind of read of a resource depends on.

use std::collections::BTreeMap;

use super::policies::RoleAnalysis;
use super::trusted::{self, TrustedTable};
use crate::analysis::{Analysis, Dependencies};
use crate::config::ResourceConfig;
use crate::query::{ListDependencies, ReadDependencies, UserCode};

/// The kinds of read that a resource has.
pub struct ReadKinds<'a> {
    pub resource: &'a ResourceConfig,
    pub trusted: &'a [TrustedTable],
    /// The columns by which a list can be pinned.
    pub pins: &'a [String],
    /// The columns of its foreign keys.
    pub joined: &'a [String],
    /// It needs no tags of the analysis for its own table.
    pub has_own_tags: bool,
}

impl ReadKinds<'_> {
    /// Those of Levee's own role, with those of each of the `roles`.
    pub fn dependencies(&self, own: &Analysis, roles: &[RoleAnalysis]) -> ReadDependencies {
        let mut all = self.of_reader(own, false);
        for RoleAnalysis { role, analysis, passes, .. } in roles {
            let mut found = self.of_reader(analysis, true);
            for pass in passes {
                let of_pass = pass.analysis.solve(pass.column.as_slice()).dependencies(&[], false, true);
                if !of_pass.is_unwatched() {
                    of_pass.settings.iter().for_each(|read| found.settings.add(read));
                    found.reads_clock |= !of_pass.crossings.is_empty();
                    found.passes.insert(pass.column.clone(), of_pass);
                }
            }
            all.by_role.insert(role.clone(), found);
        }
        all
    }

    fn of_reader(&self, analysis: &Analysis, is_user: bool) -> ReadDependencies {
        let Self { resource, has_own_tags, .. } = *self;
        let (key, mut all) = (&resource.key[..], ReadDependencies::default());
        let mut note = |mut found: Dependencies, is_by_key| {
            all.code = all.code.max(user_code(analysis, &found));
            all.settings.needs_all |= found.unwatched.iter().any(|cause| cause.reason.may_hide_settings());
            found.settings.iter().for_each(|read| all.settings.add(read));
            all.on_trust.extend(trusted::add_to(&mut found, self.trusted, analysis, is_by_key));
            all.reads_clock |= !found.crossings.is_empty();
            all.unwatched.extend(found.unwatched.iter().cloned());
            found
        };
        let shown = [key, &resource.columns, resource.owner.as_slice(), self.joined].concat();
        let (mut by_key, mut names_every_key) = (Dependencies::default(), false);
        if !key.is_empty() {
            let solution = analysis.solve(key);
            by_key = note(solution.dependencies(&shown, true, has_own_tags), true);
            names_every_key = note(solution.dependencies(key, true, has_own_tags), true).is_only_by_key();
        }

        // A policy may pin a user's list where the request does not, which the table's own tags cannot.
        let lists_have_own_tags = has_own_tags && !is_user;
        // The tags of its keys stand for the rows that a list shows. Without keys, the list depends on all of that itself.
        let mut deciding = key.to_vec();
        let (mut groups, listed) = (BTreeMap::<_, Vec<String>>::new(), resource.listed_columns());
        deciding.extend(self.joined.iter().filter(|name| !listed.contains(name.as_str())).cloned());
        for name in listed.into_iter().filter(|_| !lists_have_own_tags) {
            groups.entry(resource.update_group(name).name()).or_default().push(name.into());
        }
        if key.is_empty() {
            deciding = [shown, std::mem::take(&mut groups).into_values().flatten().collect()].concat();
        }
        let mut lists = BTreeMap::new();
        for pin in self.pins.iter().map(Some).chain([None]).filter(|_| resource.has_lists()) {
            let pinned = Vec::from_iter(pin.cloned());
            let solution = analysis.solve(&pinned);
            let mut with = |more: &[String]| {
                note(
                    solution.dependencies(&[&deciding, &pinned, more].concat(), false, lists_have_own_tags),
                    false,
                )
            };
            let by_group = groups.iter().map(|(name, members)| ((*name).to_owned(), with(members))).collect();
            lists.insert(pin.cloned(), ListDependencies { rows: with(&[]), by_group });
        }

        let mut embedded = BTreeMap::new();
        if !self.joined.is_empty() {
            for pin in self.joined.iter().filter(|_| is_user && has_own_tags).map(Some).chain([None]) {
                let found = analysis.solve(&Vec::from_iter(pin.cloned())).dependencies(
                    &deciding,
                    false,
                    has_own_tags,
                );
                embedded.insert(pin.cloned(), note(found, false));
            }
        }
        ReadDependencies { by_key, lists, embedded, names_every_key, ..all }
    }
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
