//! A blocking connection straight to the primary, whose statements are allowed to fail.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::harness::PATIENCE;
use crate::stage::Stage;

pub struct Sql<'a> {
    stage: &'a Stage,
    /// With the URL that it was opened by.
    connection: Option<(PgConnection, String)>,
    runtime: Runtime,
}

impl<'a> Sql<'a> {
    pub fn new(stage: &'a Stage) -> Self {
        Self { stage, connection: None, runtime: Builder::new_current_thread().enable_all().build().unwrap() }
    }

    /// Runs a script, and returns the first column of its rows, as text. A failure closes the
    /// connection, and so ends its transaction; the next call opens another, as it does after a switchover.
    pub fn run(&mut self, script: &str) -> sqlx::Result<Vec<String>> {
        let work = async {
            let url = self.stage.primary_url();
            let mut connection = match self.connection.take() {
                Some((connection, opened_by)) if opened_by == url => connection,
                _ => PgConnection::connect(&url).await?,
            };
            let rows = connection.fetch_all(AssertSqlSafe(script)).await?;
            self.connection = Some((connection, url));
            rows.iter().map(|row| row.try_get_unchecked(0)).collect()
        };
        self.runtime.block_on(async { timeout(PATIENCE, work).await }).expect("Postgres hangs")
    }
}
