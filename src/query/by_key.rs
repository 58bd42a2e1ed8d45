//! Recognises a list that can hold only the row with one key, such as `?id=eq.42`. PostgREST's clients ask for
//! rows in no other way. It is read as that row, with a row's batched loads, gate and tags.

use super::{Parameter, parameters, syntax};
use crate::config::ResourceConfig;
use crate::model::Key;

/// The id, as a person would type it, and the parameters that still apply to its row. `None` for any other list, and
/// where only a list can tell whether the parameters are valid.
pub fn row_of_list(query: &str, resource: &ResourceConfig) -> Option<(Key, String)> {
    let (mut parts, mut others, mut has_limit) = (Vec::new(), String::new(), false);
    for parameter in parameters(query) {
        match &*parameter.decoded_name() {
            "limit" if !has_limit => {
                parameter.value.parse().ok().filter(|limit| (1..=resource.max_rows).contains(limit))?;
                has_limit = true;
            }
            "offset" if parameter.value == "0" => {}
            "limit" | "offset" | "order" | "and" | "or" => return None,
            name if name == "select" || addresses_embedding(name) => {
                others.extend([parameter.name, "=", parameter.value, "&"]);
            }
            name => {
                parts.push((resource.key.iter().position(|column| column == name)?, only_value(parameter)?))
            }
        }
    }
    parts.sort();
    let has_each_column_once = parts.iter().map(|(place, _)| *place).eq(0..resource.key.len());
    let parts: Vec<_> = parts.into_iter().map(|(_, value)| value).collect();
    (has_each_column_once && !parts.is_empty()).then(|| (Key::join(&parts), others))
}

fn addresses_embedding(name: &str) -> bool {
    name.contains('.')
        && syntax::path(name).is_ok_and(|(path, _)| path.first().is_some_and(|first| first != "not"))
}

/// The one value that a filter lets through.
fn only_value(filter: Parameter) -> Option<String> {
    let mut test = syntax::test(&filter.decoded()?.1).ok()?;
    let is_equality = matches!(&*test.operator, "eq" | "in") && !test.is_negated && test.modifier.is_none();
    // In a `char(n)`, a value with spaces at its end equals one without, though it is another key.
    test.values.pop().filter(|value| is_equality && test.values.is_empty() && !value.ends_with(' '))
}
