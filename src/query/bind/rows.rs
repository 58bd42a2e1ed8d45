//! Which rows each node holds: the parameters that filter, sort and page them.

use super::{Binder, arguments, filter, listed};
use crate::limits::{MOST_CONDITIONS, MOST_OFFSET, MOST_SORTS, MOST_SUBQUERIES};
use crate::query::syntax::{self, Filter, SortItem};
use crate::query::{Content, Operand, Parameter, Presence, Sort, Table, ValueKind};

pub(super) fn addresses_embedded(binder: &Binder, parameter: Parameter) -> bool {
    let (path, _) = parameter.decoded().and_then(|(name, _)| syntax::path(&name).ok()).unwrap_or_default();
    path.first().is_some_and(|name| addressed(binder, 0, name).is_some())
}

/// The nodes that are embedded in `parent`.
fn children<'a>(binder: &'a Binder, parent: usize) -> impl Iterator<Item = usize> + 'a {
    (0..binder.nodes.len())
        .filter(move |place| binder.nodes[*place].join.as_ref().is_some_and(|join| join.parent == parent))
}

/// The node that `parent` shows as `name`.
fn shown_as(binder: &Binder, parent: usize, name: &str) -> Option<usize> {
    children(binder, parent).find(|place| binder.names[*place][0] == name)
}

/// The same, or else the node that is embedded from the resource `name`. Whether PostgREST takes that for an embedding
/// which has an alias depends on its settings.
fn addressed(binder: &Binder, parent: usize, name: &str) -> Option<usize> {
    let aliased = children(binder, parent).find(
        |place| matches!(&binder.names[*place], [alias, resource] if resource == name && alias != name),
    );
    match aliased {
        Some(_) if binder.is_compatible => None,
        _ => shown_as(binder, parent, name).or(aliased),
    }
}

/// The node whose rows a client sees where it has embedded the one at `place`. Those differ across a join table.
fn beyond_join_table(binder: &Binder, place: usize) -> usize {
    children(binder, place).find(|child| binder.names[*child] == <[String; 2]>::default()).unwrap_or(place)
}

/// `given` holds each node's `order`, `limit` and `offset` that have come so far.
pub(super) fn apply(
    binder: &mut Binder,
    name: &str,
    value: &str,
    is_list: bool,
    given: &mut Vec<(usize, String)>,
) -> Result<(), String> {
    let (mut path, operand) = syntax::path(name)?;
    let word = operand.whole_column().cloned().unwrap_or_default();
    let is_group = matches!(word.as_str(), "and" | "or");
    let is_negated = is_group && path.pop_if(|word| word == "not").is_some();
    // A join table's rows are paged, and those beyond it are filtered.
    let (mut paged, mut filtered) = (0, 0);
    for step in &path {
        paged = addressed(binder, filtered, step)
            .ok_or_else(|| format!("select does not embed \"{step:.64}\" there under that name"))?;
        filtered = beyond_join_table(binder, paged);
    }
    if paged == 0 && !is_list {
        return Err("a row or a batch takes no filter: ask for a list, without an id".into());
    }
    let table = binder.tables[binder.nodes[filtered].table].clone();
    if !matches!(word.as_str(), "order" | "limit" | "offset") {
        let filter = if is_group {
            Filter::Group { is_negated, is_or: word == "or", parts: syntax::group(value)? }
        } else if table.resource.filter.contains(&operand.column)
            || shown_as(binder, filtered, &word).is_some()
        {
            Filter::Test { operand, operation: syntax::test(value)? }
        } else {
            return Err(unknown_parameter(&table));
        };
        return add_filter(binder, filtered, filter);
    }
    if binder.nodes[paged].join.as_ref().is_some_and(|join| join.is_to_one) {
        return Err("this embeds one row, which has no order, limit or offset".into());
    }
    if given.contains(&(paged, word.clone())) {
        return Err("it is given twice".into());
    }
    match word.as_str() {
        "order" => binder.nodes[paged].order = order(binder, (paged, filtered), value)?,
        "limit" => {
            binder.nodes[paged].limit =
                number(value, table.resource.max_rows, "Ask for further pages with offset")?;
            binder.nodes[paged].must_be_whole = false;
        }
        _ => {
            binder.nodes[paged].offset =
                number(value, MOST_OFFSET, "For deeper pages, filter on the last row seen")?
        }
    }
    given.push((paged, word));
    Ok(())
}

fn unknown_parameter(table: &Table) -> String {
    let (resource, filters) = (&table.resource.name, listed(&table.resource.filter));
    let of_function = table.signature.as_ref().map(|it| format!("{}. Beside that, ", arguments::unknown(it)));
    format!(
        "{}{resource} has no such parameter or filter. It has select, order, limit, offset, and, or, and the columns in \
         its `filter` setting: {filters}",
        of_function.unwrap_or_default()
    )
}

fn add_filter(binder: &mut Binder, place: usize, filter: Filter) -> Result<(), String> {
    binder.conditions += count(&filter);
    if binder.conditions > MOST_CONDITIONS {
        return Err(format!("a query takes at most {MOST_CONDITIONS} conditions"));
    }
    if binder.is_compatible && asks_for_empty_text(&filter) {
        return Err("PostgREST takes in.(\"\") for an empty list".into());
    }
    let table = &binder.tables[binder.nodes[place].table];
    let condition = filter::condition(filter, table, &|name| shown_as(binder, place, name))?;
    binder.nodes[place].conditions.push(condition);
    Ok(())
}

fn asks_for_empty_text(filter: &Filter) -> bool {
    match filter {
        Filter::Test { operation, .. } => operation.operator == "in" && operation.values == [""],
        Filter::Group { parts, .. } => parts.iter().any(asks_for_empty_text),
    }
}

