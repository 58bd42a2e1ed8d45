//! The settings for one table, tried as `levee check` will try them.

use std::sync::Arc;

use anyhow::{Context, ensure};

use super::key::{self, ChosenKey};
use super::text::{self, list, quoted};
use crate::analysis::Reason;
use crate::postgres::{Catalog, Column, Fault, Listed, Outline, RowSecurity, TableIndex, looks_secret};

pub struct Draft<'a> {
    pub table: &'a Listed,
    pub key: ChosenKey,
    pub served: Vec<Column>,
    pub secret: Vec<Column>,
    pub indexes: Vec<TableIndex>,
    pub outline: Outline,
    pub row_security: RowSecurity,
    /// What makes its entries last only for the bound.
    pub unwatched: Vec<String>,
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
            key,
            unwatched: Vec::new(),
            obstacles: Vec::new(),
            needs_dba: false,
        };
        draft.examine(catalog).await?;
        Ok(draft)
    }

    async fn examine(&mut self, catalog: &Catalog) -> anyhow::Result<()> {
        let settings = format!("read = \"service\"\n{}", self.source_settings());
        let mut refusals = Vec::new();
        let plan = catalog.examine(&Arc::new(toml::from_str(&settings)?)).await?;
        for fault in plan.faults {
            match fault {
                Fault::Refused(reason) => refusals.push(reason),
                Fault::RowSecurity { .. } | Fault::Lacks(_) | Fault::Locked => self.obstacles.push(fault),
            }
        }
        let causes = plan.unwatched.iter();
        self.unwatched =
            causes.filter(|cause| cause.reason != Reason::NoTrigger).map(ToString::to_string).collect();
        self.needs_dba = plan.sources.iter().any(|source| !source.is_captured() && !source.trigger.is_ours);
        ensure!(refusals.is_empty(), refusals.join("; "));
        Ok(())
    }

    /// The lines that say which rows and columns are served.
    pub fn source_settings(&self) -> String {
        let key = text::key(&self.key.columns);
        let mut lines = format!("table = {}\nkey = {key}\n", quoted(&self.table.setting()));
        if let Some(condition) = &self.key.condition {
            lines += &format!("where = {}   # only these rows have a unique key\n", quoted(condition));
        }
        lines + &format!("columns = {}\n", list(self.served.iter().map(|column| &column.name)))
    }

    pub fn serves(&self, name: &str) -> bool {
        self.served.iter().any(|column| column.name == name)
    }
}
