//! Holds a resource's configuration against the catalog, and lists all that is wrong.

use std::sync::Arc;

use sqlx::PgConnection;
use xxhash_rust::xxh3::xxh3_64;

use super::function::ServedFunction;
use super::lists::PG_TS_CONFIG;
use super::{analysing, dependencies, facts, function, lists, owners, proof, rights, sources, trusted};
use crate::admission::TableId;
use crate::analysis::{Analysis, Facts, Root, TableKind};
use crate::config::{Method, ResourceConfig};
use crate::model::{KeyFormat, KeyKind, nearest};
use crate::postgres::select::{LoadSql, Selection};
use crate::postgres::{
    Column, Error, Fault, Locking, Plan, Relation, RelationKind, Shape, TableListing, Target, quote,
};
use crate::query::{Field, Link, ReadDependencies, Signature, Table, UserCode};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::postgres) enum Purpose {
    Serving,
    /// It may read a whole table, to see whether the fix that it proposes can work. And it describes the resource as
    /// it will be once a gateway has installed its triggers.
    Advice,
}

pub(in crate::postgres) struct Inspection<'a> {
    pub conn: &'a mut PgConnection,
    pub resource: &'a Arc<ResourceConfig>,
    pub purpose: Purpose,
    pub plan: Plan,
    /// The tables that a read of the resource locks.
    locked: Vec<TableId>,
}

