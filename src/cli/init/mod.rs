//! `levee init`: a configuration for some or all tables, from the catalog.

mod access;
mod draft;
mod key;
mod lists;
mod names;
mod policies;
mod print;
mod text;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use self::access::ReadMode;
use self::draft::Draft;
use self::lists::EmbedCandidate;
use self::policies::PolicyFile;
use crate::config::{Config, ConfigReading, Method, ResourceConfig};
use crate::model::nearest;
use crate::postgres::{Error, Listed, Postgres, TableListing};

#[derive(clap::Args)]
pub struct InitOptions {
    /// As the catalog spells it: `products`, or `schema.table`
    #[arg(value_name = "TABLE", required_unless_present_any = ["all", "schema"])]
    tables: Vec<String>,
    /// Take every table and view in the search path, or in --schema
    #[arg(long)]
    all: bool,
    /// Look in this schema; without a TABLE, take all of it
    #[arg(long)]
    schema: Option<String>,
    /// Who may read. A table gets `service` where row security may deny what the mode grants [default: left to you]
    #[arg(long, value_name = "MODE")]
    read: Option<ReadMode>,
    /// The configuration that the output will be added to: use its database, and skip the tables that it serves
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// A table that cannot be served.
struct RefusedTable {
    table: String,
    cause: String,
    /// The user asked for it by its name.
    is_named: bool,
}

pub async fn run(options: &InitOptions) -> anyhow::Result<()> {
    let config = existing_config(options)?;
    let postgres = Postgres::connect(&config).await?;
    let listing = postgres.catalog.listing().await?;
    let (mut tables, mut refusals) = select(options, &listing)?;
    let existing: Vec<_> = config.resources.iter().filter(|resource| !resource.is_membership).collect();
    let table_of = |resource: &ResourceConfig| listing.find(resource.table()).map(|table| table.oid);

    let (mut drafts, mut notes) = (Vec::new(), Vec::new());
    tables.retain(|(table, _)| {
        let served = existing.iter().find(|resource| table_of(resource) == Some(table.oid));
        notes.extend(
            served.map(|resource| format!("{} is served already, as /{}.", table.setting(), resource.name)),
        );
        served.is_none()
    });
    if options.read == Some(ReadMode::Policy) {
        ensure!(
            refusals.is_empty(),
            refusals.iter().map(|refusal| &*refusal.cause).collect::<Vec<_>>().join("\n")
        );
        notes.extend(other_schemas(options, &listing));
        return print_policy_file(
            PolicyFile::new(&postgres.catalog, &config, options.schema.as_deref()).await?,
            &tables,
            notes,
            options,
        )
        .await;
    }
    for (table, is_named) in tables {
        match Draft::of(&postgres.catalog, table).await {
            Ok(draft) => drafts.push(draft),
            Err(error) if error.downcast_ref().is_some_and(|error| !matches!(error, Error::Sql(_))) => {
                return Err(error);
            }
            Err(cause) => {
                refusals.push(RefusedTable { table: table.setting(), cause: cause.to_string(), is_named })
            }
        }
    }
    let is_empty = drafts.is_empty() && notes.is_empty();
    notes.extend(other_schemas(options, &listing));

    let taken = existing.iter().map(|resource| resource.name.clone()).collect();
    let names = names::assign(
        &drafts.iter().map(|draft| draft.table).collect::<Vec<_>>(),
        taken,
        crate::model::spelled,
    );
    let mut resources: Vec<_> =
        drafts.iter().zip(&names).map(|(draft, name)| EmbedCandidate::drafted(draft, name)).collect();
    let readable = existing.iter().filter(|resource| resource.allows(Method::Get));
    resources.extend(
        readable.filter_map(|resource| Some(EmbedCandidate::existing(resource, table_of(resource)?))),
    );

    let mut remarks: Vec<_> = refusals
        .iter()
        .map(|RefusedTable { table, cause, .. }| format!("{table} cannot be served: {cause}"))
        .collect();
    let steps = print::steps(&drafts, options.read, &config);
    if !steps.is_empty() {
        remarks.push("Before `levee check` passes:".into());
        remarks.extend(steps.iter().zip(1..).map(|(step, number)| format!("{number}. {step}")));
    }
    let comments: String = notes.iter().chain(&remarks).map(|line| text::comment(line)).collect();
    print!("{}{}{comments}", print::HEAD, if comments.is_empty() { "" } else { "#\n" });
    for (draft, own) in drafts.iter().zip(&resources) {
        print!("{}", print::section(draft, own, &resources, options.read));
    }
    if !std::io::stdout().is_terminal() {
        // Otherwise they would be seen only in the file.
        remarks.iter().for_each(|remark| eprintln!("{}", remark.replace(char::is_control, " ")));
    }
    let named: Vec<_> =
        refusals.iter().filter(|refusal| refusal.is_named).map(|refusal| &*refusal.table).collect();
    ensure!(named.is_empty(), "left out {}", named.join(", "));
    ensure!(!is_empty, "found no table that can be served");
    Ok(())
}

/// Where a whole schema is asked for, its functions are served too.
async fn print_policy_file(
    mut file: PolicyFile<'_>,
    tables: &[Selected<'_>],
    notes: Vec<String>,
    options: &InitOptions,
) -> anyhow::Result<()> {
    file.remarks = notes;
    file.add_tables(&Vec::from_iter(tables.iter().map(|(table, _)| *table))).await?;
    if options.all || options.tables.is_empty() {
        file.add_functions(options.schema.as_deref()).await?;
    }
    print!("{}", file.text()?);
    Ok(())
}

/// The configuration that the output is for. Its faults are for `levee check` to report.
fn existing_config(options: &InitOptions) -> anyhow::Result<Config> {
    let reading = match options.config.clone().or_else(appended_file) {
        Some(path) => ConfigReading::of_file(&path)?,
        None => ConfigReading::of_variables()?,
    };
    ensure!(reading.config.has_database(), "set DATABASE_URL, as in postgres://user:password@host/database");
    Ok(reading.config)
}

/// The default configuration file, if that is where the output goes.
fn appended_file() -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os("LEVEE_CONFIG").unwrap_or("levee.toml".into()));
    let (file, output) = (rustix::fs::stat(&path).ok()?, rustix::fs::fstat(std::io::stdout()).ok()?);
    (file.st_dev == output.st_dev && file.st_ino == output.st_ino).then_some(path)
}

