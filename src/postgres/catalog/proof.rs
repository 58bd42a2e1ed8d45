//! What can't be proven is refused. These checks show that a key has one row, and that the row
//! changes only by a write which a trigger sees. Where Postgres can decide, it is asked.

use sqlx::{AssertSqlSafe, Executor, Row};

use super::facts;
use super::inspect::Inspection;
use crate::postgres::{Column, Error, Relation, RelationKind, Target, quote};

const OPT_OUT: &str = "Or set capture = false, and changes show after the TTL";

pub enum Filter {
    /// The `where` as Postgres prints it, if there is one. Its dates and times are spelled out, so it
    /// means the same under the application's settings, which writes have.
    Proven(Option<String>),
    Refused,
}

impl Inspection<'_> {
    /// Every table in `family` must be `covered` by a trigger, and views may call steady functions only.
    pub async fn prove_capture(&mut self, family: &[Relation], covered: &[i64]) -> Result<(), Error> {
        for relation in family {
            let flaw = match relation.kind {
                RelationKind::View => continue,
                RelationKind::Materialized => {
                    "is a materialized view, which takes no trigger: serve a plain view"
                }
                RelationKind::Foreign => {
                    "is a foreign table, whose changes Postgres does not see: serve a local one"
                }
                _ if relation.has_heirs => {
                    "has inheritance children, which its trigger misses: serve each table"
                }
                _ if relation.is_read && !covered.contains(&relation.oid) => {
                    "is read by the view, but depends_on omits it: add it, with its column that holds the key"
                }
                _ => continue,
            };
            self.refuse(format!("{relation} {flaw}. {OPT_OUT}"));
        }
        let views = family.iter().filter(|relation| relation.kind == RelationKind::View);
        for function in facts::functions(self.conn, &views.map(|view| view.oid).collect::<Vec<_>>()).await? {
            self.plan.watch.objects.push(function.oid);
            if !function.is_steady {
                self.refuse(format!(
                    "the view uses {}, whose result can change while no row does: take it out, or declare \
                     a function of yours IMMUTABLE if it is. {OPT_OUT}",
                    function.name
                ));
            }
        }
        let keyed: Vec<_> = self.plan.sources.iter().filter_map(|source| source.column.clone()).collect();
        if let Some(loose) = keyed.iter().find(|column| column.is_loose && keyed.len() > 1) {
            self.refuse(format!(
                "depends_on: {:?} ignores case or accents, so two tables may spell one key differently: \
                 name a column for the key's own table only",
                loose.name
            ));
        }
        Ok(())
    }

    /// `where` must be fit for a partial index: the row's own columns, and immutable functions.
    pub async fn prove_filter(&mut self, root: &Relation, columns: &[Column]) -> Result<Filter, Error> {
        let Some(filter) = &self.resource.filter else { return Ok(Filter::Proven(None)) };
        let name = quote::ident(&root.name);
        let declared =
            columns.iter().map(|column| format!("{} {}", quote::ident(&column.name), column.type_sql));
        let steps = [
            format!("CREATE TEMPORARY TABLE {name} ({})", quote::list(declared)),
            format!("CREATE INDEX levee_where ON pg_temp.{name} ((true)) WHERE (\n{filter}\n)"),
            "SELECT refobjid::int8::text FROM pg_depend WHERE classid = 'pg_class'::regclass \
             AND objid = 'pg_temp.levee_where'::regclass AND refclassid = 'pg_proc'::regclass UNION ALL \
             SELECT concat(pg_get_expr(indpred, indrelid)) FROM pg_index WHERE indexrelid = 'pg_temp.levee_where'::regclass"
                .into(),
        ];
        match self.rehearse(&steps).await? {
            Ok(found) => {
                self.plan.watch.objects.extend(found.iter().flat_map(|oid| oid.parse::<i64>()));
                // Postgres turns these into the time of parsing, and then sees a constant.
                let (written, parsed) = (filter.to_lowercase(), found.concat().to_lowercase());
                let is_folded = |word: &&str| written.contains(word) && !parsed.contains(word);
                if let Some(word) =
                    ["'now'", "'today'", "'tomorrow'", "'yesterday'"].into_iter().find(is_folded)
                {
                    self.refuse(format!(
                        "where: {word} reads the clock, so rows would come and go while none changes"
                    ));
                }
                Ok(Filter::Proven(found.into_iter().last().filter(|printed| !printed.is_empty())))
            }
            Err(error) => {
                let fix = if error.is_denied() {
                    "Checking it needs the TEMPORARY right on the database"
                } else {
                    "It may use only the row's own columns and immutable functions"
                };
                self.refuse(format!("where: {error}. {fix}"));
                Ok(Filter::Refused)
            }
        }
    }

    /// The load must run. With `row_security` off it fails if any policy applies, also under a view.
    pub async fn prove_readable(&mut self, family: &[Relation], trial: &str) -> Result<(), Error> {
        if let Err(error) = self.rehearse(&[trial.to_owned()]).await? {
            let fix = if error.is_denied() && family.iter().any(|table| table.has_row_security) {
                ". Row security must not apply to Levee's role, as rows are cached for all: give the role \
                 BYPASSRLS, and guard rows with read = \"owner\""
            } else {
                ""
            };
            self.refuse(format!("it cannot be read: {error}{fix}"));
        }
        Ok(())
    }

    /// A view has no index to show, and a partitioned table's unique ones must include its
    /// partition key. There a key with two rows fails when it is loaded.
    pub async fn prove_unique(&mut self, root: &Relation, target: &Target) -> Result<(), Error> {
        let needs_unique = match root.kind {
            RelationKind::View | RelationKind::Foreign => return Ok(()),
            RelationKind::Partitioned => false,
            RelationKind::Table | RelationKind::Materialized => true,
        };
        for index in facts::indexes(self.conn, root).await? {
            let fits = index.column == target.key && (index.is_unique || !needs_unique);
            if fits && self.filter_implies(target, index.predicate.as_deref()).await? {
                return Ok(());
            }
        }
        let (flaw, create) = match needs_unique {
            true => ("unique index that covers the served rows", "UNIQUE INDEX CONCURRENTLY"),
            false => ("index", "INDEX"),
        };
        let filter =
            self.resource.filter.as_ref().map(|filter| format!(" WHERE {filter}")).unwrap_or_default();
        self.refuse(format!(
            "the key {:?} has no {flaw}. Choose another key, or run: CREATE {create} ON {} ({}){filter};",
            target.key,
            root.sql(),
            quote::ident(&target.key)
        ));
        Ok(())
    }

    /// Asks the planner, which scans nothing for a row that passes `where` yet fails the predicate.
    async fn filter_implies(&mut self, target: &Target, predicate: Option<&str>) -> Result<bool, Error> {
        let Some(predicate) = predicate else { return Ok(true) };
        let steps = [
            "SET LOCAL constraint_exclusion = on".into(),
            format!(
                "EXPLAIN SELECT FROM {} WHERE ({predicate}) IS NOT TRUE AND {} IS NOT NULL{}",
                target.relation(),
                target.column(&target.key),
                target.and_filter()
            ),
        ];
        Ok(self.rehearse(&steps).await?.is_ok_and(|plan| plan.concat().contains("One-Time Filter: false")))
    }

    /// Runs `steps` and undoes them. Gives the last one's rows, or the error that Postgres objected with.
    pub async fn rehearse(&mut self, steps: &[String]) -> Result<Result<Vec<String>, Error>, Error> {
        self.conn.execute("SAVEPOINT rehearsal").await?;
        let mut verdict = Ok(Vec::new());
        for step in steps {
            let rows =
                sqlx::query(AssertSqlSafe(step.as_str())).persistent(false).fetch_all(&mut *self.conn).await;
            verdict =
                rows.and_then(|rows| rows.iter().map(|row| row.try_get(0)).collect()).map_err(Error::from);
            match &verdict {
                Ok(_) => {}
                Err(error @ Error::Sql(_)) if !error.is_timeout() => break,
                Err(error) => return Err(error.clone()),
            }
        }
        self.conn.execute("ROLLBACK TO rehearsal").await?;
        Ok(verdict)
    }
}