/// Each value of `(any)` or `(all)` counts, unless the filter is an `in` by another name.
fn count(filter: &Filter) -> usize {
    match filter {
        Filter::Test { operation, .. } => {
            match (operation.operator.as_str(), operation.modifier.as_deref()) {
                ("eq", Some("any")) => 1,
                (_, Some("any" | "all")) => {
                    syntax::array(&operation.values.concat()).map_or(1, |all| all.len().max(1))
                }
                _ => 1,
            }
        }
        Filter::Group { parts, .. } => parts.iter().map(count).sum(),
    }
}

/// The order of the node at `paged`, by the columns of the one at `shown`.
fn order(binder: &Binder, (paged, shown): (usize, usize), text: &str) -> Result<Vec<Sort>, String> {
    let items = syntax::order(text)?;
    if items.len() > MOST_SORTS {
        return Err(format!("it takes at most {MOST_SORTS} items"));
    }
    let sort = |SortItem { embedding, mut operand, is_descending, has_nulls_first }| {
        let place = match embedding {
            None => shown,
            Some(_) if shown != paged => {
                return Err("rows beyond a join table are sorted only by their own columns".into());
            }
            Some(name) => embedded_column(binder, shown, &name, &mut operand)?,
        };
        check_sort(&binder.tables[binder.nodes[place].table], &operand)?;
        Ok(Sort {
            embedded: Some(place).filter(|place| *place != paged),
            operand,
            is_descending,
            has_nulls_first,
        })
    };
    items.into_iter().map(sort).collect()
}

/// The node that `parent` shows as `name`. As in PostgREST, `operand` names a column as that node shows it.
fn embedded_column(
    binder: &Binder,
    parent: usize,
    name: &str,
    operand: &mut Operand,
) -> Result<usize, String> {
    let place = shown_as(binder, parent, name)
        .ok_or_else(|| format!("select does not embed \"{name:.64}\" there"))?;
    let node = &binder.nodes[place];
    if !node.join.as_ref().is_some_and(|join| join.is_to_one) {
        return Err(format!("{name} embeds a list, and only one row can give an order"));
    }
    let shown_name = serde_json::Value::from(operand.column.as_str()).to_string();
    let column = node.members.iter().find_map(|member| match member.content {
        Content::Column(nth) if member.name == shown_name => node.columns[nth].whole_column(),
        _ => None,
    });
    match column {
        Some(column) => operand.column.clone_from(column),
        None if children(binder, place).next().is_none() && node.members.is_empty() => {}
        None => return Err(format!("select does not show the column \"{:.64}\" of {name}", operand.column)),
    }
    Ok(place)
}

/// A `json` column has no order, so it is never in `sort`. The text in one that is a filter has an order.
fn check_sort(table: &Table, Operand { column, is_text, .. }: &Operand) -> Result<(), String> {
    let resource = &table.resource;
    if resource.sort.contains(column)
        || *is_text && table.field(column).is_some_and(|it| it.kind == ValueKind::Json)
    {
        return Ok(());
    }
    Err(format!(
        "{} cannot be sorted by \"{column:.64}\". It can be sorted by {}",
        resource.name,
        listed(&resource.sort)
    ))
}

/// `order`, and then the columns of `key`, with nothing twice and nothing after the whole key.
pub(super) fn with_key(order: Vec<Sort>, key: &[String]) -> Vec<Sort> {
    let key: Vec<_> = key.iter().map(|column| Operand::of_column(column)).collect();
    let by_key = key.iter().map(|operand| Sort {
        embedded: None,
        operand: operand.clone(),
        is_descending: false,
        has_nulls_first: false,
    });
    let mut whole = Vec::<Sort>::new();
    for sort in order.into_iter().chain(by_key) {
        let has = |embedded, operand: &Operand| {
            whole.iter().any(|it| it.embedded == embedded && it.operand == *operand)
        };
        if !has(sort.embedded, &sort.operand) && (key.is_empty() || !key.iter().all(|part| has(None, part))) {
            whole.push(sort);
        }
    }
    whole
}

/// Each use of an embedding in a filter or an order is a subquery.
pub(super) fn check_subqueries(binder: &Binder) -> Result<(), String> {
    // How many the conditions of each node need. A node comes after its parent.
    let (mut in_conditions, mut total) = (vec![0; binder.nodes.len()], 0);
    for (place, node) in binder.nodes.iter().enumerate().rev() {
        // PostgREST joins it all the same, and so asks for the right to read it.
        let is_used =
            node.join.as_ref().is_none_or(|join| binder.nodes[join.parent].deciding().contains(&place));
        if binder.is_compatible && node.presence == Presence::Hidden && !is_used {
            return Err(format!("{}: an empty embedding must filter or sort", binder.names[place][0]));
        }
        for child in node.tested() {
            let (embedded, [name, _]) = (&binder.nodes[child], &binder.names[child]);
            if embedded.offset > 0 || embedded.limit == 0 {
                return Err(format!(
                    "{name}: an embedding that filters its parent takes no offset, and no limit of 0"
                ));
            }
            in_conditions[place] += 1 + in_conditions[child];
        }
        total += node.deciding().into_iter().map(|child| 1 + in_conditions[child]).sum::<usize>();
    }
    if total > MOST_SUBQUERIES {
        return Err(format!(
            "the embeddings that filter and sort this query need over {MOST_SUBQUERIES} subqueries"
        ));
    }
    Ok(())
}

fn number(text: &str, most: u32, advice: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| *number <= most);
    number.ok_or_else(|| format!("it takes a whole number from 0 to {most}. {advice}"))
}
