//! The one statement that answers a query. It is built from the checked tree, and every value is bound.
//!
//! Each node of the document is a subquery in a WITH, joined to its parent's. The rows of all come back
//! flat, after a first row that says who answered:
//!
//! | node | parent | values | logged |
//! |---|---|---|---|
//! | -1 | the count | `levee.server()` | whether the tables are as inspected |
//! | its place | the number of its parent row, from 1 | its columns as JSON | what its tags are made of |

use std::sync::Arc;

use super::filter;
use super::values::{Bindings, Bound, Doubtful};
use crate::limits::MOST_ROWS;
use crate::postgres::capture::printed;
use crate::postgres::{Shape, ValueForm, quote};
use crate::query::{
    Argument, Condition, FIELD_SEPARATOR, Form, Join, Node, Operand, Presence, Query, Sort, Test, Truth,
    row_tags,
};

/// The first row, the one that shows a next page, and one more than a reply may hold.
const MOST_SENT: usize = MOST_ROWS + 3;

/// Any role can ask for it, and it differs between any two databases that run.
pub const SERVER_IDENTITY: &str = "pg_catalog.concat(extract(epoch FROM pg_catalog.pg_postmaster_start_time()), pg_catalog.current_database())";

pub struct Statement {
    pub sql: String,
    pub values: Vec<Bound>,
    pub doubtful: Vec<Doubtful>,
}

struct Builder<'a> {
    query: &'a Query,
    /// One for each of the document's tables.
    shapes: &'a [Arc<Shape>],
    bindings: Bindings,
}

impl Statement {
    pub fn new(query: &Query, shapes: &[Arc<Shape>]) -> Self {
        let mut builder = Builder { query, shapes, bindings: Bindings::default() };
        let (mut nodes, mut selects, mut count) = (Vec::new(), Vec::new(), "NULL::int8".to_owned());
        for (place, node) in query.document.nodes.iter().enumerate() {
            if node.presence == Presence::Hidden {
                continue;
            }
            let rows = builder.rows(node);
            if place == 0 && query.document.is_counted {
                count = format!("(SELECT count(*) {rows})");
            }
            let is_pass = query.document.form == Form::Pass;
            let select = if is_pass { builder.pass(node) } else { builder.node(place, node, &rows) };
            nodes.push(format!("levee_{place} AS ({select})"));
            selects
                .push(format!("SELECT {place}, levee_parent, levee_values, levee_logged FROM levee_{place}"));
        }
        let mut tests: Vec<_> = shapes.iter().map(|shape| shape.load.is_as_inspected.clone()).collect();
        // So that a bad value fails the statement whichever rows there are.
        let Bindings { values, doubtful, readings } = builder.bindings;
        if !readings.is_empty() {
            let is_null = readings.iter().map(|reading| format!("num_nulls({reading})"));
            tests.insert(0, format!("{} = 0", Vec::from_iter(is_null).join(" + ")));
        }
        // Postgres checks the right to use a schema only when it prepares a statement, so each role has its own.
        let greeting = match &query.identity {
            Some(identity) => format!("{SERVER_IDENTITY} AS {}", quote::ident(&identity.role)),
            None => "levee.server()".into(),
        };
        let sql = format!(
            "WITH {} SELECT /* levee query */ -1, {count}, {greeting}, ({})::text UNION ALL {} LIMIT {MOST_SENT}",
            quote::list(nodes),
            tests.join(" AND "),
            selects.join(" UNION ALL ")
        );
        Self { sql, values, doubtful }
    }
}

