//! What can go wrong with Postgres, sorted by what the caller should do about it.

use sqlx::postgres::PgDatabaseError;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the connection to Postgres failed: {0}")]
    Connection(String),
    #[error("Postgres did not answer within database.timeout")]
    Silent,
    #[error("every connection to Postgres stayed busy for database.timeout")]
    Busy,
    #[error("Postgres has restarted or failed over")]
    Moved,
    #[error("a long transaction holds a lock on {0}")]
    Occupied(String),
    #[error("{0}")]
    Unsuitable(String),
    #[error("{0}")]
    Sql(SqlError),
}

/// Postgres's DETAIL is left out: it can quote columns that are not served.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message} (SQLSTATE {code})")]
pub struct SqlError {
    pub code: String,
    pub message: String,
}

impl Error {
    /// Whether the SQLSTATE starts with one of `prefixes`, which are classes or whole codes.
    pub fn is(&self, prefixes: &[&str]) -> bool {
        matches!(self, Self::Sql(error) if prefixes.iter().any(|prefix| error.code.starts_with(prefix)))
    }

    /// A statement gave up waiting, for a lock or otherwise.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Occupied(_)) || self.is(&["55P03", "57014", "40P01"])
    }

    pub fn is_denied(&self) -> bool {
        self.is(&["42501"])
    }

    /// A schema, table or function that a statement names is not there.
    pub fn is_missing_object(&self) -> bool {
        self.is(&["3F000", "42P01", "42883"])
    }

    /// Caused by a value in a request or a row, so it says nothing of Postgres's health.
    pub fn is_about_data(&self) -> bool {
        self.is(&["21", "22", "P0"])
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let Some(error) =
            error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>())
        else {
            return Self::Connection(error.to_string());
        };
        let (code, message) = (error.code().to_owned(), error.message().to_owned());
        let fatal =
            matches!(error.severity(), sqlx::postgres::PgSeverity::Fatal | sqlx::postgres::PgSeverity::Panic);
        // 25006: the server has become read-only, so the address may now lead to another.
        if fatal || code.starts_with("08") || code == "25006" {
            Self::Connection(message)
        } else {
            Self::Sql(SqlError { code, message })
        }
    }
}
