//! The way in, and the result: what some columns of a resource depend on, given what a request pins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::facts::{Facts, FunctionFacts, Name, RelationFacts};
use super::graph::{Cause, Graph, ItemId, Kind, Reason, Shift, TableItem};
use super::reader::{self, Reader, Served};
use super::settings::SettingRead;
use super::solve::{self, Origin, Pins, Step, ValueSource, Values};
use crate::model::{ReadColumns, ResourceTags, TagFamily};

/// Reading and dropping a tree recurse as deep as the text is long. Only the part that is used takes memory.
const STACK_BYTES: usize = 256 << 20;

/// What a resource serves.
#[derive(Clone)]
pub enum Root {
    /// The rows of a table or a view for which a condition holds.
    Relation { name: Name, condition: Option<String> },
    /// Its arguments are the request's first inputs.
    Function(Arc<FunctionFacts>),
    /// A part of a policy, for a row of its table.
    PolicyPart { table: Name, condition: String },
}

pub struct Analysis {
    graph: Graph,
    served: Served,
    /// The names that it looked for. A new object with one of them could change its meaning.
    pub asked: BTreeSet<Name>,
    /// Every relation that the SQL names, whether or not an answer depends on it.
    pub relations: BTreeSet<Arc<RelationFacts>>,
    /// The types and the like whose definitions it went by.
    pub objects: BTreeSet<i64>,
    pub uses_text_search: bool,
    /// It believed a function that it cannot read, as that is declared IMMUTABLE.
    pub has_trusted_code: bool,
    /// A function that is declared IMMUTABLE may read a table, the clock or the like.
    pub has_misdeclared_code: bool,
    /// The relations that a function's FROM reads with the rights of Levee's own role.
    pub read_by_session: BTreeSet<i64>,
}

/// The pins that follow from those of a request.
pub struct Solution<'a> {
    analysis: &'a Analysis,
    pins: Pins,
    /// The places of the request's pins among its inputs.
    inputs: std::ops::Range<usize>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Dependencies {
    pub mentions: Vec<Mention>,
    pub crossings: Vec<Crossing>,
    /// If there is any, the answer is unwatched.
    pub unwatched: Vec<Cause>,
    pub settings: BTreeSet<SettingRead>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Pinned,
    TableWide,
    Unwatched,
}

/// Some rows and columns of a table, whose changes can change the answer.
#[derive(Debug, Clone, PartialEq)]
pub struct Mention {
    pub table: Arc<RelationFacts>,
    pub reads: ReadColumns,
    pub pin: Pin,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pin {
    /// The rows that have the requested key in these columns. The key's own tag stands for them.
    Key(Vec<String>),
    Values {
        column: usize,
        values: Values,
    },
    /// All rows matter.
    None(Cause),
}

/// The answer may change when the clock, with its shift, reaches a value of `column` in a row within `pin`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Crossing {
    pub table: Arc<RelationFacts>,
    pub column: usize,
    pub shift: Option<Shift>,
    pub pin: Option<(usize, Values)>,
}

impl Analysis {
    /// Fails with the names that `facts` lack. Add those, and run it again.
    pub fn of(root: &Root, facts: &Facts) -> Result<Self, BTreeSet<Name>> {
        stacker::grow(STACK_BYTES, || {
            let mut reader = Reader::new(facts);
            let served = reader::serve(&mut reader, root);
            let missing: BTreeSet<_> =
                reader.asked.iter().filter(|name| !facts.names.contains_key(*name)).cloned().collect();
            if !missing.is_empty() {
                return Err(missing);
            }
            Ok(Self {
                graph: reader.graph,
                served,
                asked: reader.asked,
                relations: reader.relations,
                objects: reader.objects,
                uses_text_search: reader.uses_text_search,
                has_trusted_code: reader.has_trusted_code,
                has_misdeclared_code: reader.has_misdeclared_code,
                read_by_session: reader.read_by_session,
            })
        })
    }

