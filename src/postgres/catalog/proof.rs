//! Shows that a resource can be read, that its `where` is one, and that a key has one row. Where Postgres can
//! decide, it is asked.

use serde::Deserialize;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};

use super::inspect::{Inspection, Purpose};
use super::lists::PG_TS_CONFIG;
use super::{facts, rights};
use crate::postgres::{Column, Error, Relation, RelationKind, Target, quote};

/// What `sql/filter.sql` gives.
#[derive(Deserialize)]
struct ParsedWhere {
    printed: Option<String>,
    /// The functions, types and the like that it names, beside Postgres's own.
    objects: Vec<i64>,
}

/// What is known of a resource's `where`, unless that is refused.
pub struct ProvenWhere {
    /// The `where` as Postgres prints it, if there is one. Its dates and times are spelled out, so it
    /// means the same under the application's settings, which writes have.
    pub printed: Option<String>,
}

/// `where` must be fit for a check of the table: it has no subquery, and names only the row's own columns.
pub async fn prove_filter(
    inspection: &mut Inspection<'_>,
    root: &Relation,
    columns: &[Column],
) -> Result<Option<ProvenWhere>, Error> {
    let Some(filter) = &inspection.resource.condition else {
        return Ok(Some(ProvenWhere { printed: None }));
    };
    let name = quote::ident(&root.name);
    let declared = columns.iter().map(|column| format!("{} {}", quote::ident(&column.name), column.type_sql));
    let steps = [
        format!("CREATE TEMPORARY TABLE {name} ({})", quote::list(declared)),
        format!("ALTER TABLE pg_temp.{name} ADD CONSTRAINT levee_where CHECK (\n{filter}\n)"),
        include_str!("sql/filter.sql").into(),
    ];
    match rehearse(inspection.conn, &steps).await? {
        Ok(found) => {
            let ParsedWhere { printed, objects } = serde_json::from_str(&found.concat())
                .map_err(|error| Error::Unsuitable(error.to_string()))?;
            inspection.plan.definition.objects.extend(objects);
            if printed.as_ref().is_some_and(|printed| printed.contains("::regconfig")) {
                inspection.plan.definition.objects.push(PG_TS_CONFIG);
            }
            // Postgres turns these into the time of parsing, and then sees a constant.
            let (written, parsed) =
                (filter.to_lowercase(), printed.as_deref().unwrap_or_default().to_lowercase());
            let is_folded = |word: &&str| written.contains(word) && !parsed.contains(word);
            if let Some(word) = ["'now'", "'today'", "'tomorrow'", "'yesterday'"].into_iter().find(is_folded)
            {
                inspection.refuse(format!(
                    "where: {word} would stand for the moment at which Levee started. Compare with now()"
                ));
            }
            Ok(Some(ProvenWhere { printed }))
        }
        Err(error) => {
            let fix = if error.is_denied() {
                "Checking it needs the TEMPORARY right on the database"
            } else {
                "It may use the row's own columns and functions. For a subquery, serve a view"
            };
            inspection.refuse(format!("where: {error}. {fix}"));
            Ok(None)
        }
    }
}

/// The load must run, and this says whether it has. With `row_security` off it fails if any policy applies, also under a
/// view. Where users read as themselves, it may fail for that or for the lack of a user.
pub async fn prove_readable(
    inspection: &mut Inspection<'_>,
    root: &Relation,
    trial: &str,
) -> Result<bool, Error> {
    let Err(error) = rehearse(inspection.conn, &[trial.to_owned()]).await? else { return Ok(true) };
    let (obstacles, has_users) =
        (rights::obstacles(inspection.conn, root).await?, inspection.resource.policies.is_some());
    if obstacles.is_empty() && (!has_users || root.is_table()) {
        inspection.refuse(format!("it cannot be read: {error}"));
    }
    inspection.plan.faults.extend(obstacles);
    Ok(false)
}

