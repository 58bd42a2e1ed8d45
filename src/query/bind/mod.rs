//! From a request's parameters to its [`Document`]: each name is looked up, and each limit is applied.

mod arguments;
mod filter;
mod foreign_key;
mod rows;
mod select;

use std::sync::Arc;

use self::rows::with_key;
use super::syntax::{self, Item};
use super::{Argument, Condition, Document, Form, Node, Parameter, Query, Table, parameters};
use crate::config::ResourceConfig;

/// What a request asks of a resource.
pub struct QueryRequest<'a> {
    /// The query string, still percent-encoded.
    pub parameters: &'a str,
    /// The arguments that a POST gives to a function, as a JSON object.
    pub posted: Option<&'a str>,
    pub form: Form,
    pub is_counted: bool,
    /// It wants PostgREST's very answer, or a refusal.
    pub is_compatible: bool,
}

impl<'a> QueryRequest<'a> {
    /// A GET with no headers.
    pub fn new(parameters: &'a str, form: Form) -> Self {
        Self { parameters, posted: None, form, is_counted: false, is_compatible: false }
    }
}

#[derive(Debug)]
pub struct Rejection {
    pub flaw: Flaw,
    /// The flaw may tell of these resources, so it is only for a client that may read them all.
    pub resources: Vec<Arc<ResourceConfig>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A sentence that names the parameter, and says what is allowed.
    Invalid(String),
    /// An embedded resource does not match its table at present, or its foreign key is gone.
    Unserved,
}

impl From<String> for Flaw {
    fn from(sentence: String) -> Self {
        Self::Invalid(sentence)
    }
}

struct Binder<'a> {
    find_table: &'a dyn Fn(&str) -> Option<Arc<Table>>,
    tables: Vec<Arc<Table>>,
    nodes: Vec<Node>,
    /// For each node, the alias and the name by which a parameter may address it. Those of a node beyond a join table
    /// are with the join table's.
    names: Vec<[String; 2]>,
    arguments: Vec<Argument>,
    items: usize,
    conditions: usize,
    is_compatible: bool,
}

/// `find_table` gives the table of a resource by its name, unless that is refused at present.
pub fn bind(
    request: QueryRequest,
    table: &Arc<Table>,
    find_table: &dyn Fn(&str) -> Option<Arc<Table>>,
) -> Result<Query, Rejection> {
    let tables = vec![table.clone()];
    let mut binder = Binder {
        find_table,
        tables,
        nodes: Vec::new(),
        names: Vec::new(),
        arguments: Vec::new(),
        items: 0,
        conditions: 0,
        is_compatible: request.is_compatible,
    };
    if let Err(flaw) = binder.read(&request) {
        return Err(Rejection {
            flaw,
            resources: binder.tables.iter().map(|table| table.resource.clone()).collect(),
        });
    }
    Ok(Query::new(Document::new(
        request.form,
        request.is_counted,
        binder.arguments,
        binder.nodes,
        binder.tables,
    )))
}

pub(super) fn listed(names: &[String]) -> String {
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

impl Binder<'_> {
    fn read(&mut self, request: &QueryRequest) -> Result<(), Flaw> {
        let is_list = matches!(request.form, Form::List | Form::OnlyMatch);
        let (root, mut all) = (self.tables[0].clone(), Vec::from_iter(parameters(request.parameters)));
        if let Some(signature) = &root.signature {
            self.arguments = arguments::take(signature, &mut all, request.posted)?;
        }
        let (selects, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|parameter| parameter.decoded_name() == "select");
        let items = match selects[..] {
            [] | [Parameter { value: "", .. }] => Ok(vec![Item::All]),
            [select] if root.gives_bare_values() && !select.selects_all() => {
                Err("the function's result has no columns to choose from".into())
            }
            [select] => decode(select).and_then(|(_, value)| syntax::select(&value)),
            _ => Err("it is given twice".into()),
        };
        let selected = items.map_err(Flaw::from).and_then(|items| select::add_root(self, items));
        selected.map_err(|flaw| flaw.in_parameter("select"))?;

        let mut given = Vec::new();
        for parameter in others {
            if let Some(signature) = root.signature.as_ref().filter(|signature| !signature.returns_set) {
                let flaw = format!(
                    "{}, and its one result takes no filter, order or limit",
                    arguments::unknown(signature)
                );
                return Err(Flaw::from(flaw).in_parameter(&parameter.decoded_name()));
            }
            // On a row or a batch, only filters and the parameters of embedded lists mean anything.
            let is_meant = is_list || self.is_compatible || parameter.is_filter();
            if !is_meant && !rows::addresses_embedded(self, parameter) {
                continue;
            }
            let (name, value) =
                decode(parameter).map_err(|flaw| Flaw::from(flaw).in_parameter(parameter.name))?;
            rows::apply(self, &name, &value, is_list, &mut given)
                .map_err(|flaw| Flaw::from(flaw).in_parameter(&name))?;
        }
        if let Some(signature) = &root.signature {
            arguments::require_all(signature, &self.arguments)?;
        }
        for node in &mut self.nodes {
            node.conditions = Condition::flattened(std::mem::take(&mut node.conditions));
            node.order = with_key(std::mem::take(&mut node.order), &self.tables[node.table].resource.key);
        }
        rows::check_subqueries(self)?;
        if request.form == Form::OnlyMatch {
            // A second row is enough to tell that there are several.
            self.nodes[0].must_be_whole &= self.nodes[0].limit < 2;
            self.nodes[0].limit = self.nodes[0].limit.min(2);
        }
        Ok(())
    }
}

impl Flaw {
    fn in_parameter(self, name: &str) -> Self {
        match self {
            Self::Invalid(sentence) => Self::Invalid(format!("{name:.64}: {sentence}")),
            Self::Unserved => self,
        }
    }
}

fn decode(parameter: Parameter) -> Result<(String, String), String> {
    parameter
        .decoded()
        .ok_or_else(|| "it is not UTF-8 once its % escapes are decoded. Write % itself as %25".into())
}
