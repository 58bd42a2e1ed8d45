//! Writes a read as a person would: a SELECT, with a subquery in its list for each embedding.
//!
//! ```sql
//! SELECT t0.name, array_to_json(ARRAY(SELECT ... FROM reviews t1 WHERE t1.product = t0.id)) AS reviews
//! FROM products t0 WHERE (t0.id = $1 OR t0.id = $2) ORDER BY t0.id
//! ```
//!
//! The rows of the document's node `N` are called `tN`. Every value is bound, as text.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::model::{Key, KeyKind};
use crate::postgres::{Column, Shape, quote};
use crate::query::{
    Comparison, Condition, Content, Document, Join, JsonStep, Node, Operand, Presence, Search, Test, Truth,
};

/// So many rows at each end of a table give the values for sample queries.
const OUTER_ROWS: usize = 16;

/// The collation of each column that has one, as SQL.
pub type Collations = HashMap<String, String>;

/// A document, with a shape and collations for each of its tables.
pub struct Tree<'a> {
    pub document: &'a Document,
    pub shapes: &'a [Arc<Shape>],
    pub collations: &'a [Collations],
}

#[derive(Default)]
pub struct PlainSql {
    /// What `$1` and the rest stand for.
    pub values: Vec<String>,
}

/// A column of the rows of one node.
#[derive(Clone, Copy)]
struct Cell<'a> {
    node: usize,
    name: &'a str,
    /// A shape has every column that its settings name. Without one, Postgres says what is missing.
    column: Option<&'a Column>,
}

impl<'a> Cell<'a> {
    fn new(shape: &'a Shape, node: usize, name: &'a str) -> Self {
        Self { node, name, column: shape.column(name) }
    }

    fn bare(self) -> String {
        format!("t{}.{}", self.node, quote::ident(self.name))
    }

    /// Its type, or that of its elements, under any domains.
    fn base(self) -> &'a str {
        self.column.map_or("text", |column| &column.base_sql)
    }

    fn is_array(self) -> bool {
        self.column.is_some_and(|column| column.is_array)
    }

    fn brackets(self) -> &'static str {
        if self.is_array() { "[]" } else { "" }
    }

    /// A domain over an enum has no operators of its own.
    fn typed(self) -> String {
        format!("{}::{}{}", self.bare(), self.base(), self.brackets())
    }

    fn compared(self, sign: &str, other: &str) -> String {
        let operator = if self.is_array() { sign.into() } else { quote::operator(self.base(), sign) };
        format!("{} {operator} {other}", self.typed())
    }

    fn key_kind(self) -> Option<KeyKind> {
        self.column.and_then(Column::key_kind)
    }

    /// As a URL spells it. JSON has a date in ISO 8601 under any `DateStyle`.
    fn spelled(self) -> String {
        match self.key_kind() {
            Some(KeyKind::Date) => format!("to_json({}) #>> '{{}}'", self.typed()),
            _ => format!("{}::text", self.bare()),
        }
    }

    /// As a reply shows it.
    fn shown(self, shape: &Shape) -> String {
        let is_string = shape.table.resource.as_string.iter().any(|name| name == self.name);
        if is_string { format!("{}::text{}", self.bare(), self.brackets()) } else { self.bare() }
    }
}

pub fn table(shape: &Shape) -> String {
    quote::qualified(&shape.target.schema, &shape.target.table)
}

fn key(shape: &Shape, node: usize) -> impl Iterator<Item = Cell<'_>> {
    shape.table.resource.key.iter().map(move |name| Cell::new(shape, node, name))
}

/// The FROM and WHERE of the rows that the resource serves. More conditions may follow.
pub fn served(shape: &Shape, node: usize) -> String {
    let (resource, mut rows) = (&shape.table.resource, table(shape));
    // A `where` may name the table, which an alias would hide. The line ends close any comment in it.
    if let Some(condition) = &resource.condition {
        // Levee's role may have no right to the other columns.
        let joined = shape.table.links.iter().flat_map(|link| &link.columns);
        let named = resource.key.iter().chain(&resource.columns).chain(&resource.filter).chain(joined);
        let columns = quote::list(named.map(|name| quote::ident(name)).collect::<BTreeSet<_>>());
        rows = format!("(SELECT {columns} FROM {rows} WHERE (\n{condition}\n))");
    }
    let mut sql = format!("FROM {rows} t{node} WHERE true");
    for cell in key(shape, node) {
        // Some planners skip the wrong partitions when they meet IS NOT NULL beside a list of values.
        if cell.column.is_some_and(|column| column.is_nullable) {
            sql += &format!(" AND num_nulls({}) = 0", cell.bare());
        }
        sql.extend(resource.min_id.map(|least| format!(" AND {} >= {least}", cell.bare())));
    }
    sql
}

