//! Holds a resource's configuration against the catalog, and lists all that is wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sqlx::{AssertSqlSafe, PgConnection};
use xxhash_rust::xxh3::xxh3_64;

use super::dependencies::ReadKinds;
use super::function::ServedFunction;
use super::lists::PG_TS_CONFIG;
use super::policies::RoleAnalysis;
use super::{
    UsersLogin, analysing, facts, fingerprint_sql, function, lists, named_columns, owners, policies,
    postgrest, proof, rights, sources, stars, trusted,
};
use crate::admission::TableId;
use crate::analysis::{Analysis, Facts, Root, TableKind};
use crate::config::ResourceConfig;
use crate::model::ReadColumns;
use crate::postgres::select::{LoadSql, Selection};
use crate::postgres::{
    Column, Error, Fault, Locking, Plan, Relation, RelationKind, Shape, TableListing, Target, quote,
};
use crate::query::{Field, Link, ReadDependencies, RoleRules, Signature, Table, UserCode};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::postgres) enum Purpose {
    Serving,
    /// It may read a whole table, to see whether the fix that it proposes can work. And it describes the resource as
    /// it will be once a gateway has installed its triggers.
    Advice,
    /// `levee init` has yet to learn which headers the policies read.
    Draft,
}

pub(in crate::postgres) struct Inspection<'a> {
    pub conn: &'a mut PgConnection,
    pub resource: &'a Arc<ResourceConfig>,
    pub login: Option<&'a UsersLogin>,
    pub purpose: Purpose,
    pub plan: Plan,
    /// The tables that a read of the resource locks.
    locked: Vec<TableId>,
}

/// What a resource serves.
struct Served {
    /// It comes first, and then its partitions.
    family: Vec<Relation>,
    columns: Vec<Column>,
    function: Option<ServedFunction>,
}

