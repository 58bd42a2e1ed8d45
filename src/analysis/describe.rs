//! Says in plain words what drops an entry, and what would make that rarer.

use super::graph::{Cause, Operation, Reason};
use super::plan::{Dependencies, Level, Mention, Pin};
use super::solve::{Origin, Step, ValueSource, Values};
use crate::model::ReadColumns;

impl Dependencies {
    /// One phrase for each thing that ends an entry. `inputs` says what each argument and pin is.
    pub fn phrases(&self, inputs: &[String]) -> Vec<String> {
        if self.is_unwatched() {
            return self
                .unwatched
                .iter()
                .map(|cause| format!("the passing of feed.max_lag, as {cause}"))
                .collect();
        }
        let mut phrases: Vec<_> = self.mentions.iter().map(|mention| mention.phrase(inputs)).collect();
        for crossing in &self.crossings {
            let (table, column) = (&crossing.table, &crossing.table.columns[crossing.column].name);
            let shift = crossing.shift.as_ref().map_or(String::new(), |shift| {
                format!(" {} {}", if shift.is_subtracted { "minus" } else { "plus" }, shift.interval)
            });
            let rows = match &crossing.pin {
                Some((by, values)) => format!(
                    "a row of {table} whose {} is {}",
                    table.columns[*by].name,
                    any_of(values, inputs)
                ),
                None => format!("any row of {table}"),
            };
            phrases.push(format!("the clock{shift} reaching {column} in {rows}"));
        }
        phrases
    }
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pinned => "pinned",
            Self::TableWide => "table-wide",
            Self::Unwatched => "unwatched",
        }
    }
}

impl Mention {
    fn phrase(&self, inputs: &[String]) -> String {
        let table = &self.table;
        let change = match &self.reads {
            ReadColumns::Named(names) if names.is_empty() => "an insert or a delete of".into(),
            ReadColumns::Named(names) => {
                format!("a change of {} in", Vec::from_iter(names.clone()).join(", "))
            }
            ReadColumns::WholeRow => "any change in".into(),
        };
        match &self.pin {
            Pin::Key(columns) => {
                format!("{change} a row of {table} whose {} is {}", columns.join(", "), inputs.join(", "))
            }
            Pin::Values { column, values } => {
                format!(
                    "{change} a row of {table} whose {} is {}",
                    table.columns[*column].name,
                    any_of(values, inputs)
                )
            }
            Pin::None(cause) => format!("{change} any row of {table}, as {cause}"),
        }
    }
}

fn any_of(values: &Values, inputs: &[String]) -> String {
    let phrase = |ValueSource { origin, steps }: &ValueSource| {
        let input = |place: &usize| inputs.get(*place).map_or("an argument", String::as_str);
        let first = match origin {
            Origin::Constant(value) => format!("'{value}'"),
            Origin::Input(place) => input(place).into(),
            Origin::Setting(read) => read.to_string(),
            Origin::UnlessGiven(place) => return format!("anything if {} is NULL", input(place)),
        };
        steps.iter().fold(first, |so_far, step| match step {
            Step::Lookup { table, by, gives } => {
                let [by, gives] = [by, gives].map(|place| &table.columns[*place].name);
                format!("the {gives} of a row of {table} whose {by} is {so_far}")
            }
            Step::Apply(Operation::ToInteger | Operation::ToUuid) => so_far,
            Step::Apply(_) => format!("computed from {so_far}"),
        })
    };
    if values.is_empty() {
        "NULL".into()
    } else {
        // Supabase's functions also read the settings of an earlier PostgREST, which no request gives.
        let is_unused = |source: &&ValueSource| matches!(&source.origin, Origin::Setting(read) if read.name.starts_with("request.jwt.claim") && read.name != "request.jwt.claims");
        let used = values.iter().filter(|source| values.len() == 1 || !is_unused(source));
        used.map(phrase).collect::<Vec<_>>().join(", or ")
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { reason, sql, place } = self;
        let (flaw, advice) = match reason {
            Reason::NoEquality => (
                "Levee found no equality that ties that table to the request in",
                "An = between one of its columns and an argument, a filter or a pinned column would narrow it",
            ),
            Reason::Barrier(barrier) => {
                let advice =
                    "An = with an argument or an outer column in that query's own WHERE would narrow it";
                return write!(
                    f,
                    "no filter from outside can pass the {barrier} around `{sql}` in {place}. {advice}"
                );
            }
            Reason::Unparsed => {
                ("Levee cannot follow", "Plainer SQL, or a view for that part, would narrow it")
            }
            Reason::Handler => (
                "an error in any row could reach the EXCEPTION clause around",
                "Moving the query out of that function would narrow it",
            ),
            Reason::Recursion => (
                "no pin can follow a recursive call, an operator or a cast into",
                "A plain query would narrow it",
            ),
            Reason::Trusted => (
                "no column is given for",
                "For a read by key, naming the column that holds the key would narrow it",
            ),
            Reason::NullArgument => ("no argument is given for", "Giving that argument would narrow it"),
            Reason::Unreadable => (
                "Levee cannot read",
                "Plain SQL or PL/pgSQL would be watched, and so would the tables that you name in depends_on",
            ),
            Reason::Writes => ("something may be written by", "Without that it would be watched"),
            Reason::Clock => (
                "Levee cannot tell when the clock changes",
                "Comparing a bare timestamptz column with now(), plus or minus a fixed interval, would be watched",
            ),
            Reason::Unsteady => {
                ("no row decides the value of", "Passing that value as an argument would be watched")
            }
            Reason::Setting => {
                ("the session decides the meaning of", "Passing that value as an argument would be watched")
            }
            Reason::Materialized => ("no trigger sees a refresh of", "A plain view would be watched"),
            Reason::Foreign => {
                ("Postgres does not see changes to the foreign table", "A local table would be watched")
            }
            Reason::Parent => (
                "its trigger misses the inheritance children or foreign partitions of",
                "Naming each local table would be watched",
            ),
            Reason::System => ("no trigger sees changes to", "A table of your own would be watched"),
            Reason::NoTrigger => (
                "Levee's trigger is missing, disabled or incomplete on",
                "Once `levee migrate` has installed it, that table is watched",
            ),
            Reason::NoRight => (
                "Levee's role may not look for the next moment in",
                "With the right to SELECT that column in all rows, it would be watched",
            ),
            Reason::TooLarge => {
                ("Levee stopped at its limit of size or depth in", "Fewer nested calls would be watched")
            }
        };
        write!(f, "{flaw} `{sql}` in {place}. {advice}")
    }
}