/// A JSON object. Each member is a name and an expression.
fn object(members: impl Iterator<Item = (String, String)>) -> String {
    let members = members.map(|(name, value)| format!("{value} AS {}", quote::ident(&name)));
    format!("(SELECT row_to_json(members.*) FROM (SELECT {}) members)", quote::list(members))
}

/// The object that a read without `select` gives for `t0`.
pub fn whole_row(shape: &Shape) -> String {
    object(
        shape
            .table
            .resource
            .columns
            .iter()
            .map(|name| (name.clone(), Cell::new(shape, 0, name).shown(shape))),
    )
}

/// The key's columns, in an order that an index has.
fn indexed_key(shape: &Shape) -> impl DoubleEndedIterator<Item = Cell<'_>> {
    shape.scan_order.iter().map(|name| Cell::new(shape, 0, name))
}

pub fn outer_values(shape: &Shape, column: &str, is_from_end: bool) -> String {
    let direction = if is_from_end { "DESC" } else { "ASC" };
    let order = quote::list(indexed_key(shape).map(|cell| format!("{} {direction}", cell.bare())));
    let value = Cell::new(shape, 0, column).spelled();
    format!("SELECT {value} {} ORDER BY {order} LIMIT {OUTER_ROWS}", served(shape, 0))
}

impl Tree<'_> {
    fn node(&self, place: usize) -> (&Node, &Shape) {
        let node = &self.document.nodes[place];
        (node, &self.shapes[node.table])
    }

    /// The conditions under which a row of the node at `place` belongs to its parent. A foreign key compares its
    /// two sides in the type and the collation of the one that it references.
    fn joined(&self, place: usize, join: &Join) -> String {
        let mut sql = String::new();
        let side = |node: usize, name| {
            let table = self.document.nodes[node].table;
            (Cell::new(&self.shapes[table], node, name), self.collations[table].get(name))
        };
        for (own, parents) in join.columns.iter().zip(&join.parent_columns) {
            let (own, parents) = (side(place, own.as_str()), side(join.parent, parents.as_str()));
            let ((referenced, collation), (referencing, _)) =
                if join.is_referenced { (own, parents) } else { (parents, own) };
            let mut other = match referenced.key_kind() {
                // The other may be wider.
                Some(KeyKind::Integer { .. }) => referencing.typed(),
                _ => format!("{}::{}{}", referencing.bare(), referenced.base(), referenced.brackets()),
            };
            other.extend(collation.map(|collation| format!(" COLLATE {collation}")));
            sql += &format!(" AND {}", referenced.compared("=", &other));
        }
        sql
    }
}

impl PlainSql {
    /// Binds `value`, and gives the expression that reads it as the type `base`.
    fn value(&mut self, value: &str, base: &str) -> String {
        self.values.push(value.into());
        format!("${}::text::{base}", self.values.len())
    }

    /// Gives a row for each key, with an array of its parts.
    pub fn keys(&mut self, shape: &Shape, after: Option<&Key>, most: usize) -> String {
        let mut rows = served(shape, 0);
        if let Some(after) = after {
            let parts: HashMap<_, _> =
                key(shape, 0).map(|cell| cell.name).zip(after.parts(shape.scan_order.len())).collect();
            let mut is_later = String::from("false");
            for cell in indexed_key(shape).rev() {
                let part = self.value(parts.get(cell.name).map_or("", |part| part), cell.base());
                is_later = format!(
                    "{} AND ({} OR {is_later})",
                    cell.compared(">=", &part),
                    cell.compared(">", &part)
                );
            }
            rows += &format!(" AND {is_later}");
        }
        let (parts, order) = (key(shape, 0).map(Cell::spelled), indexed_key(shape).map(Cell::bare));
        let parts = parts.map(|part| format!("({part}) COLLATE \"C\""));
        format!("SELECT ARRAY[{}] {rows} ORDER BY {} LIMIT {most}", quote::list(parts), quote::list(order))
    }

