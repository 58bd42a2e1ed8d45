//! Builds the answer to a query from the flat rows that Postgres sends for its nodes.
//!
//! Postgres renders each value as JSON, and this puts the names and brackets around them. So no alias
//! reaches SQL, and of a reply that is too large no more than the limit is kept.

use std::ops::Range;

use super::document::Content;
use super::tags::{all_tags, row_tags};
use super::{Form, Node, Presence, Query};
use crate::limits::{MOST_REPLY_BYTES, MOST_ROWS};
use crate::model::{Key, Page, Row, Tag, TagFamily};

/// It stands between the values of a row. JSON never holds it unescaped.
pub const FIELD_SEPARATOR: char = '\u{1}';

#[derive(Debug)]
pub struct Answer {
    /// `None` if a row was asked for by its key, and there is none.
    pub row: Option<Row>,
    /// All but those that its [`super::parts`] lead to.
    pub tags: Vec<Tag>,
    /// For the first node, the keys of the rows that a list over a view shows. For each other node that a user
    /// reads or whose embeddings decide its rows, the values that its parents join on.
    pub shown: Vec<Vec<Key>>,
    /// How many rows it holds, embedded ones included.
    pub rows: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unanswerable {
    /// It has more than [`MOST_ROWS`] or [`MOST_REPLY_BYTES`].
    TooLarge,
    /// Several rows have one of its keys.
    Ambiguous,
    /// A list that must be whole has more than `max_rows`.
    CutShort,
}

pub struct Assembly<'a> {
    query: &'a Query,
    /// The values of all rows, one after the other.
    text: String,
    nodes: Vec<NodeRows>,
    tags: Vec<Tag>,
    shown: Vec<Vec<Key>>,
    rows: usize,
    has_more: bool,
    is_cut_short: bool,
}

#[derive(Default)]
struct NodeRows {
    /// Each family of tags that a row adds, with the node that needs its values, if any, and the places of its columns
    /// among the logged values.
    families: Vec<(Option<usize>, TagFamily, Vec<usize>)>,
    /// Where the values of each row are in the text.
    values: Vec<Range<usize>>,
    /// The rows of each parent, in order.
    by_parent: Vec<Vec<usize>>,
}

impl<'a> Assembly<'a> {
    pub fn new(query: &'a Query) -> Self {
        let needs_values = |node: &usize| match node {
            0 => !query.document.tables[0].is_precise,
            _ => query.identity.is_some() || !query.document.nodes[*node].deciding().is_empty(),
        };
        let node_rows = |place| {
            let mut places = 0..;
            let families = row_tags(query, place).into_iter();
            let families = families.map(|(node, family, columns)| {
                (Some(node).filter(needs_values), family, places.by_ref().take(columns.len()).collect())
            });
            NodeRows { families: families.collect(), ..NodeRows::default() }
        };
        let nodes = (0..query.document.nodes.len()).map(node_rows).collect();
        Self {
            query,
            text: String::new(),
            nodes,
            tags: Vec::new(),
            shown: vec![Vec::new(); query.document.nodes.len()],
            rows: 0,
            has_more: false,
            is_cut_short: false,
        }
    }

    /// Takes the next row of the node at `place`. `parent` counts that node's parents, or the keys that were
    /// asked for, from 0. `logged` has the columns of [`row_tags`], as a trigger would log them.
    pub fn push(&mut self, place: usize, parent: usize, values: &str, logged: &str) {
        let (document, Some(node)) = (&self.query.document, self.nodes.get_mut(place)) else { return };
        let Node { limit, must_be_whole, .. } = document.nodes[place];
        let is_listed = place > 0 || document.is_list();
        if is_listed && node.by_parent.get(parent).map_or(0, Vec::len) == limit as usize {
            self.has_more |= place == 0;
            self.is_cut_short |= must_be_whole;
            return;
        }
        self.rows += 1;
        if self.rows > MOST_ROWS || parent > MOST_ROWS || self.text.len() + values.len() > MOST_REPLY_BYTES {
            self.rows = MOST_ROWS + 1;
            return;
        }
        if node.by_parent.len() <= parent {
            node.by_parent.resize(parent + 1, Vec::new());
        }
        node.by_parent[parent].push(node.values.len());
        node.values.push(self.text.len()..self.text.len() + values.len());
        self.text.push_str(values);
        for (of_node, family, places) in &node.families {
            let values = Key::of_logged(logged, places);
            self.tags.push(family.tag(&values));
            if let Some(of_node) = of_node {
                self.shown[*of_node].push(values);
            }
        }
    }

