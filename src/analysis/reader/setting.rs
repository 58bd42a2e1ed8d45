//! Follows the settings that a request gives, and the members that are taken from those that hold JSON.
//!
//! A node for a member does not need the node for the whole. So if SQL takes only the claim `sub`, its answer depends
//! on no other claim.

use super::{Reader, types};
use crate::analysis::facts::Family;
use crate::analysis::graph::{Graph, Kind, NodeId};
use crate::analysis::settings::SettingRead;

/// The nodes that one walk may visit. A value can be used twice on each of many levels.
const MOST_STEPS: usize = 64;

/// A call of `current_setting`, if it names a setting that the request gives.
pub fn call(reader: &mut Reader, arguments: &[NodeId]) -> Option<NodeId> {
    let (name, others) = arguments.split_first()?;
    let name = text(&reader.graph, *name)?.to_ascii_lowercase();
    reader.facts.users.as_ref().filter(|users| users.gives(&name))?;
    reader.has_misdeclared_code |= reader.context.is_immutable;
    let read = SettingRead { name, path: Vec::new() };
    Some(reader.graph.add(Kind::Setting(read), Some(Family::Text.scalar()), others.to_vec()))
}

/// `json -> name` or `json ->> name`, as `family` says, if that is a member of a setting.
pub fn member(reader: &mut Reader, json: NodeId, name: NodeId, family: Family) -> Option<NodeId> {
    let graph = &reader.graph;
    let is_text = types::is_untyped(reader, name) || graph.family(name) == Some(Family::Text);
    let name =
        text(graph, name).filter(|_| is_text && graph[json].value_type == Some(Family::Json.scalar()))?;
    let (mut reads, mut needs, mut open) = (Vec::new(), Vec::new(), vec![json]);
    for _ in 0..MOST_STEPS {
        let Some(node) = open.pop() else { break };
        let values = match &graph[node].kind {
            // A member that was taken as text may be a string with other JSON in it.
            Kind::Setting(read) if read.path.is_empty() || graph.family(node) == Some(Family::Json) => {
                reads.push(SettingRead {
                    name: read.name.clone(),
                    path: [&read.path[..], &[name.into()]].concat(),
                });
                Vec::new()
            }
            Kind::Literal(_) if has_no_members(graph, node) => Vec::new(),
            Kind::Same(inner) | Kind::Parsed(inner) => vec![*inner],
            Kind::OneOf { values, .. } => values.clone(),
            _ => return None,
        };
        // What else it needs still counts. A value that it needs twice is also compared as a whole.
        let mut others = graph[node].needs.clone();
        for value in &values {
            others.iter().position(|other| other == value).map(|place| others.remove(place));
        }
        needs.extend(others);
        open.extend(values);
    }
    if !open.is_empty() || reads.is_empty() {
        return None;
    }
    let member = |read| reader.graph.add(Kind::Setting(read), Some(family.scalar()), Vec::new());
    let members: Vec<_> = reads.into_iter().map(member).collect();
    Some(types::one_of(reader, &members, needs))
}

/// Whether it is a constant from which no member can be taken.
pub fn has_no_members(graph: &Graph, node: NodeId) -> bool {
    matches!(&graph[graph.bare(node)].kind, Kind::Literal(text) if matches!(text.as_deref(), None | Some("" | "{}")))
}

fn text(graph: &Graph, node: NodeId) -> Option<&str> {
    let Kind::Literal(text) = &graph[graph.bare(node)].kind else { return None };
    text.as_deref()
}
