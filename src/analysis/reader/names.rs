//! What a name in an expression stands for: the innermost column, then outer columns, then a whole row, then a
//! parameter. A name that is not sure is left to the scan.

use std::rc::Rc;

use sqlparser::ast::{Cte, Ident};

use super::Reader;
use crate::analysis::graph::{ItemId, NodeId};
use crate::analysis::text;

pub const SYSTEM_COLUMNS: [&str; 6] = ["xmin", "tableoid", "ctid", "xmax", "cmin", "cmax"];

#[derive(Clone)]
pub struct NamedItem {
    pub id: ItemId,
    pub name: String,
    pub columns: Vec<(String, NodeId)>,
    /// It may have other columns too.
    pub is_open: bool,
    pub rows: NodeId,
    pub whole_row: NodeId,
}

/// What a FROM makes visible.
#[derive(Clone, Default)]
pub struct Names {
    pub items: Vec<NamedItem>,
    /// As `*` gives them.
    pub columns: Vec<(String, NodeId)>,
    pub is_open: bool,
}

#[derive(Clone, Default)]
pub struct Scope(Option<Rc<(Level, Scope)>>);

pub enum Level {
    From(Names),
    With(CommonTable),
}

#[derive(Clone)]
pub struct CommonTable {
    pub name: String,
    /// `None` inside its own definition.
    pub definition: Option<Rc<Cte>>,
    /// In a WITH RECURSIVE, all of its tables.
    pub siblings: Option<Rc<[Rc<Cte>]>>,
}

/// The parameters and variables of a function.
#[derive(Clone, Default)]
pub struct Variables {
    /// By their names, and by `$1` and so on.
    pub values: Rc<Vec<(String, NodeId)>>,
    /// The function's name and its labels, by which they can be qualified.
    pub qualifiers: Rc<[String]>,
    /// In PL/pgSQL, a setting decides between a column and a variable of one name.
    pub may_win: bool,
}

impl From<NamedItem> for Names {
    fn from(item: NamedItem) -> Self {
        Self { columns: item.columns.clone(), is_open: item.is_open, items: vec![item] }
    }
}

impl Names {
    pub fn and(mut self, other: &Self) -> Self {
        self.items.extend_from_slice(&other.items);
        self.columns.extend_from_slice(&other.columns);
        self.is_open |= other.is_open;
        self
    }
}

impl Variables {
    pub fn get(&self, name: &str) -> Option<NodeId> {
        find(&self.values, name)
    }
}

impl Scope {
    pub fn with(&self, level: Level) -> Self {
        Self(Some(Rc::new((level, self.clone()))))
    }

    pub fn with_names(&self, names: Names) -> Self {
        self.with(Level::From(names))
    }

    /// Each level from the innermost, with the scope around it.
    fn levels(&self) -> impl Iterator<Item = &(Level, Self)> {
        std::iter::successors(self.0.as_deref(), |(_, outer)| outer.0.as_deref())
    }

    fn froms(&self) -> impl Iterator<Item = &Names> {
        self.levels().filter_map(|(level, _)| if let Level::From(names) = level { Some(names) } else { None })
    }

    pub fn item(&self, name: &str) -> Option<&NamedItem> {
        self.froms().flat_map(|names| &names.items).find(|item| item.name == name)
    }

    /// With the scope in which it was defined.
    pub fn common_table(&self, name: &str) -> Option<(&CommonTable, &Self)> {
        self.levels().find_map(|(level, outer)| match level {
            Level::With(table) if table.name == name => Some((table, outer)),
            _ => None,
        })
    }
}

pub fn find(columns: &[(String, NodeId)], name: &str) -> Option<NodeId> {
    columns.iter().find(|(known, _)| known == name).map(|(_, node)| *node)
}

pub fn resolve(reader: &mut Reader, scope: &Scope, idents: &[Ident]) -> NodeId {
    let names: Vec<_> = idents.iter().map(text::name).collect();
    let variables = &reader.context.variables;
    let found = match &names[..] {
        [name] => bare(scope, variables, name),
        [qualifier, name] => qualified(scope, variables, qualifier, name),
        _ => None,
    };
    // Without quotes, such a word is never a column.
    let is_keyword =
        matches!(idents, [only] if only.quote_style.is_none() && super::scan::is_niladic(&names[0]));
    let Some(node) = found.filter(|_| !is_keyword) else { return reader.graph.computed(Vec::new()) };
    idents.iter().for_each(|ident| drop(reader.account(ident)));
    node
}

fn bare(scope: &Scope, variables: &Variables, name: &str) -> Option<NodeId> {
    let variable = variables.get(name);
    let unless_variable = |node| (!variables.may_win || variable.is_none()).then_some(node);
    for names in scope.froms() {
        if let Some(column) = find(&names.columns, name) {
            return unless_variable(column);
        }
        if names.is_open || SYSTEM_COLUMNS.contains(&name) && !names.items.is_empty() {
            return None;
        }
    }
    scope.item(name).map_or(variable, |item| unless_variable(item.whole_row))
}

fn qualified(scope: &Scope, variables: &Variables, qualifier: &str, name: &str) -> Option<NodeId> {
    let is_label = variables.qualifiers.iter().any(|label| label == qualifier);
    let may_be_variable = is_label && variables.get(name).is_some() || variables.get(qualifier).is_some();
    match scope.item(qualifier) {
        Some(_) if variables.may_win && may_be_variable => None,
        Some(item) => find(&item.columns, name),
        // A variable whose name is declared twice is not known, so the label makes no difference.
        None if is_label && variables.get(qualifier).is_none() => variables.get(name),
        None => None,
    }
}
