//! Which foreign keys an embedding follows: one, or the two of a join table.

use std::sync::Arc;

use super::{Binder, Flaw, listed};
use crate::config::Access;
use crate::query::table::links;
use crate::query::{End, Link, Table};

/// One foreign key, followed from `own_end` to the `other_end` in `table`.
#[derive(Clone)]
pub(super) struct Hop {
    pub table: Arc<Table>,
    pub own_end: Link,
    pub other_end: Link,
}

/// How the rows of an embedded table are reached.
pub(super) struct Way {
    pub to_join_table: Option<Hop>,
    pub last: Hop,
    /// The table references itself.
    is_within_table: bool,
}

/// `name` is a resource that `own` may embed, or its foreign key's column or constraint. Each of the `hints` names a
/// column, a constraint or a join table on the way.
pub(super) fn choose_way(
    binder: &mut Binder,
    own: &Table,
    name: &str,
    hints: &[String],
) -> Result<Way, Flaw> {
    let mut named = all_ways(binder, own, name);
    named.retain(|way| way.has_name(name));
    if named.is_empty() {
        return Err(no_way(binder, own, name));
    }
    let choices: Vec<_> = named.iter().map(Way::spelled).collect();
    let hops = named.iter().flat_map(|way| way.to_join_table.iter().chain([&way.last]));
    let told_of: Vec<_> = hops.map(|hop| hop.table.clone()).collect();

    named.retain(|way| hints.iter().all(|hint| way.has_hint(hint)));
    if !binder.is_compatible {
        let best = named.iter().map(|way| way.remoteness(name, hints)).min();
        named.retain(|way| Some(way.remoteness(name, hints)) == best);
    }
    // Two resources may serve one table.
    named.dedup_by_key(|way| way.foreign_keys());
    if named.len() != 1 {
        binder.tables.extend(told_of);
        return Err(
            format!("say which foreign key {name:.64} follows, as one of {}", choices.join(", ")).into()
        );
    }
    let way = named.swap_remove(0);
    if binder.is_compatible && !way.is_as_in_postgrest(name, hints) {
        binder.tables.extend(told_of);
        return Err(format!("PostgREST would not embed {name:.64} in the same way").into());
    }
    Ok(way)
}

/// All that follow one foreign key, and those across a join table to the resource `far`.
fn all_ways(binder: &Binder, own: &Table, far: &str) -> Vec<Way> {
    let hops = |from: &Table, to: &Arc<Table>| -> Vec<Hop> {
        let hop = |(own_end, other_end): (&Link, &Link)| Hop {
            table: to.clone(),
            own_end: own_end.clone(),
            other_end: other_end.clone(),
        };
        links(from, to).map(hop).collect()
    };
    let is_of_join_table = |end: &Link| end.end == End::Referencing && end.is_in_primary_key;
    let (far, mut ways) =
        ((binder.find_table)(far).filter(|far| far.resource.id != own.resource.id), Vec::new());
    let embedded = own.resource.embed.iter().filter_map(|name| (binder.find_table)(name));
    for first in embedded.flat_map(|table| hops(own, &table)) {
        let leads_on = |far: &&Arc<Table>| {
            is_of_join_table(&first.other_end) && first.table.resource.embed.contains(&far.resource.name)
        };
        for last in far.iter().filter(leads_on).flat_map(|far| hops(&first.table, far)) {
            if is_of_join_table(&last.own_end) && last.own_end.id != first.other_end.id {
                ways.push(Way { to_join_table: Some(first.clone()), last, is_within_table: false });
            }
        }
        let is_within_table = own.links.iter().any(|link| link.is_other_end_of(&first.own_end));
        ways.push(Way { to_join_table: None, last: first, is_within_table });
    }
    ways
}

fn no_way(binder: &mut Binder, own: &Table, name: &str) -> Flaw {
    let resource = &own.resource;
    if resource.embed.iter().any(|embedded| embedded == name) {
        match (binder.find_table)(name) {
            Some(_) if resource.embeds_all => {}
            found => {
                binder.tables.extend(found);
                return Flaw::Unserved;
            }
        }
    }
    let may_be_named = |table: &Arc<Table>| {
        [Access::Public, resource.read].contains(&table.resource.read) && links(own, table).next().is_some()
    };
    let tables = resource.embed.iter().filter_map(|embedded| (binder.find_table)(embedded));
    let names: Vec<_> = tables.filter(may_be_named).map(|table| table.resource.name.clone()).collect();
    format!("{} cannot embed \"{name:.64}\". It can embed {}", resource.name, listed(&names)).into()
}

fn references_by(link: &Link, column: &str) -> bool {
    link.end != End::Referenced && link.columns == [column]
}

impl Way {
    fn leads_to(&self, name: &str) -> bool {
        self.last.table.resource.name == name
    }

    fn has_name(&self, name: &str) -> bool {
        let Hop { own_end, other_end, .. } = &self.last;
        match self.to_join_table {
            Some(_) => self.leads_to(name),
            // The table's name means the children, and the column means the parent.
            None if self.is_within_table && self.leads_to(name) => other_end.end != End::Referenced,
            None if self.is_within_table => references_by(own_end, name),
            None => self.leads_to(name) || own_end.columns == [name] || own_end.constraint == name,
        }
    }

    fn has_hint(&self, hint: &str) -> bool {
        let Hop { own_end, other_end, .. } = &self.last;
        match &self.to_join_table {
            Some(first) => first.table.resource.name == hint,
            None => own_end.constraint == hint || own_end.columns == [hint] || other_end.columns == [hint],
        }
    }

    /// Where several ways fit, the least counts. A name is first a resource's and then a referencing column's.
    fn remoteness(&self, name: &str, hints: &[String]) -> [bool; 4] {
        let Hop { own_end, other_end, .. } = &self.last;
        let names_the_key = |hint: &String| {
            own_end.constraint == *hint || references_by(own_end, hint) || references_by(other_end, hint)
        };
        [
            self.to_join_table.is_some(),
            !self.leads_to(name),
            !self.leads_to(name) && !references_by(own_end, name),
            !hints.iter().all(names_the_key),
        ]
    }

    fn is_as_in_postgrest(&self, name: &str, hints: &[String]) -> bool {
        let Hop { own_end, other_end, .. } = &self.last;
        let is_one_to_one = [own_end.end, other_end.end].contains(&End::UniquelyReferencing);
        let takes_hints = match hints {
            [] => true,
            [hint] => self.leads_to(name) && (!self.is_within_table || other_end.columns == [hint.as_str()]),
            _ => false,
        };
        takes_hints && !other_end.is_unique_by_part && !(self.is_within_table && is_one_to_one)
    }

    fn foreign_keys(&self) -> (Option<i64>, i64) {
        (self.to_join_table.as_ref().map(|first| first.own_end.id), self.last.own_end.id)
    }

    /// With the hint that chooses it.
    fn spelled(&self) -> String {
        let Hop { table, own_end, other_end } = &self.last;
        let referencing = if own_end.end == End::Referenced { other_end } else { own_end };
        let hint = match (&self.to_join_table, &referencing.columns[..]) {
            (Some(first), _) => &first.table.resource.name,
            (None, [column]) => column,
            (None, _) => &referencing.constraint,
        };
        format!("{}!{hint}", table.resource.name)
    }
}
