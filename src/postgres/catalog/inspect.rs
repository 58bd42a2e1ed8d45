//! Holds a resource's configuration against the catalog, and lists all that is wrong.

use std::sync::Arc;

use futures_util::FutureExt;
use sqlx::PgConnection;
use sqlx::types::Json;
use xxhash_rust::xxh3::xxh3_64;

use super::facts;
use super::proof::Filter;
use crate::config::{Method, ResourceConfig};
use crate::model::KeyKind;
use crate::postgres::read::LoadSql;
use crate::postgres::{
    Catalog, Column, Error, Fault, Locking, Plan, Relation, RelationKind, Shape, Source, SourceId, Target,
};

pub(in crate::postgres) struct Inspection<'a> {
    pub conn: &'a mut PgConnection,
    pub resource: &'a ResourceConfig,
    pub plan: Plan,
}

impl Catalog {
    /// Changes nothing. `installed` says that the schema `levee` is there to give a fingerprint.
    pub async fn inspect(&self, resource: &ResourceConfig, installed: bool) -> Result<Plan, Error> {
        // In one snapshot, so that the fingerprint is of the very catalog that was judged.
        let work = self.upkeep.snapshot(|db| {
            async move {
                let mut inspection = Inspection { conn: &mut db.conn, resource, plan: Plan::default() };
                let shape = inspection.shape().await?;
                inspection.finish(shape, installed).await
            }
            .boxed()
        });
        work.await.or_else(|error| if error.is_timeout() { Ok(Plan::locked()) } else { Err(error) })
    }
}

