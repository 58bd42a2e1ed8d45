//! From [`Dependencies`] and a request's inputs to an entry's tags and its end.
//!
//! This says what it has to ask Postgres, and the caller asks that in one statement for all the entries of a load:
//!
//! ```text
//! watch every entry → any questions? ─yes→ ask, learn, and begin again
//!                                    └no─→ done
//! ```
//!
//! The lookups may see a later state than the load did. That is safe: the entry's stamp is older than both, and each
//! lookup's own rows have tags.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::facts::{Family, RelationFacts};
use super::graph::{Operation, Shift};
use super::plan::{Crossing, Dependencies, Pin};
use super::settings::Settings;
use super::solve::{Origin, Step, Values};
use crate::limits::{LONGEST_TEXT_KEY, MOST_PIN_VALUES};
use crate::model::{Key, Moment, ResourceTags, Tag, TagFamily};

/// The values of each argument and pin, as a trigger prints them. One that is NULL or left out has none.
pub type Inputs = Vec<Vec<String>>;

/// What Postgres is asked about each of some values.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Question {
    Step(Step),
    /// When the clock next reaches `column` in a row with the value in the column `by`, or else in any row.
    Crossing {
        table: Arc<RelationFacts>,
        column: usize,
        shift: Option<Shift>,
        by: Option<usize>,
    },
}

#[derive(Default)]
pub struct Lookups {
    /// `None` where there were too many, or an error.
    answers: HashMap<Question, HashMap<String, Option<Vec<String>>>>,
    open: BTreeMap<Question, BTreeSet<String>>,
}

/// What some of an entry's rows depend on.
pub struct Part<'a> {
    pub tags: ResourceTags,
    pub dependencies: &'a Dependencies,
    pub inputs: Inputs,
    pub settings: &'a Settings,
    pub joined: Option<JoinedRows>,
}

/// Rows of the resource's own table that a request reaches by a join. `family` tells them apart by the values that
/// `steps` make of `values`.
pub struct JoinedRows {
    pub family: TagFamily,
    pub values: Vec<String>,
    pub steps: Vec<Step>,
}

/// The changes and the moment that end one entry.
#[derive(Debug, Clone)]
pub struct Watched {
    /// The tags of each pinned mention, by the one tag that stands for all of them.
    groups: BTreeMap<Tag, BTreeSet<Tag>>,
    /// Where the next crossing could not be found out, this lies in the past.
    pub ends_at: Moment,
}

enum Unknown {
    /// It is among the open questions.
    Yet,
    Ever,
}

impl Lookups {
    /// For an entry that is made of `parts`. The result is whole only if no question is left open.
    pub fn watch(&mut self, parts: &[Part]) -> Watched {
        let mut watched = Watched { groups: BTreeMap::new(), ends_at: Moment::NEVER };
        parts.iter().for_each(|part| self.add(&mut watched, part));
        watched
    }

    fn add(&mut self, watched: &mut Watched, part: &Part) {
        let Part { tags, dependencies, .. } = *part;
        for mention in &dependencies.mentions {
            let pinned = match &mention.pin {
                Pin::Key(_) => continue,
                Pin::Values { column, values } => {
                    self.values(values, part).ok().map(|values| (*column, values))
                }
                Pin::None(_) => None,
            };
            let pinned = pinned.map(|(column, values)| (mention.family(tags, Some(column)), values));
            watched.add(mention.family(tags, None).only_tag(), pinned);
        }
        if let Some(JoinedRows { family, values, steps }) = &part.joined {
            let values = self.take_all(steps, values.iter().cloned().collect());
            watched.add(tags.any_row(), values.ok().map(|values| (*family, values)));
        }
        for crossing in &dependencies.crossings {
            watched.ends_at = watched.ends_at.min(self.next_crossing(crossing, part).unwrap_or_default());
        }
    }

    /// What has to be asked next, each with its values.
    pub fn take_questions(&mut self) -> Vec<(Question, Vec<String>)> {
        let open = std::mem::take(&mut self.open).into_iter();
        open.map(|(question, values)| (question, Vec::from_iter(values))).collect()
    }

    pub fn learn(
        &mut self,
        question: &Question,
        answers: impl IntoIterator<Item = (String, Option<Vec<String>>)>,
    ) {
        self.answers.entry(question.clone()).or_default().extend(answers);
    }