/// A view has no index to show, and a partitioned table's unique ones must include its
/// partition key. There a key with two rows fails when it is loaded.
///
/// Returns the key's columns in the order of the index. A `where` that `is_immutable` can be an index's too.
pub async fn prove_unique(
    inspection: &mut Inspection<'_>,
    root: &Relation,
    target: &Target,
    is_immutable: bool,
) -> Result<Vec<String>, Error> {
    let key = &target.key[..];
    let needs_unique = match root.kind {
        // Its rows are never asked for by key, and a user may be in a group twice.
        _ if inspection.resource.is_membership => return Ok(key.to_vec()),
        _ if key.is_empty() => return Ok(Vec::new()),
        RelationKind::View | RelationKind::Foreign | RelationKind::Function => return Ok(key.to_vec()),
        RelationKind::Partitioned => false,
        RelationKind::Table | RelationKind::Materialized => true,
    };
    for index in facts::indexes(inspection.conn, root).await? {
        let leading: Vec<_> = index.columns.iter().take_while(|name| key.contains(name)).collect();
        let is_unique = index.is_unique && leading.len() == index.columns.len();
        let fits = if needs_unique { is_unique } else { !leading.is_empty() };
        if fits && filter_implies(inspection, target, index.predicate.as_deref()).await? {
            let others = key.iter().filter(|name| !leading.contains(name));
            return Ok(leading.iter().copied().chain(others).cloned().collect());
        }
    }
    let columns = quote::list(key.iter().map(|name| quote::ident(name)));
    let filter =
        target.filter().filter(|_| is_immutable).map(|filter| format!(" WHERE {}", on_one_line(filter)));
    let (table, filter) = (root.sql(), filter.unwrap_or_default());
    let fix = if needs_unique {
        let create = format!("run: CREATE UNIQUE INDEX CONCURRENTLY ON {table} ({columns}){filter};");
        match has_duplicates(inspection, target, &columns, is_immutable).await? {
            Some(true) => "Some rows share a key, so choose another, or leave them out with where".into(),
            Some(false) => format!("Choose another key, or {create}"),
            None => format!("Choose another key or, if no two rows share this one, {create}"),
        }
    } else {
        format!("Choose another key, or run: CREATE INDEX ON {table} ({columns}){filter};")
    };
    let flaw = if needs_unique { "unique index that covers the served rows" } else { "index" };
    inspection.refuse(format!("the key {columns} has no {flaw}. {fix}"));
    Ok(key.to_vec())
}

/// Whether two rows have the same `columns`. It is not known if the table cannot be read in time.
async fn has_duplicates(
    inspection: &mut Inspection<'_>,
    target: &Target,
    columns: &str,
    is_filtered: bool,
) -> Result<Option<bool>, Error> {
    if inspection.purpose != Purpose::Advice {
        return Ok(None);
    }
    let sql = format!(
        "SELECT '' FROM {} WHERE {}{} GROUP BY {columns} HAVING count(*) > 1 LIMIT 1",
        target.relation(),
        target.has_key(),
        if is_filtered { target.and_filter() } else { String::new() }
    );
    match rehearse(inspection.conn, &[sql]).await {
        Err(error) if error.is_timeout() => {
            inspection.conn.execute("ROLLBACK TO rehearsal").await?;
            Ok(None)
        }
        verdict => Ok(verdict?.ok().map(|rows| !rows.is_empty())),
    }
}

/// Asks the planner, which scans nothing for a row that passes `where` yet fails the predicate.
async fn filter_implies(
    inspection: &mut Inspection<'_>,
    target: &Target,
    predicate: Option<&str>,
) -> Result<bool, Error> {
    let Some(predicate) = predicate else { return Ok(true) };
    let steps = [
        "SET LOCAL constraint_exclusion = on".into(),
        format!(
            "EXPLAIN SELECT FROM {} WHERE ({predicate}) IS NOT TRUE AND {}{}",
            target.relation(),
            target.has_key(),
            target.and_filter()
        ),
    ];
    match rehearse(inspection.conn, &steps).await? {
        Ok(plan) => Ok(plan.concat().contains("One-Time Filter: false")),
        // Without the right to ask, the resource is refused already, and the index may well fit.
        Err(error) => Ok(error.is_denied() && !inspection.plan.faults.is_empty()),
    }
}

/// Runs `steps` and undoes them. Gives the last one's rows, or the error that Postgres objected with.
pub async fn rehearse(
    conn: &mut PgConnection,
    steps: &[String],
) -> Result<Result<Vec<String>, Error>, Error> {
    conn.execute("SAVEPOINT rehearsal").await?;
    let mut verdict = Ok(Vec::new());
    for step in steps {
        let rows = sqlx::query(AssertSqlSafe(step.as_str())).persistent(false).fetch_all(&mut *conn).await;
        verdict = rows.and_then(|rows| rows.iter().map(|row| row.try_get(0)).collect()).map_err(Error::from);
        match &verdict {
            Ok(_) => {}
            Err(error @ Error::Sql(_)) if !error.is_timeout() => break,
            Err(error) => return Err(error.clone()),
        }
    }
    conn.execute("ROLLBACK TO rehearsal").await?;
    Ok(verdict)
}

/// Postgres prints a CASE on several lines. A line end inside quotes is part of a value or a name, and stays.
fn on_one_line(sql: &str) -> String {
    let (mut line, mut open_quote) = (String::new(), None);
    for letter in sql.chars() {
        match (open_quote, letter) {
            (None, '\'' | '"') => open_quote = Some(letter),
            (Some(quote), _) if quote == letter => open_quote = None,
            _ => {}
        }
        line.push(if letter == '\n' && open_quote.is_none() { ' ' } else { letter });
    }
    line
}
