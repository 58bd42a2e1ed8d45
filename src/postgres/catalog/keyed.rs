//! Which column of each table under a view holds the view's key.
//!
//! The planner is asked how it would find one key. If every scan of a table is confined to the rows
//! in which one column equals that key, no other row of the table can affect the result.

use std::collections::HashSet;

use serde_json::Value;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::model::KeyKind;
use crate::postgres::{Column, Error, Relation, quote};

/// A scan of one table, and the columns of it that are known to equal the key.
#[derive(Debug)]
pub struct KeyedScan {
    pub schema: String,
    pub table: String,
    pub columns: Vec<String>,
    alias: String,
    /// The two sides of each equality that all its rows must meet.
    equalities: Vec<(String, String)>,
}

pub async fn keyed_scans(
    conn: &mut PgConnection,
    view: &Relation,
    key: &Column,
) -> Result<Vec<KeyedScan>, Error> {
    let sample = match key.key_kind() {
        Some(KeyKind::Uuid) => "1e7ee000-0000-4000-8000-000000031973",
        _ => "31973",
    };
    let column = quote::ident(&key.name);
    let sql =
        format!("EXPLAIN (VERBOSE, FORMAT JSON) SELECT * FROM {} WHERE {column} = '{sample}'", view.sql());
    let plan = sqlx::query_scalar::<_, Value>(AssertSqlSafe(sql)).fetch_one(conn).await?;

    let mut scans = Vec::new();
    collect(&plan[0]["Plan"], &mut scans);
    // A column that equals a keyed column is keyed too, so go on until nothing is added.
    let (mut keyed, mut known) = (HashSet::from([sample.to_owned()]), 0);
    while known < keyed.len() {
        known = keyed.len();
        for scan in &mut scans {
            scan.columns = scan.equal_to(&keyed).map(str::to_owned).collect();
            keyed.extend(scan.columns.iter().map(|column| format!("{}.{column}", scan.alias)));
        }
    }
    Ok(scans)
}

impl KeyedScan {
    fn equal_to<'a>(&'a self, keyed: &'a HashSet<String>) -> impl Iterator<Item = &'a str> {
        let both_ways = self.equalities.iter().flat_map(|(left, right)| [(left, right), (right, left)]);
        let own = |column: &'a String| column.strip_prefix(&self.alias)?.strip_prefix('.');
        both_ways.filter(|(_, other)| keyed.contains(*other)).filter_map(move |(column, _)| own(column))
    }
}

fn collect(node: &Value, scans: &mut Vec<KeyedScan>) {
    let text = |field: &str| node[field].as_str().unwrap_or_default().to_owned();
    if node["Relation Name"].is_string() {
        let conditions = ["Index Cond", "Recheck Cond", "Filter"].map(text);
        let plain = conditions
            .iter()
            .filter(|condition| ![" OR ", "NOT (", "CASE "].iter().any(|word| condition.contains(word)));
        let terms = plain.flat_map(|condition| condition.split(" AND "));
        let equalities =
            terms.filter_map(|term| term.split_once(" = ")).map(|(left, right)| (bare(left), bare(right)));
        scans.push(KeyedScan {
            schema: text("Schema"),
            table: text("Relation Name"),
            columns: Vec::new(),
            alias: text("Alias"),
            equalities: equalities.collect(),
        });
    }
    node["Plans"].as_array().into_iter().flatten().for_each(|child| collect(child, scans));
}

/// A column or constant without its brackets, quotes and cast.
fn bare(side: &str) -> String {
    let value = side
        .rsplit_once("::")
        .filter(|(_, cast)| cast.chars().all(|letter| letter.is_alphanumeric() || letter == ')'));
    value.map_or(side, |(value, _)| value).trim_matches(['(', ')']).replace(['"', '\''], "")
}
