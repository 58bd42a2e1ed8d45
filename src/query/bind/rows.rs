//! Which rows each node holds: the parameters that filter, sort and page them.

use super::{Binder, arguments, listed};
use crate::config::{Access, ResourceConfig};
use crate::limits::{MOST_CONDITIONS, MOST_OFFSET};
use crate::query::syntax::{self, Filter};
use crate::query::{Condition, Parameter, Sort, Test, Truth};

const NO_TEST_OF_EMBEDDING: &str = "select embeds this, and a test of an embedding is not offered";

pub(super) fn addresses_embedded(binder: &Binder, parameter: Parameter) -> bool {
    let path = parameter.decoded().and_then(|(name, _)| syntax::path(&name).ok()).unwrap_or_default();
    path.len() > 1 && child(binder, 0, &path[0]).is_some()
}

/// The node that is embedded in `parent` under the alias `name`, or else from the resource of that name.
fn child(binder: &Binder, parent: usize, name: &str) -> Option<usize> {
    let is_child =
        |place: &usize| binder.nodes[*place].join.as_ref().is_some_and(|join| join.parent == parent);
    let children = || (0..binder.nodes.len()).filter(is_child);
    let by = |nth: usize| children().find(|place| binder.names[*place][nth] == name);
    by(0).or_else(|| by(1))
}

/// PostgREST takes a test for NULL to be of the embedding that has its name. That is the same as a test of the
/// column only where the embedding follows that column, and hides no row.
pub(super) fn refuse_tests_of_embeddings(binder: &Binder) -> Result<(), String> {
    for (node, [shown_as, _]) in binder.nodes.iter().zip(&binder.names) {
        let Some(join) = &node.join else { continue };
        let resource = &binder.tables[node.table].resource;
        let hides_rows = !node.conditions.is_empty()
            || resource.condition.is_some()
            || resource.min_id.is_some()
            || [Access::Owner, Access::Policy].contains(&resource.read);
        let follows_column = join.is_referenced && join.parent_columns == [shown_as.as_str()];
        let mut tests = binder.nodes[join.parent].conditions.iter().flat_map(Condition::tests);
        if (hides_rows || !follows_column) && tests.any(|test| test == (shown_as, &Test::Is(Truth::Null))) {
            return Err(format!(
                "{shown_as}: {NO_TEST_OF_EMBEDDING}. To test the column, give the embedding another alias"
            ));
        }
    }
    Ok(())
}

/// `given` holds each node's `order`, `limit` and `offset` that have come so far.
pub(super) fn apply(
    binder: &mut Binder,
    name: &str,
    value: &str,
    is_list: bool,
    given: &mut Vec<(usize, String)>,
) -> Result<(), String> {
    let mut path = syntax::path(name)?;
    let last = path.pop().unwrap_or_default();
    let is_group = matches!(last.as_str(), "and" | "or");
    let is_negated = is_group && path.pop_if(|word| word == "not").is_some();
    let mut place = 0;
    for step in &path {
        place = child(binder, place, step)
            .ok_or_else(|| format!("select does not embed \"{step:.64}\" there"))?;
    }
    if place == 0 && !is_list {
        return Err("a row or a batch takes no filter: ask for a list, without an id".into());
    }
    let names_embedding = child(binder, place, &last).is_some();
    let (node, table) = (&mut binder.nodes[place], &binder.tables);
    let table = &table[node.table];
    if !matches!(last.as_str(), "order" | "limit" | "offset") {
        let filter = if is_group {
            Filter::Group { is_negated, is_or: last == "or", parts: syntax::group(value)? }
        } else if table.resource.filter.contains(&last) {
            Filter::Test { column: last, operation: syntax::test(value)? }
        } else if names_embedding {
            return Err(format!("{NO_TEST_OF_EMBEDDING}. To filter its rows, write {last}.column"));
        } else {
            let (resource, filters) = (&table.resource.name, listed(&table.resource.filter));
            let of_function =
                table.signature.as_ref().map(|it| format!("{}. Beside that, ", arguments::unknown(it)));
            let of_function = of_function.unwrap_or_default();
            return Err(format!(
                "{of_function}{resource} has no such parameter or filter. It has select, order, limit, offset, and, or, and \
                 the columns in its `filter` setting: {filters}"
            ));
        };
        binder.conditions += count(&filter);
        if binder.conditions > MOST_CONDITIONS {
            return Err(format!("a query takes at most {MOST_CONDITIONS} conditions"));
        }
        node.conditions.push(Condition::of(filter, table)?);
        return Ok(());
    }
    if node.join.as_ref().is_some_and(|join| join.is_to_one) {
        return Err("this embeds one row, which has no order, limit or offset".into());
    }
    if given.contains(&(place, last.clone())) {
        return Err("it is given twice".into());
    }
    match last.as_str() {
        "order" => node.order = order(value, &table.resource)?,
        "limit" => node.limit = number(value, table.resource.max_rows, "Ask for further pages with offset")?,
        _ => node.offset = number(value, MOST_OFFSET, "For deeper pages, filter on the last row seen")?,
    }
    given.push((place, last));
    Ok(())
}

fn count(filter: &Filter) -> usize {
    match filter {
        Filter::Test { .. } => 1,
        Filter::Group { parts, .. } => parts.iter().map(count).sum(),
    }
}

fn order(text: &str, resource: &ResourceConfig) -> Result<Vec<Sort>, String> {
    let order = syntax::order(text)?;
    match order.iter().find(|sort| !resource.sort.contains(&sort.column)) {
        Some(Sort { column, .. }) => Err(format!(
            "{} cannot be sorted by \"{column:.64}\". It can be sorted by {}",
            resource.name,
            listed(&resource.sort)
        )),
        None => Ok(order),
    }
}

/// `order`, and then the columns of `key`, with no column twice and none after the whole key.
pub(super) fn with_key(order: Vec<Sort>, key: &[String]) -> Vec<Sort> {
    let by_key = key.iter().map(|column| Sort {
        column: column.clone(),
        is_descending: false,
        has_nulls_first: false,
    });
    let mut whole = Vec::<Sort>::new();
    for sort in order.into_iter().chain(by_key) {
        let has = |column: &String| whole.iter().any(|earlier| earlier.column == *column);
        if !has(&sort.column) && (key.is_empty() || !key.iter().all(has)) {
            whole.push(sort);
        }
    }
    whole
}

fn number(text: &str, most: u32, advice: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| *number <= most);
    number.ok_or_else(|| format!("it takes a whole number from 0 to {most}. {advice}"))
}