impl<'a> Builder<'a> {
    fn shape(&self, node: &Node) -> &'a Shape {
        &self.shapes[node.table]
    }

    /// The FROM and WHERE of the rows that `node` may hold, whatever their parent.
    fn rows(&mut self, node: &Node) -> String {
        let shape = self.shape(node);
        // These hide rows from the reader, whatever the request says.
        let mut visible = Vec::new();
        if let Some(least) = shape.table.resource.min_id {
            visible.push(format!("{} >= {least}", shape.target.column(&shape.target.key[0])));
        }
        for of_scope in &self.query.conditions(node)[node.conditions.len()..] {
            visible.push(self.whole_condition(shape, of_scope));
        }
        if let Some(filter) = shape.target.filter() {
            // The line ends close any comment in it.
            let test = format!("(\n{filter}\n)");
            let may_test_for_null = filter.contains("NOT ") && filter.contains(" NULL");
            visible.push(if may_test_for_null { shape.not_null_test(test) } else { test });
        }
        let mut tests = vec![shape.not_null_test(shape.target.has_key())];
        for condition in &node.conditions {
            let test = self.whole_condition(shape, condition);
            // Postgres tests in any order, except within a CASE.
            let needs_guard = !visible.is_empty() && condition.may_fail(&shape.table);
            tests.push(if needs_guard {
                format!("CASE WHEN {} THEN {test} END", visible.join(" AND "))
            } else {
                test
            });
        }
        tests.extend(visible);
        format!("FROM {} WHERE {}", self.relation(shape), tests.join(" AND "))
    }

    /// A table or a view, or the call of a function.
    fn relation(&mut self, shape: &Shape) -> String {
        let Some(signature) = &shape.table.signature else { return shape.target.relation() };
        let (parameters, mut given) = (signature.parameters.iter().zip(&shape.parameters), Vec::new());
        for ((parameter, column), argument) in parameters.zip(&self.query.document.arguments) {
            let (value, text_type) = match argument {
                Argument::LeftOut => continue,
                Argument::Null => {
                    given.push((parameter, format!("NULL::{}", column.type_sql)));
                    continue;
                }
                Argument::One(value) => (Bound::Text(value.clone()), "text"),
                Argument::Array(values) => (Bound::Texts(values.clone()), "text[]"),
            };
            let reading = |value: &str| format!("{value}::{text_type}::{}", column.type_under_domains());
            let read = self.bindings.read(&parameter.name, &parameter.kind, value, &reading);
            given.push((parameter, column.assigned(&read)));
        }
        shape.target.call(given.into_iter())
    }

    fn node(&mut self, place: usize, node: &Node, rows: &str) -> String {
        let (document, shape) = (&self.query.document, self.shape(node));
        let of_row = |name: &str| format!("levee_row.{}", quote::ident(name));
        let mut needed: Vec<&String> = node.columns.iter().map(|operand| &operand.column).collect();

        let json = |operand: &Operand| {
            let cast = operand.whole_column().map_or("", |name| shape.target.cast(name));
            format!("to_json({}{cast})", self.operand(shape, of_row(&operand.column), operand))
        };
        let values = format!(
            "array_to_string(ARRAY[{}]::json[], chr({}), 'null') AS levee_values",
            quote::list(node.columns.iter().map(json)),
            u32::from(FIELD_SEPARATOR)
        );
        let tagged: Vec<_> =
            row_tags(self.query, place).into_iter().flat_map(|(.., columns)| columns).collect();
        let logged = printed("levee_row", tagged.iter().filter_map(|name| shape.column(name)));
        needed.extend(tagged);
        let mut outputs = vec![values, format!("{logged}::text AS levee_logged")];
        for (child, _, join) in document.children(place) {
            for (nth, name) in join.parent_columns.iter().enumerate() {
                outputs.push(format!("{} AS levee_link_{child}_{nth}", of_row(name)));
                needed.push(name);
            }
        }
        if document.children(place).next().is_some() {
            outputs.push("row_number() OVER () AS levee_number".into());
        }
        needed.sort();
        needed.dedup();
        let select =
            format!("SELECT {} {rows}", quote::list(needed.iter().map(|name| shape.target.column(name))));
        let (parent, from) = self.source(place, node, &select);
        format!("SELECT {parent} AS levee_parent, {} FROM {from}", quote::list(outputs))
    }

    /// One row if the pass holds for each of the query's ids. It names the table too, for Postgres to check the user's
    /// rights on that and on all that its policies read.
    fn pass(&mut self, node: &Node) -> String {
        let (shape, role) =
            (self.shape(node), self.query.identity.as_ref().map_or("", |identity| &identity.role));
        let (target, name) = (&shape.target, node.columns.first().map(|operand| &operand.column));
        let pass = shape.table.roles.get(role).and_then(|rules| rules.passes.get(&name.cloned()));
        let rows = name.and_then(|name| shape.column(name)).map_or(String::new(), |column| {
            let values =
                self.bindings.bind(Bound::Texts(self.query.ids.iter().map(ToString::to_string).collect()));
            let value = column.assigned(&format!("levee_value::{}", column.type_under_domains()));
            let collate =
                column.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            format!(
                "{value}{collate} AS {} FROM unnest({values}::text[]) levee_value",
                quote::ident(&column.name)
            )
        });
        format!(
            "SELECT 1::int8 AS levee_parent, '' AS levee_values, '' AS levee_logged \
             WHERE (SELECT count(*) FROM (SELECT FROM {} LIMIT 0) levee_none) = 0 \
             AND (SELECT bool_and(({}) IS TRUE) FROM (SELECT {rows}) AS {})",
            target.relation(),
            pass.map_or("false", String::as_str),
            quote::ident(&target.table)
        )
    }

    /// The number of a row's parent, and the FROM that gives the rows of `select` as `levee_row`.
    fn source(&mut self, place: usize, node: &Node, select: &str) -> (&'static str, String) {
        let (document, shape) = (&self.query.document, self.shape(node));
        let Some(join) = &node.join else {
            let ids: Vec<_> = self.query.ids.iter().map(ToString::to_string).collect();
            // A second row shows that a key is ambiguous, and one more than the limit that there is a next page.
            return match &document.form {
                Form::List | Form::OnlyMatch | Form::Result => {
                    ("1::int8", format!("({select} {}) levee_row", self.page(node, node.limit + 1)))
                }
                Form::Row | Form::Pass => {
                    let key = self.bindings.bind(Bound::Text(ids.concat()));
                    (
                        "1::int8",
                        format!("({select} AND {} LIMIT 2) levee_row", shape.target.has_the_key(&key)),
                    )
                }
                Form::Batch => {
                    let keys = self.bindings.bind(Bound::Texts(ids));
                    let from = format!(
                        "unnest({keys}::text[]) WITH ORDINALITY levee_above (levee_key, levee_number), \
                         LATERAL ({select} AND {} LIMIT 2) levee_row",
                        shape.target.has_the_key("levee_above.levee_key")
                    );
                    ("levee_above.levee_number", from)
                }
            };
        };
        let above = |nth: usize| format!("levee_above.levee_link_{place}_{nth}");
        let joined = self.joined(node, join, |nth| shape.target.column(&join.columns[nth]), above);
        // A row past the limit shows that the list is not whole.
        let limit = node.limit + u32::from(node.must_be_whole);
        let page = if join.is_to_one { "LIMIT 1".into() } else { self.page(node, limit) };
        let shown =
            if join.parent == 0 && document.is_list() { document.root().limit as usize } else { MOST_ROWS };
        let from = format!(
            "levee_{} levee_above, LATERAL ({select} AND {joined} {page}) levee_row WHERE levee_above.levee_number <= {shown} LIMIT {}",
            join.parent,
            MOST_ROWS + 1
        );
        ("levee_above.levee_number", from)
    }

    /// Holds for a row of `node` and its parent. `own` and `parents` give the joined columns of each, by their places.
    fn joined(
        &self,
        node: &Node,
        join: &Join,
        own: impl Fn(usize) -> String,
        parents: impl Fn(usize) -> String,
    ) -> String {
        let (shape, parent) = (self.shape(node), self.shape(&self.query.document.nodes[join.parent]));
        let mut tests = Vec::new();
        for (nth, (name, parent_name)) in join.columns.iter().zip(&join.parent_columns).enumerate() {
            let (Some(column), Some(above)) = (shape.column(name), parent.column(parent_name)) else {
                return "false".into();
            };
            // Where the two differ in type, a foreign key compares them as the one that it references.
            let (referenced, referencing) =
                if join.is_referenced { (column, above) } else { (above, column) };
            let (own, theirs) = (referenced.comparable(&own(nth)), referenced.comparable(&parents(nth)));
            let collate = referenced.collate_join(referencing, column);
            tests.push(format!("{own} {} {theirs}{collate}", referenced.operator("=")));
        }
        tests.join(" AND ")
    }

    /// A subquery for the rows of the node at `place` that belong to the parent's row at hand, with their `operand`.
    /// They get a name of their own, as the parent may be of the same table.
    fn embedded(&mut self, place: usize, operand: Option<&Operand>) -> String {
        let nodes = &self.query.document.nodes;
        let (node, shape) = (&nodes[place], self.shape(&nodes[place]));
        let Some(join) = &node.join else { return "SELECT NULL".into() };
        let value =
            operand.map_or("NULL".into(), |it| self.operand(shape, shape.target.column(&it.column), it));
        let links = join
            .columns
            .iter()
            .enumerate()
            .map(|(nth, name)| format!("{} AS levee_{nth}", shape.target.column(name)));
        let parents = |nth: usize| self.shape(&nodes[join.parent]).target.column(&join.parent_columns[nth]);
        let joined = self.joined(node, join, |nth| format!("levee_inner.levee_{nth}"), parents);
        format!(
            "SELECT levee_inner.levee_value FROM (SELECT {value} AS levee_value, {} {}) levee_inner WHERE {joined}",
            quote::list(links),
            self.rows(node)
        )
    }

    /// `value` is the whole column of `operand`.
    fn operand(&mut self, shape: &Shape, value: String, operand: &Operand) -> String {
        match shape.column(&operand.column) {
            Some(column) => self.bindings.operand(value, column, operand),
            None => value,
        }
    }

    /// The offset is bound, so that all later pages share a prepared statement. The planner needs the limit.
    fn page(&mut self, node: &Node, limit: u32) -> String {
        let shape = self.shape(node);
        let sort = |Sort { embedded, operand, is_descending, has_nulls_first }: &Sort| {
            let value = match embedded {
                Some(child) => format!("({} LIMIT 1)", self.embedded(*child, Some(operand))),
                None => self.operand(shape, shape.target.column(&operand.column), operand),
            };
            let direction = if *is_descending { "DESC" } else { "ASC" };
            format!("{value} {direction} NULLS {}", if *has_nulls_first { "FIRST" } else { "LAST" })
        };
        let sorts = quote::list(node.order.iter().map(sort));
        let offset =
            if node.offset == 0 { "0".into() } else { self.bindings.bind(Bound::Number(node.offset.into())) };
        let order = if node.order.is_empty() { "" } else { "ORDER BY" };
        format!("{order} {sorts} LIMIT {limit} OFFSET {offset}")
    }

    fn whole_condition(&mut self, shape: &Shape, condition: &Condition) -> String {
        let test = self.condition(shape, condition, false);
        let is_hidden = shape.may_hide_not_null() && !matches!(condition, Condition::Test { .. });
        if is_hidden { format!("({test}) IS TRUE") } else { test }
    }

    /// `is_negated` says that it stands under an odd number of NOTs.
    fn condition(&mut self, shape: &Shape, condition: &Condition, is_negated: bool) -> String {
        let mut join = |parts: &[Condition], word: &str, of_none: &str| {
            let parts: Vec<_> = parts.iter().map(|part| self.condition(shape, part, is_negated)).collect();
            if parts.is_empty() { of_none.into() } else { format!("({})", parts.join(word)) }
        };
        let is_composite = |operand: &Operand| {
            shape.column(&operand.column).is_some_and(|column| matches!(column.form, ValueForm::Composite(_)))
        };
        match condition {
            Condition::All(parts) => join(parts, " AND ", "true"),
            Condition::Any(parts) => join(parts, " OR ", "false"),
            Condition::Not(inner) => format!("NOT ({})", self.condition(shape, inner, !is_negated)),
            Condition::Embeds(child) => format!("EXISTS ({})", self.embedded(*child, None)),
            Condition::Test { operand, test: Test::Is(Truth::Null) }
                if is_negated && !is_composite(operand) =>
            {
                let value = self.operand(shape, shape.target.column(&operand.column), operand);
                format!("NOT {}", shape.not_null_test(format!("{value} IS NOT NULL")))
            }
            Condition::Test { operand, test } => match shape.column(&operand.column) {
                Some(column) => filter::test(&mut self.bindings, shape, column, operand, test),
                None => "false".into(),
            },
        }
    }
}
