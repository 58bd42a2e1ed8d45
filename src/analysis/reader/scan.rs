//! Takes each word that the tree has not accounted for as whatever it could name.

use std::collections::HashSet;

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::names::SYSTEM_COLUMNS;
use super::{Reader, call, from, types};
use crate::analysis::graph::{NodeId, Reason};
use crate::analysis::text::{self, Tokens};

/// These can name nothing without quotes. Leaving them out only saves work.
const RESERVED: &[&str] = &[
    "all", "and", "any", "array", "as", "asc", "case", "cast", "desc", "distinct", "else", "end", "false",
    "from", "group", "having", "in", "lateral", "limit", "not", "null", "offset", "on", "or", "order",
    "select", "then", "true", "union", "using", "when", "where", "with",
];

/// For a user, these follow from the role that is in the key of their entry.
const ROLES: &[&str] = &["current_user", "current_role", "session_user", "user"];

/// What a word means where it stands without quotes or a qualifier.
fn reason(word: &str) -> Option<Reason> {
    Some(match word {
        "current_date" | "current_time" | "current_timestamp" | "localtime" | "localtimestamp" => {
            Reason::Clock
        }
        "current_user" | "current_role" | "session_user" | "system_user" | "user" | "current_schema"
        | "current_catalog" => Reason::Setting,
        "insert" | "update" | "delete" | "merge" | "into" => Reason::Writes,
        "tablesample" => Reason::Unsteady,
        _ => return None,
    })
}

/// Whether it is a function that is written without brackets.
pub fn is_niladic(word: &str) -> bool {
    matches!(reason(word), Some(Reason::Clock | Reason::Setting))
}

fn is_accounted(reader: &Reader, token: &TokenWithSpan) -> bool {
    reader.text.accounted.contains(&token.span.start)
}

/// Whether a common table may be used where the tree does not show it. Its tables' pins would not hold there.
pub fn meets_common_table(reader: &Reader, tokens: &Tokens) -> bool {
    let is_common_table = |name: String| reader.text.common_tables.contains(&name);
    tokens.iter().any(|token| !is_accounted(reader, token) && text::word(token).is_some_and(is_common_table))
}

/// A word, with what stands around it.
#[derive(PartialEq, Eq, Hash)]
struct Word {
    name: String,
    is_quoted: bool,
    follows_dot: bool,
    qualifier: Option<String>,
    is_called: bool,
}

/// A node that needs all that the words could stand for.
pub fn words(reader: &mut Reader, tokens: &Tokens) -> NodeId {
    let (mut needs, mut seen) = (Vec::new(), HashSet::new());
    for (place, token) in tokens.iter().enumerate() {
        if is_accounted(reader, token) {
            continue;
        }
        if text::string(token).is_some_and(text::names_the_clock) {
            needs.push(reader.unwatched(Reason::Clock, &token.token.to_string()));
        }
        if let Token::Placeholder(number) = &token.token {
            needs.extend(reader.context.variables.get(number));
        }
        let Some(name) = text::word(token) else { continue };
        let follows_dot = place > 0 && tokens[place - 1].token == Token::Period;
        let word = Word {
            is_quoted: !text::is(token, &name),
            follows_dot,
            qualifier: place
                .checked_sub(2)
                .filter(|_| follows_dot)
                .and_then(|place| text::word(&tokens[place])),
            is_called: tokens.get(place + 1).is_some_and(|next| next.token == Token::LParen),
            name,
        };
        if !seen.contains(&word) {
            needs.extend(meanings(reader, &word));
            seen.insert(word);
        }
    }
    reader.graph.computed(needs)
}

fn meanings(reader: &mut Reader, word: &Word) -> Vec<NodeId> {
    let (name, mut needs) = (word.name.as_str(), Vec::new());
    if !word.is_quoted && !word.follows_dot {
        if RESERVED.contains(&name) {
            return needs;
        }
        if reader.facts.users.is_some() && ROLES.contains(&name) {
            reader.has_misdeclared_code |= reader.context.is_immutable;
            return needs;
        }
        needs.extend(reason(name).map(|reason| reader.unwatched(reason, name)));
    }
    needs.extend(reader.context.variables.get(name));
    let mut is_known = !needs.is_empty();
    for item in &reader.text.items {
        let columns: Vec<_> =
            item.columns.iter().filter(|(column, _)| column == name).map(|(_, node)| *node).collect();
        is_known |= !columns.is_empty();
        needs.extend(columns);
        if item.name == name || SYSTEM_COLUMNS.contains(&name) {
            needs.push(item.whole_row);
        }
    }
    // A lock or a vacuum changes these, and no trigger sees that.
    if SYSTEM_COLUMNS[2..].contains(&name) && !is_known {
        needs.push(reader.unwatched(Reason::Unsteady, name));
    }

    let mut named = reader.candidates(word.qualifier.as_deref(), name);
    for named in &named {
        needs.extend(named.relation.iter().map(|relation| from::scanned(reader, relation)));
        needs.extend(named.data_type.iter().map(|data_type| types::checks(reader, data_type)));
    }
    // `row.name` calls the function of that name with the row, if the row has no such column.
    if word.qualifier.is_some() && !word.is_called {
        named.extend(reader.candidates(None, name));
    }
    let functions = named.iter().flat_map(|named| &named.functions);
    let may_be_meant = |is_builtin: bool| word.is_called || word.follows_dot && !is_builtin;
    needs.push(call::scanned(
        reader,
        &Vec::from_iter(functions.filter(|it| may_be_meant(it.is_builtin)).cloned()),
    ));
    needs
}