    /// Gives a row for each of `keys`, with an array of the `object`s among `rows` that have that key.
    pub fn by_keys(&mut self, shape: &Shape, object: &str, rows: &str, keys: &[Key]) -> String {
        let (cells, mut wanted) = (Vec::from_iter(key(shape, 0)), Vec::new());
        if keys.is_empty() {
            return "SELECT WHERE false".into();
        }
        for (place, key) in keys.iter().enumerate() {
            let parts = key.parts(cells.len());
            let parts = parts.iter().zip(&cells).map(|(part, cell)| self.value(part, cell.base()));
            wanted.push(format!("({place}, {})", quote::list(parts)));
        }
        // VALUES calls its columns column1, column2 and so on.
        let is_wanted =
            (2..).zip(cells).map(|(nth, cell)| cell.compared("=", &format!("wanted.column{nth}")));
        format!(
            "SELECT ARRAY(SELECT {object}::text {rows} AND {} LIMIT 2) FROM (VALUES {}) wanted ORDER BY wanted.column1",
            Vec::from_iter(is_wanted).join(" AND "),
            quote::list(wanted)
        )
    }

    /// Gives one row: an array with the `object`s of the page and of the row after it, and the count or NULL.
    pub fn list(&mut self, tree: &Tree, object: &str) -> String {
        let rows = self.matching(tree, 0);
        let count =
            if tree.document.is_counted { format!("(SELECT count(*) {rows})") } else { "NULL::int8".into() };
        let page = self.page(tree, 0, tree.document.root().limit + 1);
        format!("SELECT ARRAY(SELECT {object}::text {rows} {page}), {count}")
    }

    /// The object for a row of the node at `place`, with all that it embeds.
    pub fn object(&mut self, tree: &Tree, place: usize) -> String {
        let (node, shape) = tree.node(place);
        if node.presence == Presence::PassedThrough {
            return self.embedded(tree, place + 1);
        }
        object(node.members.iter().map(|member| {
            let value = match member.content {
                Content::Column(nth) => match node.columns[nth].whole_column() {
                    Some(name) => Cell::new(shape, place, name).shown(shape),
                    None => self.operand(shape, place, &node.columns[nth]),
                },
                Content::Embedded(child) => self.embedded(tree, child),
            };
            (serde_json::from_str(&member.name).unwrap_or_default(), value)
        }))
    }

    fn embedded(&mut self, tree: &Tree, place: usize) -> String {
        let (node, _) = tree.node(place);
        let select = format!("SELECT {} {}", self.object(tree, place), self.matching(tree, place));
        if node.join.as_ref().is_some_and(|join| join.is_to_one) {
            format!("({select} LIMIT 1)")
        } else {
            format!("array_to_json(ARRAY({select} {}))", self.page(tree, place, node.limit))
        }
    }

    /// The ORDER BY of a node, and its page with `limit` rows.
    fn page(&mut self, tree: &Tree, place: usize, limit: u32) -> String {
        let (node, shape) = tree.node(place);
        let sorts = node.order.iter().map(|sort| {
            let value = match sort.embedded {
                Some(child) => {
                    let value = self.operand(tree.node(child).1, child, &sort.operand);
                    format!("(SELECT {value} {} LIMIT 1)", self.matching(tree, child))
                }
                None => self.operand(shape, place, &sort.operand),
            };
            let direction = if sort.is_descending { "DESC" } else { "ASC" };
            format!("{value} {direction} NULLS {}", if sort.has_nulls_first { "FIRST" } else { "LAST" })
        });
        let order = if node.order.is_empty() { "" } else { "ORDER BY" };
        format!("{order} {} OFFSET {} LIMIT {limit}", quote::list(sorts), node.offset)
    }

    /// The FROM and WHERE of the rows of the node at `place` that meet its filters, and belong to its parent.
    pub fn matching(&mut self, tree: &Tree, place: usize) -> String {
        let (node, shape) = tree.node(place);
        let filters =
            node.conditions.iter().map(|filter| format!(" AND {}", self.condition(tree, place, filter)));
        let joined = node.join.iter().map(|join| tree.joined(place, join));
        served(shape, place) + &filters.chain(joined).collect::<String>()
    }