impl Inspection<'_> {
    pub async fn run(
        conn: &mut PgConnection,
        resource: &Arc<ResourceConfig>,
        login: Option<&UsersLogin>,
        installed: bool,
        purpose: Purpose,
    ) -> Result<Plan, Error> {
        let mut inspection =
            Inspection { conn, resource, login, purpose, plan: Plan::default(), locked: Vec::new() };
        let mut known = analysing::session_facts(inspection.conn).await?;
        let Some(served) = inspection.served(&mut known).await? else {
            return inspection.finish(None, installed).await;
        };
        let unlisted = served.function.as_ref().map(ServedFunction::default_columns).unwrap_or_default();
        let resource =
            stars::expand(inspection.conn, resource, &served.family[0], &served.columns, unlisted).await?;
        let mut inspection = Inspection { resource: &Arc::new(resource), ..inspection };
        let shape = inspection.shape(&mut known, served).await?;
        inspection.finish(shape, installed).await
    }

    pub fn refuse(&mut self, reason: String) {
        let fault = Fault::Refused(reason);
        if !self.plan.faults.contains(&fault) {
            self.plan.faults.push(fault);
        }
    }

    async fn served(&mut self, known: &mut Facts) -> Result<Option<Served>, Error> {
        if let Some(setting) = &self.resource.function {
            let Some(function) = function::find(self, known, setting).await? else { return Ok(None) };
            let (family, columns) = (vec![function.root.clone()], function.columns.clone());
            return Ok(Some(Served { family, columns, function: Some(function) }));
        }
        let family = self.find(self.resource.table()).await?;
        let Some(root) = family.first().filter(|root| owners::admits_member_table(self, root)) else {
            return Ok(None);
        };
        Ok(Some(Served { columns: facts::columns(self.conn, root).await?, family, function: None }))
    }

    async fn shape(&mut self, known: &mut Facts, served: Served) -> Result<Option<Shape>, Error> {
        let (resource, Served { family: own_family, columns, function }) = (self.resource, served);
        let root = &own_family[0];
        let keyed = named_columns::check(self, root, &columns);
        let key = keyed.as_ref().map(|(key, _)| key.clone()).unwrap_or_default();

        owners::check_owner(self, &columns).await?;
        let filter = proof::prove_filter(self, root, &columns).await?;
        let (fields, links) =
            (lists::fields(self, root, &columns).await?, lists::links(self, root, &columns).await?);
        let served = match &function {
            Some(function) => Root::Function(function.facts.clone()),
            None => Root::Relation {
                name: (root.schema.clone(), root.name.clone()),
                condition: filter.as_ref().and_then(|filter| filter.printed.clone()),
            },
        };
        let (user_session, roles) = match &resource.policies {
            Some(policies) => policies::analyse(self, known, policies, &served).await?,
            None => Default::default(),
        };
        let analysis = analysing::analyse(self.conn, known, served).await?;
        let analyses: Vec<_> = roles.iter().map(|role| &role.analysis).chain([&analysis]).collect();
        let family = self.watch_all(&analyses, &own_family).await?;
        if function.is_some() {
            for table in family.iter().filter(|table| analysis.read_by_session.contains(&table.oid)) {
                self.plan.faults.extend(rights::obstacles_in_function(self.conn, table).await?);
            }
        }
        let misses_rows =
            analysis.relations.iter().any(|it| it.oid == root.oid && it.kind == TableKind::Parent);
        let has_own_tags = root.is_table()
            && !resource.key.is_empty()
            && !(misses_rows && resource.freshness.needs_triggers());
        if has_own_tags {
            let mut filtered = ReadColumns::default();
            analyses.iter().for_each(|analysis| filtered.add(analysis.filtered_columns()));
            sources::add_own_table(self, &own_family, &columns, &key, filtered, &links).await?;
        }
        let joined: Vec<_> = links.iter().flat_map(|link| link.columns.clone()).collect();
        let is_precise = has_own_tags && resource.freshness.polls_show_all();
        let own_facts = analysis.relations.iter().find(|it| is_precise && it.oid == root.oid).cloned();
        let is_read_whole =
            analysis.relations.iter().flat_map(|it| &it.columns).any(|column| column.may_read);
        let (dependencies, roles) =
            self.dependencies(known, (analysis, roles), &key, &fields, &joined, has_own_tags).await?;
        let shown = [&resource.key[..], &resource.columns, &resource.filter, &joined].concat();
        let is_plain = has_own_tags && is_read_whole && dependencies.by_key.is_empty();
        let roles = policies::rules(self, root, &shown, &roles, &dependencies, is_plain).await?;
        sources::add_interests(self, &key, &dependencies);
        owners::check_member_tables(self, &own_family).await?;
        let may_read = self.check_rights(root, &columns, &links).await?;
        let Some((_, format)) = keyed else {
            // Without a key, it is not known what its triggers would have to log.
            self.plan.sources.clear();
            self.plan.interests.clear();
            return Ok(None);
        };
        let Some(filter) = filter else { return Ok(None) };

        let target = Arc::new(Target::new(resource, root, &key, &columns, filter.printed));
        let selection = Selection::new(resource, root, &key);
        let sample = format!("ARRAY[{}::text]", quote::text(format.sample().as_str()));
        let rows = match &function {
            Some(function) => format!("(SELECT {} FROM {})", target.body(), function.trial_call(&target)),
            None => selection.of_each(&target, &sample, 1),
        };
        let trial = format!("SELECT '' FROM {rows} AS trial LIMIT 0");
        let has_owner = resource.owner.iter().all(|owner| columns.iter().any(|column| column.name == *owner));
        let is_readable = may_read && has_owner && proof::prove_readable(self, root, &trial).await?;
        let scan_order = proof::prove_unique(self, root, &target, dependencies.by_key.is_empty()).await?;
        // Its users do not read as Levee's own role.
        let is_harmless =
            |fault: &Fault| resource.policies.is_some() && matches!(fault, Fault::RowSecurity { .. });
        self.plan.faults.retain(|fault| !is_harmless(fault));
        if !self.plan.faults.is_empty() {
            return Ok(None);
        }
        let trial = if is_readable { trial } else { "SELECT".into() };
        let locking = Locking::of(self.conn, &family, &trial).await?;
        let languages = lists::languages(self, &fields).await?;
        let (signature, parameters) =
            function.map(|function| (function.signature, function.parameters)).unzip();
        let parameters = parameters.unwrap_or_default();
        let unlike_postgrest = postgrest::difference(self, root, &columns, &parameters, &links).await?;
        let table = Arc::new(Table {
            resource: resource.clone(),
            schema: root.schema.clone(),
            definition: definition(
                resource,
                &selection.of_any(&target),
                &columns,
                &links,
                (&signature, &roles),
            ),
            locked: self.locked_tables(root),
            is_case_blind: Column::any_is_case_blind(&key),
            is_precise,
            facts: own_facts,
            fields,
            links,
            languages,
            signature,
            roles,
            unlike_postgrest,
        });
        let load = LoadSql::new(self.conn, &target, selection, &family).await?;
        // The gate knows a key by its spelling.
        let has_gate = !table.is_case_blind && dependencies.names_every_key && !self.plan.is_unwatched();
        let scanned_tables =
            if has_gate { locking.scanned_tables(self.conn, &family).await? } else { Vec::new() };
        Ok(Some(Shape {
            key: format,
            columns,
            target,
            table,
            dependencies,
            parameters,
            user_session,
            definition: Default::default(),
            policy_version: String::new(),
            locking,
            has_default_partition: family.iter().any(|table| table.has_default_partition),
            load,
            scanned_tables,
            scan_order,
        }))
    }

    /// Puts all that the `analyses` went by into the fingerprint. Returns `own_family`, and then every other relation
    /// that is read, each with its partitions.
    async fn watch_all(
        &mut self,
        analyses: &[&Analysis],
        own_family: &[Relation],
    ) -> Result<Vec<Relation>, Error> {
        let mut family = own_family.to_vec();
        for relation in analyses.iter().flat_map(|analysis| &analysis.relations).collect::<BTreeSet<_>>() {
            let is_watchable =
                !matches!(relation.kind, TableKind::Sequence | TableKind::Composite | TableKind::System);
            if is_watchable && relation.oid != own_family[0].oid {
                family.extend(self.find(&relation.to_string()).await?);
            }
            if is_watchable && relation.kind != TableKind::View {
                self.locked.push(TableId::of(&relation.schema, &relation.name));
            }
        }
        let (resource, rows) = (self.resource, &mut self.plan.definition);
        rows.objects.extend(analyses.iter().flat_map(|analysis| &analysis.objects).collect::<BTreeSet<_>>());
        rows.objects
            .extend(analyses.iter().any(|analysis| analysis.uses_text_search).then_some(PG_TS_CONFIG));
        if !own_family[0].is_table() || resource.condition.is_some() || resource.policies.is_some() {
            // Only a superuser can add to pg_catalog.
            let asked = analyses.iter().flat_map(|analysis| &analysis.asked);
            let names: BTreeSet<_> = asked.filter(|(schema, _)| schema != "pg_catalog").collect();
            rows.names = Some(serde_json::json!(names).to_string());
        }
        Ok(family)
    }

    /// A function may lock tables that its SQL does not show, so it counts as one itself.
    fn locked_tables(&self, root: &Relation) -> Vec<TableId> {
        let own = (root.kind == RelationKind::Function).then(|| TableId::of(&root.schema, &root.name));
        self.locked.iter().copied().chain(own).collect()
    }

    /// What its reads depend on beside its own table's tags, with a source for each table in that. It gives the roles'
    /// analyses back.
    async fn dependencies(
        &mut self,
        known: &mut Facts,
        (analysis, roles): (Analysis, Vec<RoleAnalysis>),
        key: &[Column],
        fields: &[Field],
        joined: &[String],
        has_own_tags: bool,
    ) -> Result<(ReadDependencies, Vec<RoleAnalysis>), Error> {
        let (resource, trusted) = (self.resource.clone(), trusted::find(self, known, key).await?);
        if !resource.freshness.needs_triggers() {
            sources::add_announced(self, &trusted).await?;
            let code = if resource.function.is_some() { UserCode::Unread } else { UserCode::Plain };
            return Ok((ReadDependencies { code, ..Default::default() }, roles));
        }
        let pins = fields.iter().filter(|field| field.has_one_spelling);
        let (pins, joined): (Vec<_>, _) = (pins.map(|field| field.name.clone()).collect(), joined.to_vec());
        let work = move || {
            let kinds = ReadKinds {
                resource: &resource,
                trusted: &trusted,
                pins: &pins,
                joined: &joined,
                has_own_tags,
            };
            (kinds.dependencies(&analysis, &roles), roles)
        };
        let (mut dependencies, roles) = analysing::blocking(work).await?;
        sources::add_mentioned(self, &mut dependencies).await?;
        Ok((dependencies, roles))
    }

    /// Adds a fault for each right that is missing, and says whether the resource may be read.
    async fn check_rights(
        &mut self,
        root: &Relation,
        columns: &[Column],
        links: &[Link],
    ) -> Result<bool, Error> {
        if root.kind == RelationKind::Function {
            return Ok(self.plan.faults.is_empty());
        }
        let grants = rights::missing_grants(self.conn, self.resource, root, columns, links).await?;
        let mut may_read =
            !grants.iter().any(|grant| grant.starts_with("GRANT SELECT") || grant.contains("ON SCHEMA"));
        self.plan.faults.extend(grants.into_iter().map(Fault::Lacks));
        // For a resource that is sound so far, the trial of its load is the judge.
        if !self.plan.faults.is_empty() {
            let obstacles = rights::obstacles(self.conn, root).await?;
            may_read &= obstacles.is_empty();
            self.plan.faults.extend(obstacles);
        }
        Ok(may_read)
    }

    async fn finish(mut self, mut shape: Option<Shape>, installed: bool) -> Result<Plan, Error> {
        let rows = &mut self.plan.definition;
        let types: Vec<i64> = facts::fetch(self.conn, include_str!("sql/types.sql"), &rows.objects).await?;
        rows.objects.extend(types);
        if installed {
            let sql = format!("SELECT {}", fingerprint_sql("$1", "$2", "$3"));
            self.plan.fingerprint = sqlx::query_scalar(AssertSqlSafe(sql))
                .bind(&rows.relations)
                .bind(&rows.objects)
                .bind(&rows.names)
                .fetch_one(&mut *self.conn)
                .await?;
        }
        if let Some(shape) = shape.as_mut().filter(|_| installed && self.resource.policies.is_some()) {
            let query = sqlx::query_scalar("SELECT levee.policy_version($1::oid[], $2::oid[])");
            shape.policy_version =
                query.bind(&rows.relations).bind(&rows.objects).fetch_one(self.conn).await?;
            shape.definition = rows.clone();
        }
        let mut plan = self.plan;
        plan.shape = shape.filter(|_| plan.faults.is_empty()).map(Arc::new);
        let lacks_triggers = self.resource.freshness.needs_triggers()
            && plan.sources.iter().any(|source| source.is_own_table && !source.is_captured());
        plan.is_provable = plan.shape.is_some() && !lacks_triggers;
        Ok(plan)
    }

    /// A relation and its partitions, which are watched from now on.
    pub async fn find(&mut self, name: &str) -> Result<Vec<Relation>, Error> {
        let family = facts::relations(self.conn, name).await?;
        if family.is_empty() {
            let absence = TableListing::read(self.conn).await?.absence(name);
            self.refuse(absence);
        }
        let rows = &mut self.plan.definition;
        rows.relations.extend(family.iter().map(|relation| relation.oid));
        rows.objects.extend(family.first().into_iter().flat_map(|root| [root.oid, root.schema_oid]));
        Ok(family)
    }
}

/// A hash of all that decides what an entry holds and what invalidates it. `select` loads the rows.
fn definition(
    resource: &ResourceConfig,
    select: &str,
    columns: &[Column],
    links: &[Link],
    (signature, roles): (&Option<Signature>, &BTreeMap<String, RoleRules>),
) -> u64 {
    let ResourceConfig { name, depends_on, filter, sort, min_id, cache, .. } = resource;
    // Without capture the TTL is the promise, so entries made under another must not be met.
    let promise = resource.freshness.ends_with_ttl().then_some((cache.ttl, cache.negative_ttl));
    let filters = columns.iter().filter(|column| filter.contains(&column.name));
    let filters: Vec<_> =
        filters.map(|column| (&column.name, &column.type_sql, column.is_case_blind)).collect();
    let queries = format!("{filters:?} {sort:?} {min_id:?} {links:?} {signature:?} {:?}", resource.related);
    let users = format!("{roles:?} {:?} {:?}", resource.policies, resource.minor_columns);
    xxh3_64(format!("{name} {select} {depends_on:?} {promise:?} {queries} {users}").as_bytes())
}
