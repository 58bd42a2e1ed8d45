//! `levee init --read policy`: a whole file for a database whose grants and row security say who reads what.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::text::{self, comment, list, quoted};
use super::{key, names};
use crate::config::{Config, Policies, ResourceConfig, is_resource_name};
use crate::postgres::{Catalog, Fault, Listed, Login};
use crate::query::HEADERS;

/// The names that PostgREST's manual and Supabase give the login, and the role of a request without a token.
const USUAL_LOGIN: &str = "authenticator";
const USUAL_ANONYMOUS_ROLES: [&str; 3] = ["anon", "web_anon", "anonymous"];

const HEAD: &str = "\
# Written by `levee init`. Postgres's grants and row security decide who reads which rows and columns.
# Addresses and secrets come from the environment, so that none is kept here:
#   DATABASE_URL             Levee's own role, which owns the tables or has BYPASSRLS
#   LEVEE_POLICIES__URL      the login that may become the roles below
#   LEVEE_AUTH__JWKS_URL     or LEVEE_AUTH__JWT_SECRET, with LEVEE_AUTH__ISSUER and LEVEE_AUTH__AUDIENCE
#   LEVEE_POLICIES__ANONYMOUS_KEYS   '[\"KEY\"]', with the key that supabase-js is created with
#   REDIS_URL                only for several gateways to share what they load
";

const LISTS: &str = "filter = \"*\"\nsort = \"*\"\ncount = true\n";

pub struct PolicyFile<'a> {
    catalog: &'a Catalog,
    policies: Policies,
    /// The configuration has its section `[policies]` already.
    is_addition: bool,
    names: Vec<String>,
    sections: String,
    pub remarks: Vec<String>,
    /// Those that the policies read.
    headers: BTreeSet<String>,
    /// What makes some entries last only for the bound.
    caveats: BTreeSet<String>,
}

impl<'a> PolicyFile<'a> {
    /// `config` is what it will be added to.
    pub async fn new(catalog: &'a Catalog, config: &Config, schema: Option<&str>) -> anyhow::Result<Self> {
        let is_addition = config.policies.all_roles().next().is_some();
        let name = catalog.login.as_ref().map_or(USUAL_LOGIN, |login| &login.role);
        let login = catalog.describe_login(name).await?.with_context(|| {
            format!("there is no role {name}: set LEVEE_POLICIES__URL to a login that may become your users' roles")
        })?;
        let policies = if is_addition { config.policies.clone() } else { policies_of(login, schema)? };
        let names = config.resources.iter().map(|resource| resource.name.clone()).collect();
        let (sections, remarks, headers, caveats) = Default::default();
        Ok(Self { catalog, policies, is_addition, names, sections, remarks, headers, caveats })
    }

    pub async fn add_tables(&mut self, tables: &[&Listed]) -> anyhow::Result<()> {
        for (table, name) in
            tables.iter().zip(names::assign(tables, self.names.clone(), names::as_in_postgres))
        {
            let (family, columns, indexes) = self.catalog.describe(&table.qualified()).await?;
            let Some(root) = family.first() else { continue };
            // What users see must not depend on a guess, or on a condition that PostgREST does not have.
            let key = key::choose(self.catalog, root, &columns, &indexes).await?;
            let key = key.filter(|key| {
                !key.is_guess
                    && key.condition.is_none()
                    && key.columns.iter().all(|column| !column.is_nullable)
            });
            let key = key.map_or("false".into(), |key| text::key(&key.columns));
            self.add(
                name,
                format!(
                    "table = {}\nkey = {key}\ncolumns = \"*\"\nembed = \"*\"\n{LISTS}",
                    quoted(&table.setting())
                ),
            )
            .await?;
        }
        Ok(())
    }

    pub async fn add_functions(&mut self, schema: Option<&str>) -> anyhow::Result<()> {
        let mut volatile = Vec::new();
        for function in self.catalog.functions(schema).await? {
            if function.is_volatile {
                volatile.push(function.name);
            } else if is_resource_name(&function.name) && !self.names.contains(&function.name) {
                let lists = if function.returns_set { LISTS } else { "" };
                let settings = format!("function = {}\ncolumns = \"*\"\n{lists}", quoted(&function.setting));
                self.add(function.name, settings).await?;
            }
        }
        if !volatile.is_empty() {
            self.remarks.push(format!(
                "These are VOLATILE, and can be served once they are STABLE: {}.",
                volatile.join(", ")
            ));
        }
        Ok(())
    }

