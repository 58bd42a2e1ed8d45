//! Gives the analysis the facts that it asks for, until it has all that it needs.

use std::collections::BTreeSet;

use sqlx::PgConnection;
use sqlx::types::Json;

use super::proof::rehearse;
use crate::analysis::{Analysis, Facts, Name, Named, Root};
use crate::postgres::{Error, quote};

/// The facts of this session, with no names yet.
pub async fn session_facts(conn: &mut PgConnection) -> Result<Facts, Error> {
    let Json(facts) = sqlx::query_scalar(include_str!("sql/session.sql")).fetch_one(conn).await?;
    Ok(facts)
}

/// Adds to `facts` all that has one of these `names`.
pub async fn look_up(conn: &mut PgConnection, facts: &mut Facts, names: BTreeSet<Name>) -> Result<(), Error> {
    let mut sql = include_str!("sql/named.sql").to_owned();
    if conn.server_version_num().is_some_and(|version| version < 140_000) {
        sql = sql.replace("pg_get_function_sqlbody(p.oid)", "NULL");
    }
    let sql =
        sql.replace("$1::json", &format!("{}::json", quote::text(&serde_json::json!(names).to_string())));
    for row in rehearse(conn, &["SET LOCAL search_path = pg_catalog".into(), sql]).await?? {
        let (name, named): (Name, Named) =
            serde_json::from_str(&row).map_err(|error| Error::Unsuitable(error.to_string()))?;
        facts.names.insert(name, named);
    }
    Ok(())
}

pub async fn analyse(conn: &mut PgConnection, facts: &mut Facts, root: Root) -> Result<Analysis, Error> {
    loop {
        let (root, known) = (root.clone(), facts.clone());
        match blocking(move || Analysis::of(&root, &known)).await? {
            Ok(analysis) => return Ok(analysis),
            Err(missing) => look_up(conn, facts, missing).await?,
        }
    }
}

/// Large SQL takes long enough to hold up the requests of a thread.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    let result = tokio::task::spawn_blocking(work).await;
    result.map_err(|error| Error::Unsuitable(format!("its SQL could not be analysed: {error}")))
}
