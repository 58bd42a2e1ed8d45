//! Applies row security: `(OR of the permissive policies) AND the restrictive`, to each mention that it concerns.

use super::names::NamedItem;
use super::query::Rows;
use super::{Reader, from};
use crate::analysis::facts::{Name, RelationFacts};
use crate::analysis::graph::{Kind, NodeId, Reason};

/// Makes the rows of `item`, which is a mention of `table`, those that the policies show to whoever reads it here.
pub fn apply(reader: &mut Reader, table: &RelationFacts, item: &NamedItem) {
    let Some(users) = reader.facts.users.as_ref().filter(|_| table.policies.is_some()) else { return };
    let Some(role) = users.roles.get(&*reader.context.table_role) else {
        let unknown = reader.unwatched(Reason::Setting, &reader.context.table_role.clone());
        return reader.graph.nodes[item.rows.0].needs.push(unknown);
    };
    let Some(policies) = role.policies_on(table) else { return };
    let (mut permissive, mut all) = (Vec::new(), Vec::new());
    for policy in policies {
        let place = format!("the policy {:?} on {table}", policy.name);
        let condition = condition(reader, place, item, &policy.condition);
        if policy.is_permissive { &mut permissive } else { &mut all }.push(condition);
    }
    all.push(reader.graph.add(Kind::Any(permissive.clone()), None, permissive));
    let shown = reader.graph.add(Kind::All(all.clone()), None, all);
    reader.graph.add_filter(&[item.id], shown);
    reader.graph.nodes[item.rows.0].needs.push(shown);
}

/// A mention of `table` to which no policy applies, and the value of `sql` for its rows.
pub fn part(reader: &mut Reader, table: &Name, sql: &str) -> (NamedItem, NodeId) {
    let item = match reader.named(table).and_then(|named| named.relation.clone()) {
        Some(table) => from::table(reader, &table),
        None => {
            let unknown = reader.unwatched(Reason::Unreadable, &table.1);
            from::derived(reader, Rows::blurred(unknown))
        }
    };
    let part = condition(reader, format!("a policy on {}.{}", table.0, table.1), &item, sql);
    reader.graph.add_filter(&[item.id], part);
    (item, part)
}

fn condition(reader: &mut Reader, place: String, item: &NamedItem, sql: &str) -> NodeId {
    // Its aggregates are none of the query's that reads the table.
    let counts = (reader.aggregates, reader.set_calls);
    let condition = reader.within(reader.printed(place), |reader| reader.condition(item, sql));
    (reader.aggregates, reader.set_calls) = counts;
    condition
}
