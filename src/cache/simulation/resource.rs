//! What a gateway's configuration serves of a table: some columns of each row, and perhaps the cheapest row
//! of each category, as a list.

use std::sync::Arc;

use super::database::{CATEGORIES, CATEGORY, COLUMNS, KEYS, PRICE, Row, columns, source};
use crate::cache::Subject;
use crate::config::ResourceConfig;
use crate::model::{Key, KeyKind, ReadColumns, ResourceTags, Tag, UpdateGroup};
use crate::postgres::{Effect, Interest, Layout, Plan, Tagging, Wanted};
use crate::query::{Assembly, Field, Form, QueryRequest, Table, ValueKind, bind};

/// The places in [`COLUMNS`] that each configuration serves.
pub const CONFIGURATIONS: [Resource; 3] = [
    Resource { served: &[0, 2], has_lists: false },
    Resource { served: &[0, 2, 3], has_lists: false },
    Resource { served: &[0, 2], has_lists: true },
];

/// A query below [`KEYS`] is a key. The others are the lists.
pub const QUERIES: usize = KEYS + CATEGORIES as usize;

/// The served columns of each row that a query finds, the id first.
pub type Answer = Vec<Vec<u64>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Resource {
    served: &'static [usize],
    pub has_lists: bool,
}

pub fn key(number: impl ToString) -> Key {
    Key::from(number.to_string())
}

fn read(places: &[usize]) -> ReadColumns {
    ReadColumns::Named(places.iter().map(|place| COLUMNS[*place].into()).collect())
}

pub fn tags_of(table: usize) -> ResourceTags {
    ResourceTags::of(&table.to_string())
}

/// The tags that the real assembly gives to an entry with this answer. A row has none but its key.
pub fn tags_of_entry(subject: &Subject, answer: &Answer) -> Box<[Tag]> {
    let Subject::Query(query) = subject else { return Box::default() };
    let mut assembly = Assembly::new(query);
    answer.iter().for_each(|row| assembly.push(0, 0, "", &row[0].to_string()));
    assembly.finish(None).unwrap().tags.into()
}

impl Resource {
    /// What each of its queries asks for. The lists come from the real parser.
    pub fn subjects(self, table: usize) -> (Arc<ResourceConfig>, Vec<Subject>) {
        let settings = "read = 'public'\ncolumns = ['id']\nfilter = ['category']\nsort = ['price']";
        let mut resource: ResourceConfig = toml::from_str(settings).unwrap();
        resource.tags = tags_of(table);
        let kind = ValueKind::Key(KeyKind::Integer { min: 0, max: 9 });
        let table = Arc::new(Table {
            resource: Arc::new(resource),
            schema: String::new(),
            definition: 0,
            locked: Vec::new(),
            is_case_blind: false,
            is_precise: true,
            facts: None,
            unlike_postgrest: None,
            fields: vec![Field { name: "category".into(), kind, has_one_spelling: true }],
            links: Vec::new(),
            languages: Vec::new(),
            signature: None,
            roles: Default::default(),
        });
        let list = |category| {
            let parameters = &format!("category=eq.{category}&order=price&limit=1");
            let request = QueryRequest::new(parameters, Form::List);
            Subject::Query(Arc::new(bind(request, &table, &|_| None).ok().unwrap()))
        };
        let lists = (0..CATEGORIES).filter(|_| self.has_lists).map(list);
        (table.resource.clone(), (0..KEYS).map(|id| Subject::Row(key(id))).chain(lists).collect())
    }

    pub fn answer(self, rows: &[Option<Row>; KEYS], query: usize) -> Answer {
        let is_found = |row: &&Row| match query.checked_sub(KEYS) {
            None => row[0] == query as u64,
            Some(category) => row[CATEGORY] == category as u64,
        };
        let served = |row: &Row| self.served.iter().map(|place| row[*place]).collect();
        rows.iter().flatten().filter(is_found).min_by_key(|row| row[PRICE]).map(served).into_iter().collect()
    }

    /// Each kind of change that it has to hear of: the columns that changed, the values, and the effect.
    fn needs(self, table: usize) -> Vec<(ReadColumns, &'static [usize], Effect)> {
        let mut needs = vec![(read(self.served), &[0][..], Effect::Key)];
        if self.has_lists {
            let (tags, pin) = (tags_of(table), Some(COLUMNS[CATEGORY]));
            needs.push((read(&[CATEGORY]), &[CATEGORY], Effect::Tag(tags.arrivals(pin))));
            needs.push((
                read(&[PRICE]),
                &[CATEGORY],
                Effect::Tag(tags.updates(pin, UpdateGroup::of(COLUMNS[PRICE], &[].into()))),
            ));
        }
        needs
    }

    pub fn wanted(self) -> Wanted {
        let values = self.needs(0).into_iter().flat_map(|(_, values, _)| values);
        Wanted {
            reads: self.needs(0).into_iter().map(|(reads, ..)| reads).collect(),
            values: values.map(|place| COLUMNS[*place].into()).collect(),
        }
    }

    pub fn plan(self, table: usize, layout: &Layout, fingerprint: String) -> Plan {
        let interest = |(reads, values, effect): (ReadColumns, &[usize], Effect)| {
            let values: Vec<_> = values.iter().map(|place| columns()[*place].clone()).collect();
            Some(Interest {
                source: source(table),
                changed: layout.mask(&reads)?,
                values: layout.places(&values)?,
                effect,
                is_for_updates: false,
            })
        };
        let interests: Option<_> = self.needs(table).into_iter().map(interest).collect();
        let mut plan = Plan::default();
        plan.fingerprint = fingerprint;
        plan.is_provable = interests.is_some();
        plan.interests = interests.unwrap_or_default();
        plan.tagging = if self.has_lists { Tagging::ByResult } else { Tagging::ByKey };
        plan
    }
}