    /// For a request that gives the values of the columns `pinned`, as the inputs that follow any arguments.
    pub fn solve(&self, pinned: &[String]) -> Solution<'_> {
        let inputs = self.served.arguments..self.served.arguments + pinned.len();
        let pin = |(name, place)| Some((self.served.column(name)?, input(place)));
        let given = pinned.iter().map(String::as_str).zip(inputs.clone()).filter_map(pin).collect();
        Solution { analysis: self, pins: solve::solve(&self.graph, given), inputs }
    }

    /// The columns of a served table that its `where` and its policies read.
    pub fn filtered_columns(&self) -> ReadColumns {
        let is_needed = self.graph.needed_by([self.served.rows]);
        reads(&self.graph, &is_needed).remove(&self.served.item).unwrap_or_default()
    }
}

fn input(place: usize) -> Values {
    [ValueSource { origin: Origin::Input(place), steps: Vec::new() }].into()
}

/// What is needed of each table.
fn reads(graph: &Graph, is_needed: &[bool]) -> BTreeMap<ItemId, ReadColumns> {
    let mut reads = BTreeMap::<_, ReadColumns>::new();
    for (node, _) in graph.nodes.iter().zip(is_needed).filter(|(_, is_needed)| **is_needed) {
        let (Kind::Rows(item) | Kind::Column(item, _) | Kind::WholeRow(item)) = node.kind else { continue };
        let Some(table) = graph.table(item) else { continue };
        reads.entry(item).or_default().add(match node.kind {
            Kind::Column(_, place) => [&table.relation.columns[place].name].into_iter().collect(),
            Kind::WholeRow(_) => ReadColumns::WholeRow,
            _ => ReadColumns::default(),
        });
    }
    reads
}

impl Solution<'_> {
    /// What decides which rows there are, and their `columns`.
    ///
    /// `is_by_key` says that the request's pins are the resource's key. A served table has tags of its own, which stand
    /// for its own mention if `has_own_tags`.
    pub fn dependencies(&self, columns: &[String], is_by_key: bool, has_own_tags: bool) -> Dependencies {
        let Analysis { graph, served, .. } = self.analysis;
        let is_needed =
            graph.needed_by(columns.iter().filter_map(|name| served.column(name)).chain([served.rows]));
        let mut found = Dependencies::default();
        for (item, reads) in reads(graph, &is_needed) {
            let Some(table) = graph.table(item).filter(|_| !has_own_tags || item != served.item) else {
                continue;
            };
            let pin = match (self.key_columns(table).filter(|_| is_by_key), self.best_pin(table)) {
                (Some(key), _) => Pin::Key(key),
                (None, Some((column, values))) => Pin::Values { column, values },
                (None, None) => Pin::None(table.cause.clone()),
            };
            found.add(Mention { table: table.relation.clone(), reads, pin });
        }
        for (node, _) in graph.nodes.iter().zip(&is_needed).filter(|(_, is_needed)| **is_needed) {
            match &node.kind {
                Kind::Setting(read) => drop(found.settings.insert(read.clone())),
                Kind::Unwatched(cause) => found.unwatched.push(cause.clone()),
                Kind::Crossing { table, column, shift } => {
                    let Some(table) = graph.table(*table) else { continue };
                    let pin = self.best_pin(table).filter(|(by, _)| table.relation.columns[*by].may_read);
                    let (table, column, shift) = (table.relation.clone(), *column, shift.clone());
                    found.crossings.push(Crossing { table, column, shift, pin });
                }
                _ => {}
            }
        }
        found.add_lookups(is_by_key && self.inputs.len() == 1);
        found.remove_repeats();
        found
    }

    fn best_pin(&self, table: &TableItem) -> Option<(usize, Values)> {
        let pins = solve::pins_of(&self.analysis.graph, table, &self.pins);
        pins.first().map(|(column, values)| (*column, Arc::clone(values)))
    }

    /// The columns that hold each of the request's pins, if there is one for each.
    fn key_columns(&self, table: &TableItem) -> Option<Vec<String>> {
        let pins = solve::pins_of(&self.analysis.graph, table, &self.pins);
        let holder = |place| {
            let (column, _) = pins.iter().find(|(_, values)| **values == input(place))?;
            Some(table.relation.columns[*column].name.clone())
        };
        self.inputs.clone().map(holder).collect()
    }
}