impl Inspection<'_> {
    pub async fn run(
        conn: &mut PgConnection,
        resource: &Arc<ResourceConfig>,
        installed: bool,
        purpose: Purpose,
    ) -> Result<Plan, Error> {
        let mut inspection =
            Inspection { conn, resource, purpose, plan: Plan::default(), locked: Vec::new() };
        let mut known = analysing::session_facts(inspection.conn).await?;
        let Some(setting) = &resource.function else {
            let shape = inspection.shape(&mut known, None).await?;
            return inspection.finish(shape, installed).await;
        };
        let Some(function) = function::find(&mut inspection, &mut known, setting).await? else {
            return inspection.finish(None, installed).await;
        };
        let resource = &Arc::new(resource.or_with_columns(function.default_columns()));
        let mut inspection = Inspection { resource, ..inspection };
        let shape = inspection.shape(&mut known, Some(function)).await?;
        inspection.finish(shape, installed).await
    }

    pub fn refuse(&mut self, reason: String) {
        let fault = Fault::Refused(reason);
        if !self.plan.faults.contains(&fault) {
            self.plan.faults.push(fault);
        }
    }

    async fn shape(
        &mut self,
        known: &mut Facts,
        function: Option<ServedFunction>,
    ) -> Result<Option<Shape>, Error> {
        let resource = self.resource;
        let own_family = match &function {
            Some(function) => vec![function.root.clone()],
            None => self.find(resource.table()).await?,
        };
        let Some(root) = own_family.first().filter(|root| owners::admits_member_table(self, root)) else {
            return Ok(None);
        };
        let columns = match &function {
            Some(function) => function.columns.clone(),
            None => facts::columns(self.conn, root).await?,
        };
        let keyed = self.check_columns(root, &columns);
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
        let analysis = analysing::analyse(self.conn, known, served).await?;
        let family = self.watch_all(&analysis, &own_family).await?;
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
            sources::add_own_table(self, &own_family, &columns, &key, analysis.filtered_columns(), &links)
                .await?;
        }
        let dependencies = self.dependencies(known, analysis, &key, &fields, &links, has_own_tags).await?;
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
        if may_read && has_owner {
            proof::prove_readable(self, root, &trial).await?;
        }
        let scan_order = proof::prove_unique(self, root, &target, dependencies.by_key.is_empty()).await?;
        if !self.plan.faults.is_empty() {
            return Ok(None);
        }
        let locking = Locking::of(self.conn, &family, &trial).await?;
        let languages = lists::languages(self, &fields).await?;
        let (signature, parameters) =
            function.map(|function| (function.signature, function.parameters)).unzip();
        let table = Arc::new(Table {
            resource: resource.clone(),
            schema: root.schema.clone(),
            definition: definition(resource, &selection.of_any(&target), &columns, &links, &signature),
            locked: self.locked_tables(root),
            is_case_blind: Column::any_is_case_blind(&key),
            is_precise: has_own_tags && resource.freshness.polls_show_all(),
            fields,
            links,
            languages,
            signature,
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
            parameters: parameters.unwrap_or_default(),
            locking,
            has_default_partition: family.iter().any(|table| table.has_default_partition),
            load,
            scanned_tables,
            scan_order,
        }))
    }

    /// Puts all that the `analysis` went by into the fingerprint. Returns `own_family`, and then every other relation
    /// that is read, each with its partitions.
    async fn watch_all(
        &mut self,
        analysis: &Analysis,
        own_family: &[Relation],
    ) -> Result<Vec<Relation>, Error> {
        let mut family = own_family.to_vec();
        for relation in &analysis.relations {
            let is_watchable =
                !matches!(relation.kind, TableKind::Sequence | TableKind::Composite | TableKind::System);
            if is_watchable && relation.oid != own_family[0].oid {
                family.extend(self.find(&relation.to_string()).await?);
            }
            if is_watchable && relation.kind != TableKind::View {
                self.locked.push(TableId::of(&relation.schema, &relation.name));
            }
        }
        let rows = &mut self.plan.definition;
        rows.objects.extend(&analysis.objects);
        rows.objects.extend(analysis.uses_text_search.then_some(PG_TS_CONFIG));
        if !own_family[0].is_table() || self.resource.condition.is_some() {
            // Only a superuser can add to pg_catalog.
            let names: Vec<_> = analysis.asked.iter().filter(|(schema, _)| schema != "pg_catalog").collect();
            rows.names = Some(serde_json::json!(names).to_string());
        }
        Ok(family)
    }

    /// A function may lock tables that its SQL does not show, so it counts as one itself.
    fn locked_tables(&self, root: &Relation) -> Vec<TableId> {
        let own = (root.kind == RelationKind::Function).then(|| TableId::of(&root.schema, &root.name));
        self.locked.iter().copied().chain(own).collect()
    }

    /// What its reads depend on beside its own table's tags, with a source for each table in that.
    async fn dependencies(
        &mut self,
        known: &mut Facts,
        analysis: Analysis,
        key: &[Column],
        fields: &[Field],
        links: &[Link],
        has_own_tags: bool,
    ) -> Result<ReadDependencies, Error> {
        let (resource, trusted) = (self.resource.clone(), trusted::find(self, known, key).await?);
        if !resource.freshness.needs_triggers() {
            sources::add_announced(self, &trusted).await?;
            let code = if resource.function.is_some() { UserCode::Unread } else { UserCode::Plain };
            return Ok(ReadDependencies { code, ..Default::default() });
        }
        let joined: Vec<_> = links.iter().flat_map(|link| link.columns.clone()).collect();
        let pins = fields.iter().filter(|field| field.has_one_spelling);
        let pins: Vec<_> = pins.map(|field| field.name.clone()).collect();
        let work =
            move || dependencies::of_reads(&resource, &analysis, &trusted, &pins, &joined, has_own_tags);
        let mut dependencies = analysing::blocking(work).await?;
        if dependencies.unwatched.is_empty() {
            sources::add_mentioned(self, &mut dependencies).await?;
        }
        Ok(dependencies)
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

    async fn finish(mut self, shape: Option<Shape>, installed: bool) -> Result<Plan, Error> {
        let rows = &mut self.plan.definition;
        let types: Vec<i64> = facts::fetch(self.conn, include_str!("sql/types.sql"), &rows.objects).await?;
        rows.objects.extend(types);
        if installed {
            self.plan.fingerprint =
                sqlx::query_scalar("SELECT levee.fingerprint($1::oid[], $2::oid[], $3::json)")
                    .bind(&rows.relations)
                    .bind(&rows.objects)
                    .bind(&rows.names)
                    .fetch_one(self.conn)
                    .await?;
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

    pub fn column(
        &mut self,
        relation: &Relation,
        columns: &[Column],
        setting: &str,
        name: &str,
    ) -> Option<Column> {
        let found = columns.iter().find(|column| column.name == name).cloned();
        if found.is_none() {
            let known: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
            let advice = match nearest(name, known.iter().copied()) {
                Some(meant) => format!("Did you mean {meant:?}?"),
                None if setting == "key" => {
                    format!("It has {}. With key = false, it has only lists", known.join(", "))
                }
                None => format!("It has {}", known.join(", ")),
            };
            // The settings of a membership are made from its rule, which has only these two.
            let setting = match &self.resource.owner {
                Some(user) if self.resource.is_membership && user == name => "user",
                _ if self.resource.is_membership => "group",
                _ => setting,
            };
            self.refuse(format!("{setting}: {relation} has no column {name:?}. {advice}"));
        }
        found
    }

    /// Checks each column that the configuration names. Gives the key, if that can be one.
    fn check_columns(&mut self, root: &Relation, columns: &[Column]) -> Option<(Vec<Column>, KeyFormat)> {
        let resource = self.resource;
        let mut named = |setting, names: &[String]| -> Vec<_> {
            names.iter().map(|name| self.column(root, columns, setting, name)).collect()
        };
        let key = named("key", &resource.key);
        named("columns", &resource.columns);
        named("owner", resource.owner.as_slice());
        named("filter", &resource.filter);
        if root.kind == RelationKind::Function {
            named("sort", &resource.sort);
            named("as_string", &resource.as_string);
        }
        named("writable", &resource.writable);
        named("user_writable", &resource.user_writable);
        let owner_of_new_rows =
            if resource.allows_users(Method::Post) { resource.owner.as_slice() } else { &[] };
        for column in columns.iter().filter(|column| column.is_generated) {
            let settings = [
                ("writable", &resource.writable[..]),
                ("user_writable", &resource.user_writable[..]),
                ("owner", owner_of_new_rows),
            ];
            for (setting, _) in settings.iter().filter(|(_, names)| names.contains(&column.name)) {
                self.refuse(format!("{setting}: Postgres generates {:?}, so it cannot be set", column.name));
            }
        }
        for column in columns.iter().filter(|column| resource.counters.contains(&column.name)) {
            if column.is_generated || !matches!(column.key_kind(), Some(KeyKind::Integer { .. })) {
                self.refuse(format!("counters: {:?} is not an integer column that can be set", column.name));
            }
        }
        if resource.is_written() && !root.is_table() {
            self.refuse(format!(
                "{root} is not a table, so it takes no writes: add a resource for its table"
            ));
        }
        let kinds: Vec<_> = key.iter().map(|column| self.key_kind(column.as_ref()?)).collect();
        let key = key.into_iter().collect::<Option<Vec<_>>>()?;
        let format = KeyFormat::new(kinds.into_iter().collect::<Option<_>>()?);
        for id in &resource.warm {
            if let Err(error) = format.parse(id) {
                self.refuse(format!("warm: {id:?}: {error}"));
            }
        }
        Some((key, format))
    }

    fn key_kind(&mut self, column: &Column) -> Option<KeyKind> {
        let rule = match (column.key_kind(), self.resource.min_id) {
            (Some(KeyKind::Integer { min, max }), Some(least)) => {
                return Some(KeyKind::Integer { min: min.max(least), max });
            }
            (Some(kind), None) => return Some(kind),
            (Some(_), Some(_)) => "min_id needs an integer key",
            (None, _) => "a key must be a stored integer, uuid, text, date or enum",
        };
        self.refuse(format!("{rule}, and {:?} is {}", column.name, column.type_sql));
        None
    }
}

/// A hash of all that decides what an entry holds and what invalidates it. `select` loads the rows.
fn definition(
    resource: &ResourceConfig,
    select: &str,
    columns: &[Column],
    links: &[Link],
    signature: &Option<Signature>,
) -> u64 {
    let ResourceConfig { name, depends_on, filter, sort, min_id, cache, .. } = resource;
    // Without capture the TTL is the promise, so entries made under another must not be met.
    let promise = resource.freshness.ends_with_ttl().then_some((cache.ttl, cache.negative_ttl));
    let filters = columns.iter().filter(|column| filter.contains(&column.name));
    let filters: Vec<_> =
        filters.map(|column| (&column.name, &column.type_sql, column.is_case_blind)).collect();
    let queries = format!("{filters:?} {sort:?} {min_id:?} {links:?} {signature:?} {:?}", resource.related);
    xxh3_64(format!("{name} {select} {depends_on:?} {promise:?} {queries}").as_bytes())
}
