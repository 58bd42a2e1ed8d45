//! The settings for one table, tried as `levee check` will try them.

use std::sync::Arc;

use anyhow::{Context, ensure};

use super::key::{self, ChosenKey};
use super::secrets::looks_secret;
use super::text::{self, list, quoted};
use crate::postgres::{
    Catalog, Column, Error, Fault, Listed, Outline, Relation, RelationKind, RowSecurity, TableIndex,
};

pub struct Draft<'a> {
    pub table: &'a Listed,
    pub key: ChosenKey,
    pub served: Vec<Column>,
    pub secret: Vec<Column>,
    pub indexes: Vec<TableIndex>,
    pub outline: Outline,
    pub row_security: RowSecurity,
    /// For a view, each table that it reads, with the column that holds the key.
    pub depends_on: Vec<(String, Option<String>)>,
    /// Why triggers cannot see its changes.
    uncaptured: Vec<String>,
    /// What has to be mended in the database, with these settings as they are.
    pub obstacles: Vec<Fault>,
    /// It lacks a trigger that Levee's role may not install.
    pub needs_dba: bool,
}

impl<'a> Draft<'a> {
    /// Fails with the cause if the table cannot be served.
    pub async fn of(catalog: &Catalog, table: &'a Listed) -> anyhow::Result<Self> {
        let (family, columns, indexes) = catalog.describe(&table.qualified()).await?;
        let root = family.first().context("it has just been dropped")?;
        let key = key::choose(catalog, root, &columns, &indexes).await?;
        let key = key.with_context(|| key::why_none(root, &columns, &indexes))?;
        let (secret, served): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|column| looks_secret(&table.name, column));
        ensure!(
            !served.is_empty(),
            "all of its columns look secret. If one is not, write its section by hand"
        );
        let mut draft = Self {
            table,
            served,
            secret,
            indexes,
            outline: catalog.outline(root).await?,
            row_security: catalog.row_security(root).await?,
            depends_on: dependencies(catalog, &family, &key.columns[0]).await?,
            key,
            uncaptured: Vec::new(),
            obstacles: Vec::new(),
            needs_dba: false,
        };
        draft.examine(catalog).await?;
        Ok(draft)
    }

    async fn examine(&mut self, catalog: &Catalog) -> anyhow::Result<()> {
        let settings = format!("read = \"service\"\n{}{}", self.source_settings(), self.capture_settings());
        let mut refusals = Vec::new();
        let plan = catalog.examine(&Arc::new(toml::from_str(&settings)?)).await?;
        for fault in plan.faults {
            match fault {
                Fault::Refused(reason) => refusals.push(reason),
                Fault::Uncaptured(reason) => self.uncaptured.push(reason),
                Fault::RowSecurity { .. } | Fault::Lacks(_) | Fault::Locked => self.obstacles.push(fault),
            }
        }
        self.needs_dba = self.uncaptured.is_empty()
            && plan.sources.iter().any(|source| !source.is_captured() && !source.trigger.is_ours);
        ensure!(refusals.is_empty(), refusals.join("; "));
        Ok(())
    }

    /// The lines that say which rows and columns are served.
    pub fn source_settings(&self) -> String {
        let key = match &self.key.columns[..] {
            [only] => quoted(&only.name),
            several => text::columns(several),
        };
        let mut lines = format!("table = {}\nkey = {key}\n", quoted(&self.table.setting()));
        if let Some(condition) = &self.key.condition {
            lines += &format!("where = {}   # only these rows have a unique key\n", quoted(condition));
        }
        lines + &format!("columns = {}\n", list(self.served.iter().map(|column| &column.name)))
    }

    /// The lines that say how its changes are seen.
    pub fn capture_settings(&self) -> String {
        if !self.uncaptured.is_empty() {
            let reasons: String =
                self.uncaptured.iter().map(|reason| text::comment(&format!("  {reason}."))).collect();
            return format!(
                "# No trigger can see all of its changes:\n{reasons}capture = false   # so they show only after the TTL\n"
            );
        }
        if self.depends_on.is_empty() {
            return String::new();
        }
        let line = |(table, column): &(String, Option<String>)| match column {
            Some(column) => format!("  {{ table = {}, column = {} }},\n", quoted(table), quoted(column)),
            None => format!("  {{ table = {} }},\n", quoted(table)),
        };
        format!(
            "# A change to a row invalidates the id in `column`. Without one it invalidates every id.\n\
             depends_on = [\n{}]\n",
            self.depends_on.iter().map(line).collect::<String>()
        )
    }

    pub fn serves(&self, name: &str) -> bool {
        self.served.iter().any(|column| column.name == name)
    }
}

async fn dependencies(
    catalog: &Catalog,
    family: &[Relation],
    key: &Column,
) -> Result<Vec<(String, Option<String>)>, Error> {
    let Some(view) = family.first().filter(|root| root.kind == RelationKind::View) else {
        return Ok(Vec::new());
    };
    let scans = match catalog.keyed_scans(view, key).await {
        // The inspection says why it cannot be read. To name no column is always right.
        Err(Error::Sql(_)) => Vec::new(),
        scans => scans?,
    };
    let mut dependencies = Vec::new();
    for table in family.iter().filter(|relation| relation.is_read && relation.is_table()) {
        let (parts, columns, _) = catalog.describe(&table.to_string()).await?;
        let own: Vec<_> = scans
            .iter()
            .filter(|scan| parts.iter().any(|part| part.schema == scan.schema && part.name == scan.table))
            .collect();
        let holds_key = |column: &Column| {
            column.is_spelled_like(key)
                && !own.is_empty()
                && own.iter().all(|scan| scan.columns.contains(&column.name))
        };
        dependencies.push((table.to_string(), columns.into_iter().find(holds_key).map(|column| column.name)));
    }
    Ok(dependencies)
}
