//! The ids that a batch names, as in `?ids=3,1,9`.

use crate::http::problem::Problem;
use crate::limits::MOST_IDS;
use crate::model::{Key, KeyFormat};
use crate::query::parameters;

fn lists(query: &str) -> impl Iterator<Item = &str> {
    parameters(query).filter(|parameter| parameter.name == "ids").map(|parameter| parameter.value)
}

pub fn has_ids(query: &str) -> bool {
    query.contains("ids") && lists(query).next().is_some()
}

/// For the rate limit, which does not know the key's type: a comma inside a text key counts too.
pub fn count_ids(query: &str) -> usize {
    let mut count = 0;
    for list in lists(query) {
        count += 1 + list.matches(',').count() + list.matches("%2C").count() + list.matches("%2c").count();
    }
    count.min(MOST_IDS)
}

pub fn parse_ids(format: &KeyFormat, query: &str) -> Result<Vec<Key>, Problem> {
    let mut keys = Vec::new();
    for list in lists(query).filter(|list| !list.is_empty()) {
        // Clients' URL libraries escape the commas, which is ambiguous only where a key may hold one.
        let mut list = list.replace('+', " ");
        if !format.has_free_text() {
            list = list.replace("%2C", ",").replace("%2c", ",");
        }
        for id in list.split(',') {
            if keys.len() == MOST_IDS {
                return Err(Problem::bad_request(
                    "too_many_ids",
                    format!("a batch holds at most {MOST_IDS} ids"),
                ));
            }
            keys.push(format.parse_escaped(id)?);
        }
    }
    Ok(keys)
}