/// A table, and whether it was asked for by its name.
type Selected<'a> = (&'a Listed, bool);

/// The tables that `options` ask for, and the names that stand for none.
fn select<'a>(
    options: &InitOptions,
    listing: &'a TableListing,
) -> anyhow::Result<(Vec<Selected<'a>>, Vec<RefusedTable>)> {
    if let Some(schema) = &options.schema {
        let known: BTreeSet<_> = listing.0.iter().map(|table| table.schema.as_str()).collect();
        known.get(schema.as_str()).with_context(|| match nearest(schema, known.iter().copied()) {
            Some(meant) => format!("the schema {schema:?} has no tables: did you mean {meant:?}?"),
            None => format!("the schema {schema:?} has no tables. These have: {known:?}"),
        })?;
    }
    let (mut tables, mut refusals) = (Vec::new(), Vec::new());
    for name in &options.tables {
        let name = match &options.schema {
            Some(schema) if !name.contains('.') => format!("{schema}.{name}"),
            _ => name.clone(),
        };
        match listing.find(&name) {
            Some(table) => tables.push((table, true)),
            None => {
                refusals.push(RefusedTable { cause: listing.absence(&name), table: name, is_named: true })
            }
        }
    }
    if options.all || options.tables.is_empty() {
        let is_wanted = |table: &&Listed| match &options.schema {
            Some(schema) => table.schema == *schema,
            None => table.is_in_search_path,
        };
        tables.extend(
            listing.0.iter().filter(is_wanted).filter(|table| !table.is_part).map(|table| (table, false)),
        );
    }
    let mut seen = BTreeSet::new();
    tables.retain(|(table, _)| seen.insert(table.oid));
    Ok((tables, refusals))
}

/// Says where `--all` did not look.
fn other_schemas(options: &InitOptions, listing: &TableListing) -> Option<String> {
    let others = listing.0.iter().filter(|table| !table.is_in_search_path && !table.is_part);
    let others = Vec::from_iter(others.map(|table| table.schema.as_str()).collect::<BTreeSet<_>>());
    (options.all && options.schema.is_none() && !others.is_empty()).then(|| {
        format!("These schemas are outside the search path, and need --schema: {}.", others.join(", "))
    })
}
