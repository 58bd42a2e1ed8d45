//! Reads SQL into a [`Graph`], and follows it into views and functions.
//!
//! The tree of a text accounts for the words whose role it shows. All others are left to [`scan`]. If the tree has
//! anything that might be misread, it is dropped, and the scan gets every word.

mod body;
mod call;
mod compare;
mod expression;
mod from;
mod names;
mod policy;
mod query;
mod scan;
mod setting;
mod types;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use sqlparser::ast::Ident;
use sqlparser::tokenizer::{Location, Span};

use self::names::{NamedItem, Scope, Variables};
use self::query::{Rows, SelectMarks};
use super::facts::{Facts, Name, Named, RelationFacts};
use super::graph::{Cause, Graph, ItemId, Kind, NodeId, Reason};
use super::plan::Root;
use super::text::{self, Tokens};
use crate::limits::{DEEPEST_ANALYSIS, MOST_ANALYSED_PARTS};

/// The operators that SQL uses without spelling them, as in IN, LIKE or ORDER BY.
const UNSPELLED_OPERATORS: &[&str] =
    &["=", "<>", "<", ">", "<=", ">=", "~", "!~", "~~", "!~~", "~~*", "!~~*"];

pub struct Reader<'a> {
    facts: &'a Facts,
    pub graph: Graph,
    pub asked: BTreeSet<Name>,
    pub relations: BTreeSet<Arc<RelationFacts>>,
    pub objects: BTreeSet<i64>,
    pub uses_text_search: bool,
    pub has_trusted_code: bool,
    pub has_misdeclared_code: bool,
    pub read_by_session: BTreeSet<i64>,
    context: Context,
    text: TextMarks,
    select: SelectMarks,
    /// The functions that are being read, the innermost last.
    calls: Vec<call::OpenCall>,
    /// The places in [`Facts::hidden_calls`] of those that some text may use.
    hidden_calls: BTreeSet<usize>,
    /// How many calls of aggregates, and of functions that return sets, have been met.
    aggregates: usize,
    set_calls: usize,
    /// How many calls have been met that may raise an error even where their value is not used.
    guards: usize,
    depth: usize,
    tokens: usize,
}

/// Where a text stands.
#[derive(Clone)]
struct Context {
    place: Arc<str>,
    /// The setting, which the functions that it calls inherit.
    search_path: Arc<str>,
    role: Arc<str>,
    /// Postgres has printed the text, with every name outside `pg_catalog` qualified.
    is_printed: bool,
    /// A function around it is declared IMMUTABLE.
    is_immutable: bool,
    /// The role whose rights and policies apply to its tables. In a view, that may be the view's owner.
    table_role: Arc<str>,
    /// No argument around it may have brought a column's collation.
    has_default_collation: bool,
    variables: Variables,
    /// Why no table may be pinned here.
    unpinnable: Option<Reason>,
}

/// What the tree of one statement has shown so far.
#[derive(Default)]
struct TextMarks {
    accounted: HashSet<Location>,
    items: Vec<NamedItem>,
    common_tables: Vec<String>,
    is_unclear: bool,
    /// The part that is being read, to be shown to a person.
    quote: Arc<str>,
}

/// The rows that a resource serves.
pub struct Served {
    pub item: ItemId,
    /// It needs all that decides which rows there are.
    pub rows: NodeId,
    columns: Vec<(String, NodeId)>,
    pub arguments: usize,
}

impl Served {
    pub fn column(&self, name: &str) -> Option<NodeId> {
        self.columns.iter().find(|(known, _)| known == name).map(|(_, node)| *node)
    }
}