impl Dependencies {
    /// Mentions of the same rows become one.
    pub fn add(&mut self, mention: Mention) {
        let has_same_rows = |known: &&mut Mention| {
            let are_both_wide = matches!((&known.pin, &mention.pin), (Pin::None(_), Pin::None(_)));
            known.table == mention.table && (are_both_wide || known.pin == mention.pin)
        };
        match self.mentions.iter_mut().find(has_same_rows) {
            Some(known) => known.reads.add(mention.reads),
            None => self.mentions.push(mention),
        }
    }

    /// The same for all that `more` has.
    pub fn merge(&mut self, more: &Self) {
        more.mentions.iter().for_each(|mention| self.add(mention.clone()));
        self.crossings.extend_from_slice(&more.crossings);
        self.unwatched.extend_from_slice(&more.unwatched);
        self.settings.extend(more.settings.iter().cloned());
        self.remove_repeats();
    }

    fn remove_repeats(&mut self) {
        self.crossings.sort();
        self.crossings.dedup();
        self.unwatched.sort();
        self.unwatched.dedup();
    }

    /// A lookup's own rows are a mention too. Without that, a row could move to where no tag looks.
    fn add_lookups(&mut self, is_input_the_key: bool) {
        let of_mentions = self.mentions.iter().filter_map(|mention| match &mention.pin {
            Pin::Values { values, .. } => Some(values),
            Pin::Key(_) | Pin::None(_) => None,
        });
        let of_crossings = self.crossings.iter().filter_map(|crossing| Some(&crossing.pin.as_ref()?.1));
        let sources: BTreeSet<_> =
            of_mentions.chain(of_crossings).flat_map(|values| values.to_vec()).collect();
        for ValueSource { origin, steps } in sources {
            for (taken, step) in steps.iter().enumerate() {
                let Step::Lookup { table, by, gives } = step else { continue };
                let values: Values =
                    [ValueSource { origin: origin.clone(), steps: steps[..taken].to_vec() }].into();
                let names = [*by, *gives].map(|place| &table.columns[place].name);
                let pin = if is_input_the_key && values == input(0) {
                    Pin::Key(vec![names[0].clone()])
                } else {
                    Pin::Values { column: *by, values }
                };
                self.add(Mention { table: table.clone(), reads: names.into_iter().collect(), pin });
            }
        }
    }

    /// Leaves what holds for one call. A pin that an optional argument decides is lost where that has no value.
    pub fn settle(&mut self, inputs: &[Vec<String>]) {
        for mention in &mut self.mentions {
            let Pin::Values { column, values } = &mention.pin else { continue };
            let is_lost = |source: &ValueSource| match source.origin {
                Origin::UnlessGiven(place) => inputs.get(place).is_none_or(Vec::is_empty),
                _ => false,
            };
            let certain = values.iter().filter(|source| !matches!(source.origin, Origin::UnlessGiven(_)));
            mention.pin = if values.iter().any(is_lost) {
                Pin::None(Cause::new(Reason::NullArgument, &mention.table.columns[*column].name, "this call"))
            } else {
                Pin::Values { column: *column, values: certain.cloned().collect() }
            };
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_unwatched(&self) -> bool {
        !self.unwatched.is_empty()
    }

    /// That of its worst part.
    pub fn level(&self) -> Level {
        if self.is_unwatched() {
            Level::Unwatched
        } else if self.mentions.iter().any(|mention| matches!(mention.pin, Pin::None(_))) {
            Level::TableWide
        } else {
            Level::Pinned
        }
    }

    /// Whether the tag of the requested key stands for all of it.
    pub fn is_only_by_key(&self) -> bool {
        let is_by_key = |mention: &Mention| matches!(mention.pin, Pin::Key(_));
        !self.is_unwatched() && self.crossings.is_empty() && self.mentions.iter().all(is_by_key)
    }
}

impl Mention {
    /// The tags of its changes by the value of the column `pin`, or of all its changes.
    pub fn family(&self, tags: ResourceTags, pin: Option<usize>) -> TagFamily {
        let pin = pin.map(|place| self.table.columns[place].name.as_str());
        tags.mentioned([&self.table.schema, &self.table.name], pin, &self.reads)
    }
}

impl Cause {
    pub fn new(reason: Reason, sql: &str, place: &str) -> Self {
        Self { reason, sql: sql.into(), place: place.into() }
    }
}