    fn condition(&mut self, tree: &Tree, place: usize, condition: &Condition) -> String {
        match condition {
            Condition::Test { operand, test } => self.test(tree.node(place).1, place, operand, test),
            Condition::Embeds(child) => format!("(SELECT count(*) > 0 {})", self.matching(tree, *child)),
            Condition::Not(inner) => format!("NOT ({})", self.condition(tree, place, inner)),
            Condition::Any(parts) => any(parts.iter().map(|part| self.condition(tree, place, part))),
            Condition::All(parts) => {
                let parts = parts.iter().map(|part| format!(" AND {}", self.condition(tree, place, part)));
                format!("(true{})", parts.collect::<String>())
            }
        }
    }

    fn operand(&mut self, shape: &Shape, place: usize, operand: &Operand) -> String {
        let cell = Cell::new(shape, place, &operand.column);
        let is_json = cell.column.is_some_and(Column::is_json);
        let mut sql = if is_json || operand.steps.is_empty() {
            cell.bare()
        } else {
            format!("to_jsonb({})", cell.bare())
        };
        for (step, taken) in operand.steps.iter().zip(1..) {
            let step = match step {
                JsonStep::Key(key) => self.value(key, "text"),
                JsonStep::Index(index) => self.value(&index.to_string(), "int"),
            };
            let arrow = if operand.is_text && taken == operand.steps.len() { "->>" } else { "->" };
            sql = format!("({sql} {arrow} {step})");
        }
        sql
    }

    fn test(&mut self, shape: &Shape, place: usize, operand: &Operand, test: &Test) -> String {
        let (cell, bare) = (Cell::new(shape, place, &operand.column), self.operand(shape, place, operand));
        let base = match operand.whole_column() {
            Some(_) => cell.base(),
            None if operand.is_text => "text",
            None => "jsonb",
        };
        let compared = |sign: &str, other: &str| match operand.whole_column() {
            Some(_) => cell.compared(sign, other),
            None => format!("{bare} {sign} {other}"),
        };
        match test {
            Test::Compare(comparison, value) => compared(
                sign(*comparison),
                &self.value(value, if comparison.takes_pattern() { "text" } else { base }),
            ),
            Test::CompareArray(comparison, elements) => {
                let elements = quote::list(elements.iter().map(|element| self.value(element, base)));
                compared(sign(*comparison), &format!("ARRAY[{elements}]::{base}[]"))
            }
            Test::In(values) => any(values.iter().map(|value| compared("=", &self.value(value, base)))),
            Test::Is(Truth::Null) => format!("{bare} IS NULL"),
            Test::Is(Truth::NotNull) => format!("{bare} IS NOT NULL"),
            Test::Is(Truth::True) => format!("{bare} IS TRUE"),
            Test::Is(Truth::False) => format!("{bare} IS FALSE"),
            Test::Search { search, language, words } => {
                let prefix = match search {
                    Search::Operators => "",
                    Search::Plain => "plain",
                    Search::Phrase => "phrase",
                    Search::Web => "websearch_",
                };
                let language = language.as_ref().map(|name| self.value(name, "regconfig") + ", ");
                let (language, words) = (language.unwrap_or_default(), self.value(words, "text"));
                let searched =
                    if base == "tsvector" { bare } else { format!("to_tsvector({language}{bare})") };
                format!("{searched} @@ {prefix}to_tsquery({language}{words})")
            }
            Test::SpelledAs(texts) => any(texts
                .iter()
                .map(|text| format!("{bare}::text COLLATE \"C\" = {}", self.value(text, "text")))),
        }
    }
}

fn any(conditions: impl Iterator<Item = String>) -> String {
    format!("(false{})", conditions.map(|condition| format!(" OR {condition}")).collect::<String>())
}

fn sign(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "=",
        Comparison::NotEqual => "<>",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
        // These are LIKE and ILIKE, in the form that can name a schema.
        Comparison::Like => "~~",
        Comparison::LikeIgnoringCase => "~~*",
        Comparison::Matches => "~",
        Comparison::MatchesIgnoringCase => "~*",
        Comparison::Contains => "@>",
        Comparison::IsContained => "<@",
        Comparison::IsLeftOf => "<<",
        Comparison::IsRightOf => ">>",
        Comparison::EndsNoLater => "&<",
        Comparison::StartsNoEarlier => "&>",
        Comparison::IsAdjacent => "-|-",
        Comparison::Overlaps => "&&",
    }
}
