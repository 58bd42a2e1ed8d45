//! Answers the questions that carry a pin across a join, and that find the next crossing of the clock.
//!
//! Each round is one statement for all the entries of a load. Whatever goes wrong leaves a question without an answer,
//! and its entries then depend on the whole table.

use std::sync::Arc;

use futures_util::FutureExt;
use sqlx::AssertSqlSafe;

use super::connection::{Mode, Pool, ServerAnswer, Tuning};
use super::{Error, Incarnation, Trust, quote};
use crate::admission::Ticket;
use crate::analysis::{Lookups, Operation, Part, Question, RelationFacts, Step, Watched};
use crate::limits::{LONGEST_TEXT_KEY, MOST_PIN_VALUES};
use crate::model::Moment;

/// The rows that one question may read for all its values together.
const MOST_ROWS: usize = 100_000;

/// What the feed knew before a load was sent.
#[derive(Clone, Copy)]
pub struct Followed<'a> {
    pub incarnation: Option<&'a Incarnation>,
    pub clock: Moment,
}

/// The place of a question, one of its values, and the answers for that. Those are NULL if there are too many.
type AnswerRow = (i32, String, Option<Vec<String>>);

/// What ends each of the `entries`.
pub(super) async fn watch(
    pool: &Pool,
    ticket: &Arc<Ticket>,
    entries: &[Vec<Part<'_>>],
    followed: Followed<'_>,
) -> Vec<Watched> {
    let (mut lookups, mut has_failed) = (Lookups::default(), false);
    loop {
        let mut watched: Vec<_> = entries.iter().map(|parts| lookups.watch(parts)).collect();
        let questions = lookups.take_questions();
        if questions.is_empty() {
            // The load itself shows all that was so at the feed's time, so it lasts until the next poll at least.
            watched.iter_mut().for_each(|one| one.ends_at = one.ends_at.max(Moment(followed.clock.0 + 1)));
            return watched;
        }
        for (question, values) in &questions {
            lookups.learn(question, values.iter().map(|value| (value.clone(), None)));
        }
        if has_failed {
            continue;
        }
        match ask(pool, ticket, &questions, followed).await {
            Ok(rows) => {
                let is_whole =
                    |place: usize| !rows.iter().any(|row| row.0 as usize == place && row.2.is_none());
                let whole: Vec<_> = (0..questions.len()).map(is_whole).collect();
                for ((question, values), _) in questions.iter().zip(&whole).filter(|(_, is_whole)| **is_whole)
                {
                    lookups.learn(question, values.iter().map(|value| (value.clone(), Some(Vec::new()))));
                }
                for (place, value, answers) in rows {
                    lookups.learn(&questions[place as usize].0, [(value, answers)]);
                }
            }
            Err(error) => {
                tracing::debug!(cause = error.to_string(), "a lookup failed");
                has_failed = !error.is_about_data();
            }
        }
    }
}

async fn ask(
    pool: &Pool,
    ticket: &Arc<Ticket>,
    questions: &[(Question, Vec<String>)],
    followed: Followed<'_>,
) -> Result<Vec<AnswerRow>, Error> {
    let mut sql = "SELECT /* levee lookup */ -1, levee.server(), NULL::text[]".to_owned();
    for (place, (question, _)) in questions.iter().enumerate() {
        let (values, most) = (format!("${}", 2 * place + 2), format!("${}::int8", 2 * place + 3));
        sql += &format!(" UNION ALL SELECT {place}, * FROM ({}) answers", answers(question, &values, &most));
    }
    let mut query = sqlx::query_as::<_, AnswerRow>(AssertSqlSafe(sql)).bind(followed.clock.0);
    for (_, values) in questions {
        query = query.bind(values).bind(MOST_ROWS.min(values.len() * MOST_PIN_VALUES) as i64);
    }
    let work = pool.run(ticket, Mode::Statement(Tuning::default()), |db| {
        async move {
            let mut rows = query.fetch_all(&mut db.conn).await?;
            let server =
                rows.iter().position(|(place, ..)| *place < 0).map(|place| rows.swap_remove(place).1);
            match db.judge(&ServerAnswer::parse(&server.unwrap_or_default())?, followed.incarnation)? {
                Trust::Current => Ok(rows),
                Trust::OtherPrimary | Trust::ReadOnly => Err(Error::ReadOnly),
            }
        }
        .boxed()
    });
    work.await
}

/// Each of the `values` that has answers, with a text array of those as a trigger would print them. Past `most` rows,
/// every array is NULL. A table is read once for all values, as it may lack an index.
fn answers(question: &Question, values: &str, most: &str) -> String {
    match question {
        Question::Step(Step::Lookup { table, by, gives }) => {
            let given = column(table, *gives);
            let given =
                if table.columns[*gives].data_type.is_array { format!("unnest({given})") } else { given };
            format!(
                "SELECT asked, CASE WHEN sum(count(*)) OVER () <= {most} THEN coalesce(array_agg(DISTINCT \
                 left(concat(given), {}) COLLATE \"C\") FILTER (WHERE given IS NOT NULL), '{{}}') END \
                 FROM (SELECT {}, {given} {} LIMIT {most} + 1) AS found (asked, given) GROUP BY asked",
                LONGEST_TEXT_KEY + 1,
                asked(table, Some(*by)),
                rows(table, Some(*by), values)
            )
        }
        Question::Step(Step::Apply(operation)) => {
            let applied = match operation {
                Operation::Lower => "pg_catalog.lower(asked)".into(),
                Operation::Upper => "pg_catalog.upper(asked)".into(),
                Operation::Trim => "pg_catalog.btrim(asked)".into(),
                Operation::Add(amount) => format!("asked::numeric + ({amount})"),
                Operation::ToInteger => "asked::int8".into(),
                Operation::ToUuid => "asked::uuid".into(),
            };
            format!("SELECT asked, ARRAY[({applied})::text] FROM unnest({values}::text[]) asked")
        }
        Question::Crossing { table, column: place, shift, by } => {
            let time = column(table, *place);
            let shift = shift.as_ref().map_or("interval '0'".into(), |shift| {
                format!(
                    "({}{}::interval)",
                    if shift.is_subtracted { "- " } else { "" },
                    quote::text(&shift.interval)
                )
            });
            // Postgres 13 gives the seconds as a float, so a microsecond is taken off to be early.
            format!(
                "SELECT {}, ARRAY[((extract(epoch FROM min({time}) - {shift}) * 1000000)::int8 - 1)::text] {} \
                 AND {time} >= timestamptz 'epoch' + $1::int8 * interval '1 microsecond' + {shift} \
                 AND {time} < timestamptz '2200-01-01Z' + {shift} {} HAVING min({time}) IS NOT NULL",
                asked(table, *by),
                rows(table, *by, values),
                if by.is_some() { "GROUP BY 1" } else { "" }
            )
        }
    }
}

fn column(table: &RelationFacts, place: usize) -> String {
    format!("levee_row.{}", quote::ident(&table.columns[place].name))
}

/// A row's value in the column `by`, as a trigger prints it.
fn asked(table: &RelationFacts, by: Option<usize>) -> String {
    format!("concat({}) COLLATE \"default\"", by.map_or("''".into(), |by| column(table, by)))
}

/// The FROM and WHERE of the rows that have one of the `values` in the column `by`.
fn rows(table: &RelationFacts, by: Option<usize>, values: &str) -> String {
    let test = by.map_or("true".into(), |by| {
        let (column, data_type) = (column(table, by), &table.columns[by].data_type);
        match data_type.base.as_deref() {
            // A value may come from a wider column.
            Some("int2" | "int4" | "int8") => format!("{column} = ANY ({values}::text[]::int8[])"),
            _ => format!("{column}::{0} = ANY ({values}::text[]::{0}[])", data_type.base_sql),
        }
    });
    format!("FROM {} levee_row WHERE {test}", quote::qualified(&table.schema, &table.name))
}