pub fn serve(reader: &mut Reader, root: &Root) -> Served {
    let (item, mut needs, arguments) = match root {
        Root::Relation { name, condition } => {
            let item = match reader.named(name).and_then(|named| named.relation.clone()) {
                Some(relation) => {
                    reader.text.quote = format!("FROM {relation}").into();
                    from::relation(reader, &relation)
                }
                None => {
                    let unknown = reader.unwatched(Reason::Unreadable, &name.1);
                    from::derived(reader, Rows::blurred(unknown))
                }
            };
            reader.context.place = "where".into();
            let condition = condition.as_ref().map(|sql| reader.condition(&item, sql));
            condition.iter().for_each(|condition| reader.graph.add_filter(&[item.id], *condition));
            (item, Vec::from_iter(condition), 0)
        }
        Root::PolicyPart { table, condition } => {
            let (item, part) = policy::part(reader, table, condition);
            (item, vec![part], 0)
        }
        Root::Function(function) => {
            let rows = call::served(reader, function);
            (from::derived(reader, rows), Vec::new(), function.inputs().count())
        }
    };
    let hook = reader.facts.users.as_ref().and_then(|users| users.hook.as_ref());
    needs.extend(hook.map(|hook| call::without_arguments(reader, hook)));
    let mut followed = BTreeSet::new();
    while let Some(place) = reader.hidden_calls.difference(&followed).next().copied() {
        followed.insert(place);
        needs.push(call::hidden(reader, &reader.facts.hidden_calls[place].function));
    }
    needs.push(item.rows);
    Served { item: item.id, rows: reader.graph.computed(needs), columns: item.columns, arguments }
}