    /// Adds a resource if `levee check` would pass it, and some role may read it.
    async fn add(&mut self, name: String, settings: String) -> anyhow::Result<()> {
        let settings = settings + "read = \"policy\"\nlive = true\n";
        let resource = ResourceConfig::on_trial(&name, &settings, &self.policies)?;
        let plan = self.catalog.try_out(&Arc::new(resource), USUAL_LOGIN).await?;
        let Some(shape) = &plan.shape else {
            let is_for_a_dba = plan.faults.iter().all(|fault| matches!(fault, Fault::Lacks(_)));
            self.remarks.push(format!(
                "{name} {}: {}",
                if is_for_a_dba { "needs a DBA" } else { "cannot be served" },
                plan.problem().unwrap_or_default()
            ));
            if is_for_a_dba {
                self.push(name, &settings);
            }
            return Ok(());
        };
        if !shape.table.roles.values().any(|rules| rules.may_read) {
            self.remarks.push(format!("{name} is left out, as none of these roles may read it."));
            return Ok(());
        }
        for (role, rules) in &shape.table.roles {
            self.headers.extend(rules.settings.named.get(HEADERS).into_iter().flatten().flatten().cloned());
            let causes = shape.dependencies.by_role.get(role).into_iter().flat_map(|found| &found.unwatched);
            let causes = causes.filter(|_| rules.may_read);
            self.caveats.extend(
                causes.map(|cause| format!("Some reads are cached for feed.max_lag only, as {cause}.")),
            );
        }
        self.push(name, &settings);
        Ok(())
    }

    fn push(&mut self, name: String, settings: &str) {
        self.sections += &format!("\n[resources.{name}]\n{settings}");
        self.names.push(name);
    }

    pub fn text(&self) -> anyhow::Result<String> {
        ensure!(!self.sections.is_empty(), "found no table that can be served. {}", self.remarks.join(" "));
        let mut text: String = self.remarks.iter().chain(&self.caveats).map(|line| comment(line)).collect();
        if !self.is_addition {
            let Policies { roles, role, anonymous_role, pre_request, search_path, .. } = &self.policies;
            text += "\n[policies]\n";
            for (name, values) in [
                ("roles", roles),
                ("headers", &Vec::from_iter(self.headers.clone())),
                ("search_path", search_path),
            ] {
                text.extend((!values.is_empty()).then(|| format!("{name} = {}\n", list(values))));
            }
            for (name, value) in
                [("role", role), ("anonymous_role", anonymous_role), ("pre_request", pre_request)]
            {
                text.extend(value.as_ref().map(|value| format!("{name} = {}\n", quoted(value))));
            }
        }
        Ok(format!("{HEAD}{text}{}", self.sections))
    }
}

/// A role that bypasses row security is left out, as a token for it would read everything.
fn policies_of(login: Login, schema: Option<&str>) -> anyhow::Result<Policies> {
    let mut roles: Vec<_> =
        login.roles.into_iter().filter(|(_, bypasses)| !bypasses).map(|(role, _)| role).collect();
    ensure!(
        !roles.is_empty(),
        "{} may become no role to which row security applies: GRANT it your users' roles",
        login.name
    );
    let usual = roles.iter().find(|role| USUAL_ANONYMOUS_ROLES.contains(&role.as_str())).cloned();
    let anonymous_role = login.anonymous_role.or(usual);
    roles.retain(|role| Some(role) != anonymous_role.as_ref());
    // PostgREST puts the schema that it serves first.
    let extra = login.extra_search_path.iter().flat_map(|path| path.split(',')).map(str::trim);
    let search_path =
        schema.into_iter().chain(extra.filter(|name| Some(*name) != schema)).map(String::from).collect();
    Ok(Policies { roles, anonymous_role, pre_request: login.pre_request, search_path, ..Policies::default() })
}