    fn values(&mut self, sources: &Values, part: &Part) -> Result<BTreeSet<String>, Unknown> {
        let (mut all, mut is_open) = (BTreeSet::new(), false);
        for source in sources.iter() {
            let given = |place: &usize| part.inputs.get(*place).cloned().unwrap_or_default();
            let first = match &source.origin {
                Origin::Constant(value) => BTreeSet::from([value.clone()]),
                Origin::Input(place) => given(place).into_iter().collect(),
                Origin::Setting(read) => {
                    read.value(part.settings).ok_or(Unknown::Ever)?.into_iter().collect()
                }
                Origin::UnlessGiven(place) if given(place).is_empty() => return Err(Unknown::Ever),
                Origin::UnlessGiven(_) => continue,
            };
            match self.take_all(&source.steps, first) {
                Ok(values) => all.extend(values),
                Err(Unknown::Yet) => is_open = true,
                Err(Unknown::Ever) => return Err(Unknown::Ever),
            }
        }
        if is_open { Err(Unknown::Yet) } else { within_limits(all) }
    }

    fn take_all(&mut self, steps: &[Step], first: BTreeSet<String>) -> Result<BTreeSet<String>, Unknown> {
        steps.iter().try_fold(within_limits(first)?, |values, step| within_limits(self.take(step, values)?))
    }

    fn take(&mut self, step: &Step, mut values: BTreeSet<String>) -> Result<BTreeSet<String>, Unknown> {
        let family = match step {
            Step::Lookup { table, by, .. } => table.columns[*by].value_type().map(|it| it.family),
            Step::Apply(Operation::ToInteger) => Some(Family::Integer),
            Step::Apply(Operation::ToUuid) => Some(Family::Uuid),
            Step::Apply(_) => None,
        };
        // A NULL and a missing setting are empty, which no value of another type is.
        values.retain(|value| !value.is_empty() || family.is_none_or(|family| family == Family::Text));
        let is_unchanged = |value: &String| family.and_then(|it| it.printed(value)).as_ref() == Some(value);
        if matches!(step, Step::Apply(_)) && values.iter().all(is_unchanged) {
            return Ok(values);
        }
        self.ask(Question::Step(step.clone()), values)
    }

    fn ask(&mut self, question: Question, values: BTreeSet<String>) -> Result<BTreeSet<String>, Unknown> {
        let (mut found, mut unasked, known) = (BTreeSet::new(), Vec::new(), self.answers.get(&question));
        for value in values {
            match known.and_then(|known| known.get(&value)) {
                Some(Some(answers)) => found.extend(answers.iter().cloned()),
                Some(None) => return Err(Unknown::Ever),
                None => unasked.push(value),
            }
        }
        if unasked.is_empty() {
            return Ok(found);
        }
        self.open.entry(question).or_default().extend(unasked);
        Err(Unknown::Yet)
    }

    fn next_crossing(&mut self, crossing: &Crossing, part: &Part) -> Result<Moment, Unknown> {
        let (by, values) = match crossing.pin.as_ref().map(|(by, values)| (*by, self.values(values, part))) {
            Some((by, Ok(values))) => (Some(by), values),
            Some((_, Err(Unknown::Yet))) => return Err(Unknown::Yet),
            Some((_, Err(Unknown::Ever))) | None => (None, BTreeSet::from([String::new()])),
        };
        let Crossing { table, column, shift, .. } = crossing.clone();
        let moments = self.ask(Question::Crossing { table, column, shift, by }, values)?;
        let earlier =
            |earliest: Moment, text: &String| Ok(earliest.min(Moment(text.parse().or(Err(Unknown::Ever))?)));
        moments.iter().try_fold(Moment::NEVER, earlier)
    }
}

/// A trigger logs no more of a text than a key can hold.
fn within_limits(values: BTreeSet<String>) -> Result<BTreeSet<String>, Unknown> {
    let fits = values.len() <= MOST_PIN_VALUES && values.iter().all(|value| value.len() <= LONGEST_TEXT_KEY);
    if fits { Ok(values) } else { Err(Unknown::Ever) }
}

impl Watched {
    /// Adds the tags of a family for some values, or else `widest`, which stands for all of those.
    fn add(&mut self, widest: Tag, pinned: Option<(TagFamily, BTreeSet<String>)>) {
        let group = self.groups.entry(widest).or_default();
        match pinned {
            Some((family, values)) => {
                group.extend(values.iter().map(|value| family.tag(&Key::printed(value))))
            }
            None => drop(group.insert(widest)),
        }
    }

    /// No more than `most`, if making the largest mentions table-wide can get there.
    pub fn tags(self, most: usize) -> Vec<Tag> {
        let mut groups: Vec<_> = self.groups.into_iter().collect();
        groups.sort_by_key(|(_, tags)| tags.len());
        let (mut all, count) = (Vec::new(), groups.len());
        for (place, (widest, tags)) in groups.into_iter().enumerate() {
            if tags.contains(&widest) || all.len() + tags.len() + (count - place - 1) > most {
                all.push(widest);
            } else {
                all.extend(tags);
            }
        }
        all
    }
}