impl<'a> Reader<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        Self {
            facts,
            graph: Graph::default(),
            asked: BTreeSet::new(),
            relations: BTreeSet::new(),
            objects: BTreeSet::new(),
            uses_text_search: false,
            has_trusted_code: false,
            has_misdeclared_code: false,
            read_by_session: BTreeSet::new(),
            context: Context {
                place: "the resource".into(),
                search_path: facts.search_path.as_str().into(),
                role: facts.role.as_str().into(),
                is_printed: false,
                is_immutable: false,
                table_role: facts.role.as_str().into(),
                has_default_collation: true,
                variables: Variables::default(),
                unpinnable: None,
            },
            text: TextMarks::default(),
            select: SelectMarks::default(),
            calls: Vec::new(),
            hidden_calls: BTreeSet::new(),
            aggregates: 0,
            set_calls: 0,
            guards: 0,
            depth: 0,
            tokens: 0,
        }
    }

    fn named(&mut self, name: &Name) -> Option<&'a Named> {
        self.asked.insert(name.clone());
        self.facts.names.get(name)
    }

    /// All that `name` could stand for here. The order of the path is not used, as rights decide which schemas count.
    fn candidates(&mut self, schema: Option<&str>, name: &str) -> Vec<&'a Named> {
        let schemas = match schema {
            Some(schema) => vec![schema.to_owned()],
            None if self.context.is_printed => vec!["pg_catalog".into()],
            None => text::search_path(&self.context.search_path, &self.context.role),
        };
        schemas.into_iter().filter_map(|schema| self.named(&(schema, name.into()))).collect()
    }

    fn cause(&self, reason: Reason, sql: &str) -> Cause {
        Cause { reason, sql: text::quote(sql).into(), place: self.context.place.clone() }
    }

    fn unwatched(&mut self, reason: Reason, sql: &str) -> NodeId {
        let cause = self.cause(reason, sql);
        self.has_misdeclared_code |= self.context.is_immutable;
        // `depends_on` can lift that cause, and then the answer still depends on what the code was given.
        let given = self.context.variables.values.iter().filter(|_| reason == Reason::Unreadable);
        self.graph.add(Kind::Unwatched(cause), None, given.map(|(_, node)| *node).collect())
    }

    /// Notes that the tree shows what this word is, and gives its name.
    fn account(&mut self, ident: &Ident) -> String {
        // The parser takes some strings for names.
        self.text.is_unclear |= ident.quote_style.is_some_and(|quote| quote != '"');
        self.account_span(ident.span);
        text::name(ident)
    }

    fn account_span(&mut self, span: Span) {
        self.text.accounted.insert(span.start);
    }

    /// Runs `work` one level deeper. Past a limit, it gives the node that makes the answer unwatched instead.
    fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T, NodeId> {
        if self.depth >= DEEPEST_ANALYSIS || self.graph.nodes.len() + self.tokens > MOST_ANALYSED_PARTS {
            return Err(self.unwatched(Reason::TooLarge, &self.text.quote.clone()));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        Ok(result)
    }

    fn within<T>(&mut self, context: Context, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.context, context);
        let result = work(self);
        self.context = outer;
        result
    }

    /// The context of a text that Postgres has printed.
    fn printed(&self, place: String) -> Context {
        Context {
            place: place.into(),
            is_printed: true,
            variables: Variables::default(),
            ..self.context.clone()
        }
    }

    /// Gives the tokens of `sql` to `work`.
    fn read(&mut self, sql: &str, work: impl FnOnce(&mut Self, &Tokens) -> Rows) -> Rows {
        self.uses_text_search |= sql.contains("@@");
        let read = self.deeper(|reader| match text::tokens(sql) {
            Some(tokens) => {
                reader.tokens += tokens.len();
                reader.note_hidden_calls(&tokens);
                work(reader, &tokens)
            }
            None => Rows::blurred(reader.unwatched(Reason::Unreadable, sql)),
        });
        read.unwrap_or_else(Rows::blurred)
    }

    fn note_hidden_calls(&mut self, tokens: &Tokens) {
        let symbols = text::symbols(tokens);
        let may_be_used = |operator: &String| {
            UNSPELLED_OPERATORS.contains(&operator.as_str()) || symbols.contains(operator)
        };
        for (place, call) in self.facts.hidden_calls.iter().enumerate() {
            if call.operator.as_ref().is_none_or(may_be_used) {
                self.hidden_calls.insert(place);
            }
        }
    }

    /// One query. `items` are those that `scope` has.
    fn statement(&mut self, tokens: &Tokens, scope: &Scope, items: Vec<NamedItem>) -> Rows {
        let quote = text::quote_tokens(tokens).into();
        let fresh = || TextMarks { items: items.clone(), quote: Arc::clone(&quote), ..TextMarks::default() };
        let outer = (std::mem::replace(&mut self.text, fresh()), std::mem::take(&mut self.select));
        let parsed = text::parse(tokens).map(|parsed| query::query(self, scope, &parsed));
        let rows = match parsed.filter(|_| !self.text.is_unclear && !scan::meets_common_table(self, tokens)) {
            Some(rows) => {
                self.text.quote = quote;
                let scanned = scan::words(self, tokens);
                rows.needing(self, vec![scanned])
            }
            None => {
                self.text = fresh();
                Rows::blurred(scan::words(self, tokens))
            }
        };
        (self.text, self.select) = outer;
        rows
    }

    /// The value of an expression about one row of `item`.
    fn condition(&mut self, item: &NamedItem, sql: &str) -> NodeId {
        let rows = self.read(sql, |reader, tokens| {
            let scope = Scope::default().with_names(item.clone().into());
            reader.statement(&text::select(tokens), &scope, vec![item.clone()])
        });
        // Where it is read in full, this lets a filter see its ANDs and ORs.
        let value = query::value(self, &rows);
        if let [only] = rows.column_if_only()[..] {
            self.graph.add(Kind::All(vec![only]), None, vec![value])
        } else {
            value
        }
    }

    /// The value of an expression that Postgres has printed, such as a default.
    fn printed_value(&mut self, place: String, sql: &str) -> NodeId {
        let rows = self.within(self.printed(place), |reader| {
            reader.read(sql, |reader, tokens| {
                reader.statement(&text::select(tokens), &Scope::default(), Vec::new())
            })
        });
        query::value(self, &rows)
    }
}