    pub fn finish(self, total: Option<u64>) -> Result<Answer, Unanswerable> {
        if self.rows > MOST_ROWS {
            return Err(Unanswerable::TooLarge);
        }
        if self.is_cut_short {
            return Err(Unanswerable::CutShort);
        }
        let (mut body, rows) = (Vec::with_capacity(2 * self.text.len()), self.nodes[0].values.len());
        let mut page = Some(Page { rows: rows as u32, has_more: self.has_more, total });
        match &self.query.document.form {
            Form::List => self.write_array(&mut body, 0, 0)?,
            Form::OnlyMatch if rows == 1 => self.write_row(&mut body, 0, 0)?,
            Form::OnlyMatch => {}
            Form::Row | Form::Result => {
                page = None;
                self.write_only_row(&mut body, 0, 0)?;
            }
            Form::Pass => {
                page = None;
                body.extend_from_slice(if rows == 1 { b"true" } else { b"false" });
            }
            Form::Batch => {
                page = None;
                write_items(&mut body, 0..self.query.ids.len(), |body, key| {
                    self.write_only_row(body, 0, key)
                })?;
            }
        }
        let is_absent = self.query.document.form == Form::Row && rows == 0;
        let row = (!is_absent).then(|| Row { page, ..Row::new(body) });
        Ok(Answer { row, rows: self.rows, tags: all_tags(self.query, self.tags), shown: self.shown })
    }

    fn rows_of(&self, place: usize, parent: usize) -> &[usize] {
        self.nodes[place].by_parent.get(parent).map_or(&[], Vec::as_slice)
    }

    fn write_array(&self, body: &mut Vec<u8>, place: usize, parent: usize) -> Result<(), Unanswerable> {
        write_items(body, self.rows_of(place, parent), |body, row| self.write_row(body, place, *row))
    }

    fn write_only_row(&self, body: &mut Vec<u8>, place: usize, parent: usize) -> Result<(), Unanswerable> {
        match self.rows_of(place, parent) {
            [] => body.extend_from_slice(b"null"),
            [row] => self.write_row(body, place, *row)?,
            _ => return Err(Unanswerable::Ambiguous),
        }
        Ok(())
    }

    fn write_row(&self, body: &mut Vec<u8>, place: usize, row: usize) -> Result<(), Unanswerable> {
        let nodes = &self.query.document.nodes;
        if nodes[place].presence == Presence::PassedThrough {
            return self.write_only_row(body, place + 1, row);
        }
        let values: Vec<_> =
            self.text[self.nodes[place].values[row].clone()].split(FIELD_SEPARATOR).collect();
        if self.query.document.table(&nodes[place]).gives_bare_values() {
            body.extend_from_slice(values.concat().as_bytes());
            return Ok(());
        }
        body.push(b'{');
        for (nth, member) in nodes[place].members.iter().enumerate() {
            if nth > 0 {
                body.push(b',');
            }
            body.extend_from_slice(member.name.as_bytes());
            body.push(b':');
            match member.content {
                Content::Column(column) => {
                    body.extend_from_slice(values.get(column).unwrap_or(&"null").as_bytes())
                }
                Content::Embedded(child) if nodes[child].join.as_ref().is_some_and(|join| join.is_to_one) => {
                    self.write_only_row(body, child, row)?;
                }
                Content::Embedded(child) => self.write_array(body, child, row)?,
            }
            if body.len() > MOST_REPLY_BYTES {
                return Err(Unanswerable::TooLarge);
            }
        }
        body.push(b'}');
        Ok(())
    }
}

fn write_items<T>(
    body: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T) -> Result<(), Unanswerable>,
) -> Result<(), Unanswerable> {
    body.push(b'[');
    for (nth, item) in items.into_iter().enumerate() {
        if nth > 0 {
            body.push(b',');
        }
        write(body, item)?;
    }
    body.push(b']');
    Ok(())
}
