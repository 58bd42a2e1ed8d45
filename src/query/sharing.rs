//! What the users of one role need for one query: their settings, and the pass with which they may share its entry.

use std::sync::Arc;

use super::{Document, Form, Node, Operand, Query, ReadSettings, RoleRules};
use crate::model::Key;

pub struct RolePlan {
    pub settings: ReadSettings,
    /// The query that tells whether a user may have the entry that Levee's own role loads.
    pub pass: Option<Query>,
}

impl RolePlan {
    pub fn of(query: &Query, role: &str) -> Self {
        let (document, mut settings) = (&query.document, ReadSettings::default());
        let rules: Option<Vec<_>> = document.tables.iter().map(|table| table.roles.get(role)).collect();
        let Some(rules) = rules else {
            return Self { settings: ReadSettings { needs_all: true, ..settings }, pass: None };
        };
        rules.iter().for_each(|rules| settings.merge(&rules.settings));
        // Where no setting is read, all users of the role have one entry anyway.
        let is_worthwhile = !settings.named.is_empty() && !settings.needs_all;
        let embeds_only_what_all_see = document.nodes[1..].iter().all(|node| rules[node.table].sees_all);
        // The shared load meets rows that the policies hide, and an error would tell of them.
        let may_fail =
            document.root().conditions.iter().any(|condition| condition.may_fail(&document.tables[0]));
        let pass = (is_worthwhile && !may_fail && embeds_only_what_all_see)
            .then(|| pass(document, rules[0]))
            .flatten();
        Self { settings, pass }
    }
}

/// That for a column which the query pins, or else the one that holds for all rows.
fn pass(document: &Document, rules: &RoleRules) -> Option<Query> {
    let table = &document.tables[0];
    let pins = document.root().conditions.iter().filter_map(|condition| condition.pin(table));
    let pinned = pins.map(|(field, values)| (Some(field.name.clone()), values));
    let (column, values) =
        pinned.chain([(None, &[][..])]).find(|(column, _)| rules.passes.contains_key(column))?;
    let node =
        Node { columns: Vec::from_iter(column.as_deref().map(Operand::of_column)), ..Node::new(0, None, 1) };
    let document = Document::new(Form::Pass, false, Vec::new(), vec![node], vec![Arc::clone(table)]);
    Some(Query::new(document).with_ids(values.iter().map(|value| Key::printed(value)).collect()))
}
