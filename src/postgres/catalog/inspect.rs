//! Holds a resource's configuration against the catalog, and lists all that is wrong.

use std::sync::Arc;

use sqlx::PgConnection;
use xxhash_rust::xxh3::xxh3_64;

use super::{facts, lists, owners, proof, rights, sources};
use crate::admission::TableId;
use crate::config::{Method, ResourceConfig};
use crate::model::{KeyFormat, KeyKind, nearest};
use crate::postgres::select::{LoadSql, Selection};
use crate::postgres::{
    Column, Error, Fault, Locking, Plan, Relation, RelationKind, Shape, TableListing, Target, quote,
};
use crate::query::{Link, Table};

pub(in crate::postgres) struct Inspection<'a> {
    pub conn: &'a mut PgConnection,
    pub resource: &'a Arc<ResourceConfig>,
    /// It may read a whole table, to see whether the fix that it proposes can work.
    pub may_read_rows: bool,
    pub plan: Plan,
}

impl Inspection<'_> {
    pub async fn run(
        conn: &mut PgConnection,
        resource: &Arc<ResourceConfig>,
        installed: bool,
        may_read_rows: bool,
    ) -> Result<Plan, Error> {
        let mut inspection = Inspection { conn, resource, may_read_rows, plan: Plan::default() };
        let shape = inspection.shape().await?;
        inspection.finish(shape, installed).await
    }

    pub fn refuse(&mut self, reason: String) {
        let fault = Fault::Refused(reason);
        if !self.plan.faults.contains(&fault) {
            self.plan.faults.push(fault);
        }
    }

    async fn shape(&mut self) -> Result<Option<Shape>, Error> {
        let resource = self.resource;
        let family = self.find(resource.table()).await?;
        let Some(root) = family.first().filter(|root| owners::admits_member_table(self, root)) else {
            return Ok(None);
        };
        let columns = facts::columns(self.conn, root).await?;
        let keyed = self.check_columns(root, &columns);
        let key = keyed.as_ref().map(|(key, _)| key.clone()).unwrap_or_default();

        owners::check_owner(self, &columns).await?;
        let filter = proof::prove_filter(self, root, &columns).await?;
        let (fields, links) =
            (lists::fields(self, root, &columns).await?, lists::links(self, root, &columns).await?);
        let filtered = filter.as_ref().map_or([].into_iter().collect(), |filter| filter.reads.clone());
        sources::add_sources(self, &family, &columns, &key, filtered, &links).await?;
        owners::check_member_tables(self, &family).await?;
        let grants = rights::missing_grants(self.conn, resource, root, &columns, &links).await?;
        let mut may_read =
            !grants.iter().any(|grant| grant.starts_with("GRANT SELECT") || grant.contains("ON SCHEMA"));
        self.plan.faults.extend(grants.into_iter().map(Fault::Lacks));
        // For a resource that is sound so far, the trial below is the judge.
        if !self.plan.faults.is_empty() {
            let obstacles = rights::obstacles(self.conn, root).await?;
            may_read &= obstacles.is_empty();
            self.plan.faults.extend(obstacles);
        }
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
        let trial = format!("SELECT '' FROM {} AS trial LIMIT 0", selection.of_each(&target, &sample, 1));
        let has_owner = resource.owner.iter().all(|owner| columns.iter().any(|column| column.name == *owner));
        if may_read && has_owner {
            proof::prove_readable(self, root, &trial).await?;
        }
        let scan_order = proof::prove_unique(self, root, &target).await?;
        if !self.plan.faults.is_empty() {
            return Ok(None);
        }
        let locking = Locking::of(self.conn, &family, &trial).await?;
        let languages = lists::languages(self, &fields).await?;
        let definition = definition(resource, &selection.of_any(&target), &columns, &links);
        let read_tables = family.iter().filter(|table| table.is_read && table.kind != RelationKind::View);
        let table = Arc::new(Table {
            resource: resource.clone(),
            schema: root.schema.clone(),
            definition,
            locked: read_tables.map(|table| TableId::of(&table.schema, &table.name)).collect(),
            is_case_blind: Column::any_is_case_blind(&key),
            is_precise: root.is_table()
                && resource.freshness.polls_show_all()
                && resource.depends_on.is_empty(),
            fields,
            links,
            languages,
        });
        let partitioned = family.iter().filter(|table| table.kind == RelationKind::Partitioned);
        let partitioned: Vec<_> = partitioned.map(|table| table.oid).collect();
        let load = LoadSql::new(self.conn, &target, selection, &partitioned).await?;
        // The gate knows a key by its spelling.
        let has_gate = !table.is_case_blind;
        let scanned_tables =
            if has_gate { locking.scanned_tables(self.conn, &family).await? } else { Vec::new() };
        let has_default_partition = family.iter().any(|table| table.has_default_partition);
        Ok(Some(Shape {
            key: format,
            columns,
            target,
            table,
            locking,
            has_default_partition,
            load,
            scanned_tables,
            scan_order,
        }))
    }

    async fn finish(mut self, shape: Option<Shape>, installed: bool) -> Result<Plan, Error> {
        let rows = &mut self.plan.definition;
        let types: Vec<i64> = facts::fetch(self.conn, include_str!("sql/types.sql"), &rows.objects).await?;
        rows.objects.extend(types);
        if installed {
            self.plan.fingerprint = sqlx::query_scalar("SELECT levee.fingerprint($1::oid[], $2::oid[])")
                .bind(&rows.relations)
                .bind(&rows.objects)
                .fetch_one(self.conn)
                .await?;
        }
        let mut plan = self.plan;
        plan.shape = shape.filter(|_| plan.faults.is_empty()).map(Arc::new);
        let lacks_triggers = self.resource.freshness.needs_triggers()
            && !plan.sources.iter().all(|source| source.is_captured());
        plan.is_provable = plan.shape.is_some() && !lacks_triggers;
        Ok(plan)
    }

    /// A relation and all that it reads, which are watched from now on.
    pub async fn find(&mut self, name: &str) -> Result<Vec<Relation>, Error> {
        let family = facts::relations(self.conn, name).await?;
        if family.is_empty() {
            let absence = TableListing::read(self.conn).await?.absence(name);
            self.refuse(absence);
        }
        let rows = &mut self.plan.definition;
        rows.relations.extend(family.iter().map(|relation| relation.oid));
        let read = family.iter().filter(|relation| relation.is_read);
        rows.objects.extend(read.flat_map(|relation| [relation.oid, relation.schema_oid]));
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
        let key = key.into_iter().collect::<Option<Vec<_>>>().filter(|key| !key.is_empty())?;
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
fn definition(resource: &ResourceConfig, select: &str, columns: &[Column], links: &[Link]) -> u64 {
    let ResourceConfig { name, depends_on, filter, sort, min_id, cache, .. } = resource;
    // Without capture the TTL is the promise, so entries made under another must not be met.
    let promise = resource.freshness.ends_with_ttl().then_some((cache.ttl, cache.negative_ttl));
    let filters = columns.iter().filter(|column| filter.contains(&column.name));
    let filters: Vec<_> =
        filters.map(|column| (&column.name, &column.type_sql, column.is_case_blind)).collect();
    let queries = format!("{filters:?} {sort:?} {min_id:?} {links:?} {:?}", resource.related);
    xxh3_64(format!("{name} {select} {depends_on:?} {promise:?} {queries}").as_bytes())
}
