//! The ways in which one resource can embed another, for the tools that describe, plan and verify them.

use super::table::links;
use super::{End, Table};

/// One foreign key, followed in one direction.
pub struct Embeddable<'a> {
    /// What `select` calls it, such as `reviews` or `reviews!reviews_product_id_fkey`.
    pub name: String,
    /// The embedded table's columns that are joined.
    pub columns: &'a [String],
    /// A parent has a list of them, and not one at most.
    pub is_list: bool,
}

/// Empty unless its `embed` has `other`.
pub fn ways_to_embed<'a>(own: &'a Table, other: &'a Table) -> Vec<Embeddable<'a>> {
    let mut ways = Vec::new();
    if !own.resource.embed.contains(&other.resource.name) {
        return ways;
    }
    for (own_end, other_end) in links(own, other) {
        let is_own_parent =
            other_end.end == End::Referenced && own.links.iter().any(|link| link.is_other_end_of(own_end));
        let name = match &own_end.columns[..] {
            [column] if is_own_parent => spelled(column),
            _ if is_own_parent => continue,
            _ if links(own, other).count() == 1 => spelled(&other.resource.name),
            _ => format!("{}!{}", spelled(&other.resource.name), spelled(&own_end.constraint)),
        };
        ways.push(Embeddable {
            name,
            columns: &other_end.columns,
            is_list: other_end.end == End::Referencing,
        });
    }
    ways
}

/// A name as a query writes it, with quotes unless it is plain.
pub fn spelled(name: &str) -> String {
    if name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter)) {
        return name.into();
    }
    format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""))
}
