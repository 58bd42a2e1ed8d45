//! SQL with its names resolved, its views and functions inlined, and all but what matters here left out.
//!
//! A node comes after the nodes that its kind refers to. So one pass in order evaluates them all.

use std::sync::Arc;

use super::facts::{Family, RelationFacts, ValueType};
use super::settings::SettingRead;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

/// Something in a FROM.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ItemId(pub usize);

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub items: Vec<Item>,
    pub filters: Vec<Filter>,
}

pub struct Node {
    pub kind: Kind,
    /// `None` unless its type is of a family. A string that has no type yet has none.
    pub value_type: Option<ValueType>,
    /// What Postgres must evaluate to know it. An answer depends only on the nodes that it needs.
    pub needs: Vec<NodeId>,
    /// It follows from constants and the request's arguments and settings alone.
    pub is_given: bool,
}

pub enum Kind {
    /// Nothing is known of its value.
    Computed,
    /// Which rows a table has.
    Rows(ItemId),
    Column(ItemId, usize),
    WholeRow(ItemId),
    /// It is printed as a trigger would, if it has a type. `None` is NULL.
    Literal(Option<String>),
    /// An argument of the request, by its place.
    Input {
        place: usize,
        default: Option<NodeId>,
    },
    /// Something that the request gives Postgres in a setting.
    Setting(SettingRead),
    /// A text that is read as JSON.
    Parsed(NodeId),
    /// The very value of another node, which is printed alike.
    Same(NodeId),
    /// It is NULL or one of `values`, or an array of those. If it is true, so are the `conditions`.
    OneOf {
        values: Vec<NodeId>,
        conditions: Vec<NodeId>,
    },
    Applied(Operation, NodeId),
    Clock(Option<Shift>),
    /// It is true only if `column` equals `values`, or an element of that.
    Among {
        column: NodeId,
        values: NodeId,
    },
    IsNull(NodeId),
    /// It is true only if all of these are.
    All(Vec<NodeId>),
    Any(Vec<NodeId>),
    /// An IN with the subquery `item`. It is true only if all of `parts` are.
    Member {
        item: ItemId,
        parts: Vec<NodeId>,
    },
    /// A comparison of a table's column with the clock.
    Crossing {
        table: ItemId,
        column: usize,
        shift: Option<Shift>,
    },
    Unwatched(Cause),
}

/// What Postgres is asked to make of a known value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Lower,
    Upper,
    Trim,
    Add(i64),
    ToInteger,
    ToUuid,
}

/// An interval of fixed length that is added to the clock.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shift {
    pub interval: String,
    pub is_subtracted: bool,
}

pub enum Item {
    Table(TableItem),
    /// A subquery, a view or a function. It has an arm for each SELECT of a UNION.
    Derived(Vec<Arm>),
}

pub struct TableItem {
    pub relation: Arc<RelationFacts>,
    pub columns: Vec<NodeId>,
    /// Why it is table-wide, if it turns out to be.
    pub cause: Cause,
}

#[derive(Clone, Default)]
pub struct Arm {
    /// What its own FROM has.
    pub items: Vec<ItemId>,
    pub outputs: Vec<Output>,
    /// These are true if it has a row.
    pub conditions: Vec<NodeId>,
}

#[derive(Clone, Copy)]
pub struct Output {
    pub node: NodeId,
    /// A test of it from outside could as well stand in the arm's own WHERE.
    pub takes_pins: bool,
}

/// The rows of `items` matter only where `condition` is true.
pub struct Filter {
    pub items: Vec<ItemId>,
    pub condition: NodeId,
}

/// Why something is table-wide or unwatched.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    pub reason: Reason,
    pub sql: Arc<str>,
    /// Such as `the view public.offers`.
    pub place: Arc<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    // A table is known, and no pin is.
    NoEquality,
    /// With what a pin cannot pass.
    Barrier(&'static str),
    Unparsed,
    Handler,
    Recursion,
    Trusted,
    NullArgument,

    // Not all that it reads is known.
    Unreadable,
    Writes,
    Clock,
    Unsteady,
    Setting,
    Materialized,
    Foreign,
    Parent,
    System,
    NoTrigger,
    NoRight,
    TooLarge,
}

impl Reason {
    /// Whether some code may have gone unread for it, or may read any setting.
    pub fn may_hide_settings(self) -> bool {
        !matches!(self, Self::Clock | Self::Materialized | Self::NoTrigger | Self::NoRight)
    }

    /// Whether a table that is mentioned so must not be pinned, whatever its conditions say.
    pub fn forbids_pins(self) -> bool {
        matches!(self, Self::Unparsed | Self::Handler | Self::Recursion)
    }
}

impl Graph {
    pub fn add(&mut self, kind: Kind, value_type: Option<ValueType>, needs: Vec<NodeId>) -> NodeId {
        let is_given = match &kind {
            Kind::Literal(_) | Kind::Setting(_) => true,
            Kind::Input { default, .. } => default.is_none_or(|default| self[default].is_given),
            Kind::Same(inner) | Kind::Applied(_, inner) => self[*inner].is_given,
            Kind::OneOf { values, .. } => values.iter().all(|value| self[*value].is_given),
            _ => false,
        };
        self.nodes.push(Node { kind, value_type, needs, is_given });
        NodeId(self.nodes.len() - 1)
    }

    pub fn computed(&mut self, needs: Vec<NodeId>) -> NodeId {
        self.add(Kind::Computed, None, needs)
    }

    pub fn add_item(&mut self, item: Item) -> ItemId {
        self.items.push(item);
        ItemId(self.items.len() - 1)
    }

    pub fn table(&self, item: ItemId) -> Option<&TableItem> {
        let Item::Table(table) = &self.items[item.0] else { return None };
        Some(table)
    }

    pub fn family(&self, node: NodeId) -> Option<Family> {
        self[node].value_type.map(|value_type| value_type.family)
    }

    /// The node that `node` stands for.
    pub fn bare(&self, mut node: NodeId) -> NodeId {
        while let Kind::Same(inner) = self[node].kind {
            node = inner;
        }
        node
    }

    /// The item of which `node` is a bare column.
    pub fn item_of(&self, node: NodeId) -> Option<ItemId> {
        let Kind::Column(item, _) = self[self.bare(node)].kind else { return None };
        Some(item)
    }

    /// `condition` stands where NULL counts as false. There an IN also pins its subquery, which NOT IN never does.
    pub fn add_filter(&mut self, items: &[ItemId], condition: NodeId) {
        self.filters.push(Filter { items: items.to_vec(), condition });
        let mut open = vec![condition];
        while let Some(node) = open.pop() {
            match &self.nodes[node.0].kind {
                Kind::All(parts) | Kind::Any(parts) => open.extend(parts),
                Kind::Member { item, .. } => {
                    self.filters.push(Filter { items: vec![*item], condition: node })
                }
                _ => {}
            }
        }
    }

    /// For each node, whether one of `wanted` needs it.
    pub fn needed_by(&self, wanted: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let (mut is_needed, mut open) = (vec![false; self.nodes.len()], Vec::from_iter(wanted));
        while let Some(node) = open.pop() {
            if !std::mem::replace(&mut is_needed[node.0], true) {
                open.extend(&self[node].needs);
            }
        }
        is_needed
    }
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.0]
    }
}