impl Inspection<'_> {
    pub fn refuse(&mut self, reason: String) {
        self.plan.faults.push(Fault::Refused(reason));
    }

    async fn shape(&mut self) -> Result<Option<Shape>, Error> {
        let resource = self.resource;
        let family = self.find(resource.table()).await?;
        let Some(root) = family.first() else { return Ok(None) };
        let columns = facts::columns(self.conn, root).await?;
        let Some((key, key_kind)) = self.check_columns(root, &columns) else { return Ok(None) };

        let mut covered = Vec::new();
        if root.is_table() {
            covered.extend(self.add_source(&family, Some(key.clone())).await?);
        }
        covered.extend(self.add_dependencies(&key).await?);
        if resource.freshness.needs_triggers() {
            self.prove_capture(&family, &covered).await?;
        }
        let (filter_holds, filter) = match self.prove_filter(root, &columns).await? {
            Filter::Proven(filter) => (true, filter),
            Filter::Refused => (false, None),
        };
        let may_read = self.check_rights(root, &columns).await?;

        let target = Arc::new(Target::new(resource, root, &key, &columns, filter));
        let one_by_one = matches!(root.kind, RelationKind::View | RelationKind::Partitioned);
        let select = target.select(resource.owner.as_deref(), one_by_one);
        let mut locking = Locking::Few;
        if filter_holds && may_read {
            let one_key = target.select_each(resource.owner.as_deref(), 1);
            let one_key = one_key.replacen("$1::text[]", &format!("ARRAY['{}']", key_kind.sample()), 1);
            let trial = format!("SELECT '' FROM {one_key} AS trial LIMIT 0");
            self.prove_readable(&family, &trial).await?;
            if let Some(all_locks) = self.many_locks(&family).await? {
                locking = self.locking(&family, all_locks, &trial).await?;
            }
            self.prove_unique(root, &target).await?;
        }
        let listens = self.plan.sources.iter().map(|source| source.id);
        self.plan.listens = listens.chain([SourceId::purges(&resource.name)]).collect();
        // Without capture the TTL is the promise, so entries made under another must not be met.
        let promise =
            resource.freshness.ends_with_ttl().then_some((resource.cache.ttl, resource.cache.negative_ttl));
        let definition = xxh3_64(format!("{select} {:?} {promise:?}", self.plan.listens).as_bytes());
        let partitioned = family.iter().filter(|table| table.kind == RelationKind::Partitioned);
        let partitioned: Vec<_> = partitioned.map(|table| table.oid).collect();
        let load = LoadSql::new(self.conn, &select, resource.owner.clone(), &partitioned).await?;
        let scanned_tables = self.scanned_tables(&family, &locking).await?;
        Ok(Some(Shape { key_kind, columns, target, definition, locking, load, scanned_tables }))
    }

    async fn finish(mut self, shape: Option<Shape>, installed: bool) -> Result<Plan, Error> {
        let watch = &mut self.plan.watch;
        watch.objects.extend(facts::types(self.conn, &watch.objects).await?);
        if installed {
            self.plan.fingerprint = sqlx::query_scalar("SELECT levee.fingerprint($1::oid[], $2::oid[])")
                .bind(&watch.relations)
                .bind(&watch.objects)
                .fetch_one(self.conn)
                .await?;
        }
        let mut plan = self.plan;
        plan.shape = shape.filter(|_| plan.faults.is_empty()).map(Arc::new);
        let lacks_triggers =
            self.resource.freshness.needs_triggers() && !plan.sources.iter().all(Source::is_captured);
        plan.is_provable = plan.shape.is_some() && !lacks_triggers;
        Ok(plan)
    }

    /// A relation and all that it reads, which are watched from now on.
    async fn find(&mut self, name: &str) -> Result<Vec<Relation>, Error> {
        let family = facts::relations(self.conn, name).await?;
        if family.is_empty() {
            self.refuse(format!(
                "there is no table or view {name:?}: write it as the catalog spells it, without quotes, \
                 and as \"schema.table\" if it is outside the search path"
            ));
        }
        let watch = &mut self.plan.watch;
        watch.relations.extend(family.iter().map(|relation| relation.oid));
        let read = family.iter().filter(|relation| relation.is_read);
        watch.objects.extend(read.flat_map(|relation| [relation.oid, relation.schema_oid]));
        Ok(family)
    }

    fn column(
        &mut self,
        relation: &Relation,
        columns: &[Column],
        setting: &str,
        name: &str,
    ) -> Option<Column> {
        let found = columns.iter().find(|column| column.name == name).cloned();
        if found.is_none() {
            let known: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
            self.refuse(format!("{setting}: {relation} has no column {name:?}. It has {}", known.join(", ")));
        }
        found
    }

    /// The key, unless a column that the configuration names is not there.
    fn check_columns(&mut self, root: &Relation, columns: &[Column]) -> Option<(Column, KeyKind)> {
        let resource = self.resource;
        let mut named = |setting, names: &[String]| -> Vec<_> {
            names.iter().map(|name| self.column(root, columns, setting, name)).collect()
        };
        let key = named("key", std::slice::from_ref(&resource.key));
        let others =
            [named("columns", &resource.columns), named("owner", resource.owner.as_slice())].concat();
        let writable = named("writable", &resource.writable);
        if [&key, &others, &writable].into_iter().flatten().any(Option::is_none) {
            return None;
        }
        for column in writable.iter().flatten().filter(|column| column.is_generated) {
            self.refuse(format!("writable: Postgres generates {:?}, so it cannot be set", column.name));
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
        let key = key.into_iter().flatten().next()?;
        let kind = match (key.key_kind(), resource.min_id) {
            (Some(KeyKind::Integer { min, max }), Some(least)) => {
                Ok(KeyKind::Integer { min: min.max(least), max })
            }
            (Some(kind), None) => Ok(kind),
            (Some(_), Some(_)) => Err("min_id needs an integer key"),
            (None, _) => Err("a key must be a stored integer, uuid or text"),
        };
        let kind = kind
            .map_err(|rule| self.refuse(format!("{rule}, and {:?} is {}", key.name, key.type_sql)))
            .ok()?;
        for id in &resource.warm {
            if let Err(error) = kind.parse(id.as_bytes()) {
                self.refuse(format!("warm: {id:?}: {error}"));
            }
        }
        Some((key, kind))
    }

    /// Adds the source for a table and its partitions, and returns their oids.
    async fn add_source(&mut self, family: &[Relation], column: Option<Column>) -> Result<Vec<i64>, Error> {
        if let Some(table) = family.first() {
            let source = Source::inspect(self.conn, table, family, column).await?;
            if self.plan.sources.iter().all(|known| known.id != source.id) {
                self.plan.sources.push(source);
            }
        }
        Ok(family.iter().map(|table| table.oid).collect())
    }

    async fn add_dependencies(&mut self, key: &Column) -> Result<Vec<i64>, Error> {
        let mut covered = Vec::new();
        for dependency in &self.resource.depends_on {
            let family = self.find(&dependency.table).await?;
            let Some(table) = family.first() else { continue };
            if !table.is_table() {
                self.refuse(format!("depends_on: {table} is not a table: list the tables that it reads"));
                continue;
            }
            let columns = facts::columns(self.conn, table).await?;
            let column =
                dependency.column.as_ref().and_then(|name| self.column(table, &columns, "depends_on", name));
            if let Some(column) = &column
                && !column.is_spelled_like(key)
            {
                self.refuse(format!(
                    "depends_on: {table}.{} is {}, which is not the key's type: name a column that holds the key, or none",
                    column.name, column.type_sql
                ));
            }
            covered.extend(self.add_source(&family, column).await?);
        }
        Ok(covered)
    }

    /// Whether the role may select what is served.
    async fn check_rights(&mut self, root: &Relation, columns: &[Column]) -> Result<bool, Error> {
        let resource = self.resource;
        let allows = |methods: &[Method]| methods.iter().any(|method| resource.allows(*method));
        let when = |needed: bool, names: &[String]| if needed { names.to_vec() } else { Vec::new() };
        let key = std::slice::from_ref(&resource.key);
        let in_filter =
            |name: &&String| resource.filter.as_ref().is_some_and(|filter| filter.contains(*name));
        let filtered: Vec<_> = columns.iter().map(|column| &column.name).filter(in_filter).cloned().collect();
        // Locking a row, to judge `If-Match`, takes the right to update some column of it.
        let only_locks = allows(&[Method::Delete]) && !allows(&[Method::Put, Method::Patch]);
        let updated =
            [when(allows(&[Method::Put, Method::Patch]), &resource.writable), when(only_locks, key)];
        let inserted = [
            when(allows(&[Method::Post, Method::Put]), &resource.writable),
            when(allows(&[Method::Put]), key),
        ];
        let grants: Vec<Json<String>> = sqlx::query_scalar(include_str!("sql/grants.sql"))
            .bind(root.oid)
            .bind([key, &resource.columns, resource.owner.as_slice(), &filtered].concat())
            .bind(inserted.concat())
            .bind([updated.concat(), resource.counters.clone()].concat())
            .bind(allows(&[Method::Delete]))
            .fetch_all(&mut *self.conn)
            .await?;
        let may_read =
            !grants.iter().any(|grant| grant.starts_with("GRANT SELECT") || grant.contains("ON SCHEMA"));
        self.plan.faults.extend(grants.into_iter().map(|grant| Fault::Lacks(grant.0)));
        Ok(may_read)
    }
}
