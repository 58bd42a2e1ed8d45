//! Analyses a resource with `read = "policy"` once for each role that a request can have.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::inspect::{Inspection, Purpose};
use super::passes::{self, Pass};
use super::{analysing, facts, function};
use crate::analysis::{Analysis, Facts, Root, UserFacts};
use crate::config::Policies;
use crate::postgres::{Error, Relation, quote};
use crate::query::{COOKIES, HEADERS, ReadDependencies, RoleRules};

/// Among a fingerprint's objects, this catalog stands for policies and for the rights of roles.
const PG_POLICY: i64 = 3256;

/// A role that may become users' roles, with the settings that PostgREST keeps there.
#[derive(Deserialize)]
pub struct Login {
    pub name: String,
    pub bypasses_policies: bool,
    pub pre_request: Option<String>,
    pub anonymous_role: Option<String>,
    pub extra_search_path: Option<String>,
    /// Each that it may become, and whether that bypasses the policies.
    pub roles: BTreeMap<String, bool>,
}

/// What each user's read of a resource begins with.
#[derive(Debug, Default)]
pub struct UserSession {
    pub search_path: String,
    /// The function that runs first, as SQL.
    pub hook: Option<String>,
}

pub struct RoleAnalysis {
    pub role: String,
    pub analysis: Analysis,
    pub passes: Vec<Pass>,
    /// No policy hides a row of the served table from it.
    pub sees_all_rows: bool,
}

impl Login {
    pub(super) async fn read(conn: &mut PgConnection, name: &str) -> Result<Option<Self>, Error> {
        Ok(facts::fetch(conn, include_str!("sql/login.sql"), name).await?.pop())
    }
}

/// `own` are the facts of Levee's own session, which learn all that is looked up here.
pub async fn analyse(
    inspection: &mut Inspection<'_>,
    own: &mut Facts,
    policies: &Policies,
    served: &Root,
) -> Result<(UserSession, Vec<RoleAnalysis>), Error> {
    inspection.plan.definition.objects.push(PG_POLICY);
    let hook = hook(inspection, policies).await?;
    let names: Vec<_> = policies.all_roles().collect();
    let query = sqlx::query_scalar(include_str!("sql/roles.sql")).bind(&names);
    let Json(roles) = query.fetch_one(&mut *inspection.conn).await?;
    // Levee's own SQL names types and functions by its own path, so that follows.
    let schemas = policies.search_path.iter().map(|schema| quote::ident(schema));
    let session = UserSession {
        search_path: quote::list(
            schemas.chain(Some(own.search_path.clone()).filter(|path| !path.is_empty())),
        ),
        hook: hook.as_ref().map(|(schema, name)| quote::qualified(schema, name)),
    };
    let users = Arc::new(UserFacts { roles, settings: policies.settings.keys().cloned().collect(), hook });
    let (search_path, users) = (session.search_path.clone(), Some(users));
    let (mut facts, mut analyses) = (Facts { search_path, users, ..own.clone() }, Vec::new());
    for role in names {
        facts.role.clone_from(role);
        let analysis = analysing::analyse(inspection.conn, &mut facts, served.clone()).await?;
        let (passes, sees_all_rows) = passes::find(inspection.conn, &mut facts, served).await?;
        analyses.push(RoleAnalysis { role: role.clone(), analysis, passes, sees_all_rows });
    }
    own.names = facts.names;
    Ok((session, analyses))
}

/// The function of `pre_request`. A read that PostgREST would guard with another is refused.
async fn hook(
    inspection: &mut Inspection<'_>,
    policies: &Policies,
) -> Result<Option<(String, String)>, Error> {
    let Some(login) = inspection.login.map(|login| &login.role) else {
        inspection.refuse("policies.url was not set when this gateway started: restart it".into());
        return Ok(None);
    };
    let mut found = Vec::new();
    let theirs = Login::read(inspection.conn, login).await?.and_then(|login| login.pre_request);
    for name in [&policies.pre_request, &theirs] {
        found.push(match name {
            Some(name) => function::without_parameters(inspection.conn, name).await?,
            None => None,
        });
    }
    if let Some(name) = policies.pre_request.as_ref().filter(|_| found[0].is_none()) {
        inspection.refuse(format!(
            "policies.pre_request: there is no function {name:?} without parameters: write it as \"schema.name\""
        ));
    } else if let Some(name) = theirs.filter(|_| found[0].is_none() || found[0] != found[1]) {
        inspection.refuse(format!(
            "PostgREST runs {name} before each request of {login}, and so must Levee: set pre_request = {name:?} in [policies]"
        ));
    }
    Ok(found.swap_remove(0))
}

/// How the policies treat each role. `shown` are all the columns that a query can read, and `is_plain` says that Levee's
/// own role reads nothing else.
pub async fn rules(
    inspection: &mut Inspection<'_>,
    root: &Relation,
    shown: &[String],
    analyses: &[RoleAnalysis],
    dependencies: &ReadDependencies,
    is_plain: bool,
) -> Result<BTreeMap<String, RoleRules>, Error> {
    let mut all = BTreeMap::new();
    for RoleAnalysis { role, passes, sees_all_rows, .. } in analyses {
        let Some(found) = dependencies.by_role.get(role) else { continue };
        refuse_unpassed_inputs(inspection, found);
        let query = sqlx::query_as(include_str!("sql/role_rights.sql")).bind(role).bind(root.oid).bind(shown);
        let (may_read, may_read_all): (bool, bool) = query.fetch_one(&mut *inspection.conn).await?;
        let may_share = is_plain && may_read_all && found.unwatched.is_empty();
        let passes = passes.iter().filter(|pass| may_share && found.passes.contains_key(&pass.column));
        let passes = passes.map(|pass| (pass.column.clone(), pass.sql.clone())).collect();
        let sees_all = may_share && *sees_all_rows;
        all.insert(role.clone(), RoleRules { settings: found.settings.clone(), may_read, sees_all, passes });
    }
    Ok(all)
}

/// A policy that did not get what it reads could show a user more than PostgREST would.
fn refuse_unpassed_inputs(inspection: &mut Inspection<'_>, found: &ReadDependencies) {
    let Some(policies) = &inspection.resource.policies else { return };
    if found.settings.named.contains_key(COOKIES) {
        inspection.refuse("its SQL reads a cookie, and Levee passes none to Postgres".into());
    }
    if found.settings.named.get(HEADERS) == Some(&None) && policies.headers.is_empty() {
        inspection.refuse(
            "its SQL reads request.headers as a whole: name all that it needs in policies.headers".into(),
        );
    }
    let is_draft = inspection.purpose == Purpose::Draft;
    let headers = found.settings.named.get(HEADERS).into_iter().flatten().flatten();
    for name in headers.filter(|name| !is_draft && !policies.headers.contains(name)) {
        inspection.refuse(format!("its SQL reads the header {name:?}: add that to policies.headers"));
    }
}
