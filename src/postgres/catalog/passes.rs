//! Finds the passes of a table for one role: the parts of its policies that read at most one column of a row.
//!
//! Under `is_member(org_id) OR author = auth.uid()`, the first arm has one value for all rows of an organisation. A
//! user for whom it is true sees all of those rows, and so does everyone else for whom it is true.

use std::collections::BTreeSet;

use sqlx::PgConnection;

use super::analysing;
use crate::analysis::{Analysis, Facts, Root, arms};
use crate::model::ReadColumns;
use crate::postgres::Error;

/// Policies with more arms than this have no pass, as each arm is analysed by itself.
const MOST_ARMS: usize = 32;

pub struct Pass {
    pub column: Option<String>,
    pub sql: String,
    pub analysis: Analysis,
}

/// Those of the role in `facts`, if a table is `served`. It also says whether that role sees all of its rows.
pub async fn find(
    conn: &mut PgConnection,
    facts: &mut Facts,
    served: &Root,
) -> Result<(Vec<Pass>, bool), Error> {
    let (Root::Relation { name, .. }, Some(users)) = (served, facts.users.clone()) else {
        return Ok(Default::default());
    };
    let (Some(table), Some(role)) = (facts.relation(name).cloned(), users.roles.get(&facts.role)) else {
        return Ok(Default::default());
    };
    let (mut permissive, mut restrictive) = (Vec::new(), Vec::new());
    match role.policies_on(&table) {
        None => permissive.push("true"),
        Some(mut policies) => {
            // The text of such a policy may mean something else, so a pass can neither hold it nor do without it.
            policies.retain(|it| !it.is_permissive || !it.has_own_operators);
            if policies.iter().any(|it| it.has_own_operators) {
                return Ok(Default::default());
            }
            permissive
                .extend(policies.iter().filter(|it| it.is_permissive).flat_map(|it| arms(&it.condition)));
            restrictive
                .extend(policies.iter().filter(|it| !it.is_permissive).map(|it| it.condition.as_str()));
        }
    }
    let sees_all_rows = permissive.contains(&"true") && restrictive.is_empty();
    if permissive.len() + restrictive.len() > MOST_ARMS {
        return Ok((Vec::new(), sees_all_rows));
    }
    let root = |sql: &str| Root::PolicyPart { table: name.clone(), condition: sql.into() };

    // Each part that reads at most one column, with that column.
    let mut narrow = Vec::new();
    for sql in permissive.iter().chain(&restrictive) {
        if let ReadColumns::Named(mut columns) =
            analysing::analyse(conn, facts, root(sql)).await?.filtered_columns()
            && columns.len() <= 1
        {
            narrow.push((*sql, columns.pop_first()));
        }
    }
    let mut passes = Vec::new();
    for column in narrow.iter().map(|(_, column)| column).collect::<BTreeSet<_>>() {
        let fits = |sql: &&&str| {
            narrow.iter().any(|(part, read)| part == *sql && (read.is_none() || read == column))
        };
        let any: Vec<_> = permissive.iter().filter(fits).map(|sql| format!("({sql})")).collect();
        if !any.is_empty() && restrictive.iter().all(|sql| fits(&sql)) {
            let sql = restrictive
                .iter()
                .fold(format!("({})", any.join(" OR ")), |all, sql| format!("{all} AND ({sql})"));
            let analysis = analysing::analyse(conn, facts, root(&sql)).await?;
            passes.push(Pass { column: column.clone(), sql, analysis });
        }
    }
    Ok((passes, sees_all_rows))
}
