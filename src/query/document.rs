//! What a query asks for, with every name and value checked. Its JSON form is its canonical form.
//!
//! It holds no ids and no scopes, so one document serves every row and every reader.

use std::sync::{Arc, OnceLock};

use serde::Serialize;

use super::{Argument, Condition, Operand, Table, outline};
use crate::admission::TableId;
use crate::config::{Access, CachePolicy, ResourceConfig};
use crate::model::{Consistency, Freshness, ResourceId, Tag};

#[derive(Debug, Serialize)]
pub struct Document {
    pub form: Form,
    pub is_counted: bool,
    /// One for each parameter of a function.
    pub arguments: Vec<Argument>,
    /// The resource that the path names, and then those that are embedded, each after its parent.
    pub nodes: Vec<Node>,
    /// Each table that a node reads, once.
    pub tables: Vec<Arc<Table>>,
    /// The ids of their resources.
    #[serde(skip)]
    pub resources: Vec<ResourceId>,
    /// The tables that its statement locks.
    #[serde(skip)]
    pub locked: Vec<TableId>,
    /// These stand for every change that can alter the answer, whichever that turns out to be.
    #[serde(skip)]
    pub widest_tags: Vec<Tag>,
    #[serde(skip)]
    pub purge_tags: Vec<Tag>,
    /// The strictest of the resources' settings.
    #[serde(skip)]
    pub cache: CachePolicy,
    #[serde(skip)]
    pub freshness: Freshness,
    #[serde(skip)]
    pub consistency: Consistency,
    /// An argument may stand for a time such as `now`, so the answer can change while no row does.
    #[serde(skip)]
    pub may_name_the_clock: bool,
    /// Roughly the memory that it takes.
    #[serde(skip)]
    pub weight: usize,
    #[serde(skip)]
    outline: OnceLock<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub enum Form {
    /// An array of the rows that match.
    List,
    /// The one row that matches, as an object.
    OnlyMatch,
    /// The row that has the query's one id.
    Row,
    /// An array with a row or `null` for each of the query's ids.
    Batch,
    /// Whether the pass for the node's one column, or for none, holds for each of the query's ids.
    Pass,
    /// The one result of a function that returns no set.
    Result,
}

/// The rows of one resource in a document.
#[derive(Debug, Serialize)]
pub struct Node {
    /// Its place among the document's tables.
    pub table: usize,
    /// `None` for the first node.
    pub join: Option<Join>,
    pub members: Vec<Member>,
    /// What its members show, each once.
    pub columns: Vec<Operand>,
    pub presence: Presence,
    /// All must hold.
    pub conditions: Vec<Condition>,
    /// It ends with the columns of the key, so pages neither overlap nor skip.
    pub order: Vec<Sort>,
    pub limit: u32,
    pub offset: u32,
    /// Its limit is `max_rows`, and its client would take a list that stops there for the whole.
    pub must_be_whole: bool,
}

/// How the rows of a node appear in the reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Presence {
    Shown,
    /// It is a join table. Each of its rows is shown as the row of the next node that it leads to.
    PassedThrough,
    /// They are not loaded, and can only decide the rows or the order of their parent.
    Hidden,
}

/// How the rows of a node belong to those of its parent.
#[derive(Debug, Serialize)]
pub struct Join {
    pub parent: usize,
    pub parent_columns: Vec<String>,
    pub columns: Vec<String>,
    /// The foreign key references `columns`. Otherwise it references `parent_columns`.
    pub is_referenced: bool,
    /// A parent has at most one, which is shown as an object.
    pub is_to_one: bool,
    /// The columns of both sides have one spelling, so a change can be told by their values.
    pub has_one_spelling: bool,
}

/// A member of the JSON object that a row is shown as.
#[derive(Debug, Serialize)]
pub struct Member {
    /// As JSON, with its quotes.
    pub name: String,
    pub content: Content,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub enum Content {
    /// A place among the node's columns.
    Column(usize),
    /// A place among the document's nodes.
    Embedded(usize),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Sort {
    /// The embedded node whose one row has the operand, unless the sorted row has it itself.
    pub embedded: Option<usize>,
    pub operand: Operand,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

impl Node {
    pub(super) fn new(table: usize, join: Option<Join>, limit: u32) -> Self {
        let (members, columns, conditions, order) = Default::default();
        let presence = Presence::Shown;
        Self {
            table,
            join,
            members,
            columns,
            presence,
            conditions,
            order,
            limit,
            offset: 0,
            must_be_whole: false,
        }
    }

    /// The embedded nodes that its conditions test. Each comes as often as it is tested.
    pub fn tested(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().flat_map(Condition::tests).filter_map(|test| match test {
            Condition::Embeds(child) => Some(*child),
            _ => None,
        })
    }

    /// The same with those that decide its order.
    pub fn deciding(&self) -> Vec<usize> {
        self.tested().chain(self.order.iter().filter_map(|sort| sort.embedded)).collect()
    }
}

impl Document {
    pub(super) fn new(
        form: Form,
        is_counted: bool,
        arguments: Vec<Argument>,
        nodes: Vec<Node>,
        tables: Vec<Arc<Table>>,
    ) -> Self {
        let resources = || tables.iter().map(|table| &table.resource);
        let is_strict = resources().any(|resource| resource.consistency == Consistency::Strict);
        let parameters = tables[0].signature.iter().flat_map(|signature| &signature.parameters);
        Self {
            may_name_the_clock: parameters
                .zip(&arguments)
                .any(|(it, argument)| it.may_name_the_clock(argument)),
            form,
            is_counted,
            arguments,
            nodes,
            resources: resources().map(|resource| resource.id).collect(),
            locked: tables.iter().flat_map(|table| &table.locked).copied().collect(),
            widest_tags: resources().map(|resource| resource.tags.any_row()).collect(),
            purge_tags: resources().map(|resource| resource.tags.purges().only_tag()).collect(),
            cache: resources()
                .map(|resource| resource.cache)
                .reduce(CachePolicy::stricter)
                .unwrap_or_default(),
            freshness: resources().all(|resource| resource.freshness.polls_show_all()).into(),
            consistency: if is_strict { Consistency::Strict } else { Consistency::Bounded },
            weight: 0,
            outline: OnceLock::new(),
            tables,
        }
    }

    /// Its URL, without anything that a client made up.
    pub fn outline(&self) -> &Arc<str> {
        self.outline.get_or_init(|| outline::of(self).into())
    }

    pub fn root(&self) -> &Node {
        &self.nodes[0]
    }

    pub fn table(&self, node: &Node) -> &Table {
        &self.tables[node.table]
    }

    pub fn configs(&self) -> impl Iterator<Item = &Arc<ResourceConfig>> {
        self.tables.iter().map(|table| &table.resource)
    }

    /// The nodes whose rows are loaded for those of the one at `parent`, each with its place and its join.
    pub fn children(&self, parent: usize) -> impl Iterator<Item = (usize, &Node, &Join)> {
        let joined = self
            .nodes
            .iter()
            .enumerate()
            .filter_map(|(place, node)| Some((place, node, node.join.as_ref()?)));
        joined.filter(move |(_, node, join)| join.parent == parent && node.presence != Presence::Hidden)
    }

    /// Whether its rows are found by what they hold, and not by their keys.
    pub fn is_list(&self) -> bool {
        matches!(self.form, Form::List | Form::OnlyMatch | Form::Result)
    }

    pub fn is_public(&self) -> bool {
        self.configs().all(|resource| resource.read == Access::Public)
    }
}
