//! What can go wrong with Postgres. This is the one place that reads its error codes.
//!
//! A code alone does not say whose fault an error is: `42501` is a missing GRANT, and also what a
//! trigger raises to forbid one write. So the routine that reported the error counts too.

use sqlx::postgres::{PgDatabaseError, PgSeverity};

/// Sorted by what the caller should do about it.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the connection to Postgres failed: {0}")]
    Connection(ConnectionError),
    /// A first connection has met an outage. It says where, and what to check.
    #[error("{0}")]
    Unreachable(String),
    #[error("Postgres did not answer within database.timeout")]
    Silent,
    #[error("every connection to Postgres stayed busy for database.timeout")]
    Busy,
    #[error("Postgres has restarted or failed over")]
    Moved,
    #[error("Postgres is read-only or a standby")]
    ReadOnly,
    #[error("a long transaction holds a lock on {0}")]
    Occupied(String),
    /// A write failed before any of its own statements was sent.
    #[error("{0}")]
    NotBegun(Box<Error>),
    #[error("{0}")]
    Unsuitable(String),
    #[error("{0}")]
    Sql(SqlError),
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct ConnectionError {
    message: String,
    /// A server has answered, and the login, the database or the certificate is wrong. Waiting would not mend that.
    is_misconfigured: bool,
}

/// Postgres's DETAIL is left out: it can quote columns that are not served.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message} (SQLSTATE {code})")]
pub struct SqlError {
    code: String,
    pub message: String,
    /// The function in Postgres's source that reported it. Unlike the message, it is never translated.
    routine: String,
    pub(super) place: Box<ErrorSubject>,
}

/// What an error says that it is about.
#[derive(Debug, Clone, Default)]
pub(super) struct ErrorSubject {
    pub schema: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
}

/// The kind of constraint that a write has failed.
#[derive(Debug, Clone, Copy)]
pub(super) enum Violation {
    NotNull,
    Unique,
    Exclusion,
    ForeignKey,
    /// A check, or whatever else objects.
    Other,
}

/// Why a write failed, as far as the error tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorCause {
    /// The write holds a value that a type, a constraint or a trigger does not take.
    Value,
    /// The write clashes with another row.
    Conflict,
    /// A trigger or a policy does not allow this write.
    Forbidden,
    /// An object, a partition or a right is missing, or a sequence has run out. Writes fail until someone mends that.
    Schema,
    /// The server is busy, broken or away. The same write may succeed later.
    Server,
    /// Postgres gives this code both for a bad value and for a fault of its own.
    Unclear,
}

const CONNECTION_EXCEPTION: &str = "08";
const READ_ONLY: &str = "25006";
const RESTRICT_VIOLATION: &str = "23001";
const NOT_NULL_VIOLATION: &str = "23502";
const FOREIGN_KEY_VIOLATION: &str = "23503";
const UNIQUE_VIOLATION: &str = "23505";
const EXCLUSION_VIOLATION: &str = "23P01";
const INSUFFICIENT_PRIVILEGE: &str = "42501";
const UNTRANSLATABLE_CHARACTER: &str = "22P05";
const SEQUENCE_HAS_RUN_OUT: &str = "2200H";
const GENERATED_ALWAYS: &str = "428C9";
const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
const LOCK_NOT_AVAILABLE: &str = "55P03";
/// Types such as hstore, ltree and tsquery report a malformed value so.
const SYNTAX_ERROR: &str = "42601";

const CONFLICTS: &[&str] =
    &[UNIQUE_VIOLATION, FOREIGN_KEY_VIOLATION, RESTRICT_VIOLATION, EXCLUSION_VIOLATION];
/// Invalid authorisation, and the codes by which a function asks PostgREST for a 401 or a 403.
const RAISED_DENIALS: &[&str] = &["28", "PT401", "PT403"];
/// A wrong start-up option, role, password or database, or no right to connect.
const WRONG_LOGINS: &[&str] = &["22", "28", "3D", "42"];
/// PgBouncer gives all its errors one code, so only these words tell a wrong login from an outage.
const WRONG_LOGINS_AT_A_POOLER: &[&str] = &["authentication failed", "no such database", "no such user"];
/// A lock timeout, a cancelled statement and a deadlock.
const TIMEOUTS: &[&str] = &[LOCK_NOT_AVAILABLE, "57014", "40P01"];
/// No such schema, table or function.
const MISSING_OBJECTS: &[&str] = &["3F000", "42P01", "42883"];
/// No such column, table or type. A table is also the type of its rows.
const UNKNOWN_NAMES: &[&str] = &["42703", "42P01", "42704"];
/// A prepared statement exists already, or does not exist.
const STATEMENT_MIX_UPS: &[&str] = &["42P05", "26000"];
/// Cardinality, data and PL/pgSQL errors.
const DATA: &[&str] = &["21", "22", "P0"];
/// Integrity, a row that a trigger changed twice, an exception in another language, and CHECK OPTION.
const OBJECTIONS: &[&str] = &["23", "27", "38", "44"];
/// Transactions, resources, locks, shutdowns, I/O, foreign servers and corruption.
const SERVER: &[&str] = &["25", "40", "53", "55006", "55P03", "57", "58", "72", "HV", "XX001", "XX002"];
/// Names, rights, and objects that are not fit for use.
const SCHEMA: &[&str] = &["3D", "3F", "42", "55"];

/// PL/pgSQL's RAISE and ASSERT, and PL/Python's `plpy.error`.
const RAISED_ON_PURPOSE: &[&str] = &["exec_stmt_raise", "exec_stmt_assert", "PLy_output"];
/// It reports a missing partition with the code of a CHECK constraint.
const FINDS_PARTITION: &str = "ExecFindPartition";
/// These report that the server has run out of transaction ids, of blocks for a table or of room for notifications,
/// with the code of a value that is too large.
const REPORT_EXHAUSTION: &[&str] = &[
    "GetNewTransactionId",
    "GetNewMultiXactId",
    "mdextend",
    "mdzeroextend",
    "ExtendBufferedRelShared",
    "PreCommit_Notify",
];
/// It reports a row that a policy forbids with the code of a missing right.
const CHECKS_POLICIES: &str = "ExecWithCheckOptions";

impl SqlError {
    /// Whether the code starts with one of `prefixes`, which are classes or whole codes.
    fn is(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.code.starts_with(prefix))
    }

    pub(super) fn violation(&self) -> Violation {
        match self.code.as_str() {
            NOT_NULL_VIOLATION => Violation::NotNull,
            UNIQUE_VIOLATION => Violation::Unique,
            EXCLUSION_VIOLATION => Violation::Exclusion,
            FOREIGN_KEY_VIOLATION | RESTRICT_VIOLATION => Violation::ForeignKey,
            _ => Violation::Other,
        }
    }

    fn is_raised(&self) -> bool {
        RAISED_ON_PURPOSE.contains(&self.routine.as_str())
    }

    fn cause(&self) -> ErrorCause {
        let (routine, is_raised) = (self.routine.as_str(), self.is_raised());
        if self.is(SERVER) || self.is(&[CONNECTION_EXCEPTION]) || REPORT_EXHAUSTION.contains(&routine) {
            ErrorCause::Server
        } else if self.is(CONFLICTS) {
            ErrorCause::Conflict
        } else if self.is(&[INSUFFICIENT_PRIVILEGE]) && (is_raised || routine == CHECKS_POLICIES) {
            ErrorCause::Forbidden
        } else if routine == FINDS_PARTITION || (self.is(&[SEQUENCE_HAS_RUN_OUT]) && !is_raised) {
            ErrorCause::Schema
        } else if is_raised
            || self.is(&[DATA, OBJECTIONS, &[GENERATED_ALWAYS, PROGRAM_LIMIT_EXCEEDED]].concat())
        {
            ErrorCause::Value
        } else if self.is(SCHEMA) && !self.is(&[SYNTAX_ERROR]) {
            ErrorCause::Schema
        } else {
            ErrorCause::Unclear
        }
    }
}

impl Error {
    /// A read is refused as read-only where the user's code tries to write. That says nothing of the server.
    pub(super) fn of_read(error: sqlx::Error) -> Self {
        let Some(reported) =
            error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>())
        else {
            let is_misconfigured = match &error {
                // That is how TLS reports a certificate that it does not trust.
                sqlx::Error::Io(error) => error.kind() == std::io::ErrorKind::InvalidData,
                other => matches!(other, sqlx::Error::Tls(_) | sqlx::Error::Configuration(_)),
            };
            return Self::Connection(ConnectionError { message: error.to_string(), is_misconfigured });
        };
        let mut error = SqlError {
            code: reported.code().into(),
            message: reported.message().into(),
            routine: reported.routine().unwrap_or_default().into(),
            place: Box::new(ErrorSubject {
                schema: reported.schema().map(Into::into),
                table: reported.table().map(Into::into),
                column: reported.column().map(Into::into),
                constraint: reported.constraint().map(Into::into),
            }),
        };
        if error.is(STATEMENT_MIX_UPS) {
            error.message.push_str(
                ". A pooler seems to share this session with others: set database.pooler = \"transaction\"",
            );
        }
        let ends_session = matches!(reported.severity(), PgSeverity::Fatal | PgSeverity::Panic);
        if ends_session || (error.is(&[CONNECTION_EXCEPTION]) && !error.is_raised()) {
            let is_misconfigured = error.is(WRONG_LOGINS)
                || WRONG_LOGINS_AT_A_POOLER.iter().any(|words| error.message.contains(words));
            Self::Connection(ConnectionError { message: error.message, is_misconfigured })
        } else {
            Self::Sql(error)
        }
    }

    fn is(&self, prefixes: &[&str]) -> bool {
        matches!(self, Self::Sql(error) if error.is(prefixes))
    }

    pub fn cause(&self) -> ErrorCause {
        match self {
            Self::Sql(error) => error.cause(),
            _ => ErrorCause::Server,
        }
    }

    /// Postgres is down, out of reach, full or starting, so the same settings may work later.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Connection(error) => !error.is_misconfigured,
            other => matches!(other, Self::Unreachable(_) | Self::Silent | Self::Busy | Self::Moved),
        }
    }

    /// A statement gave up waiting, for a lock or otherwise.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Occupied(_)) || self.is(TIMEOUTS)
    }

    /// Postgres gave up on a statement, or did not answer it.
    pub fn is_out_of_time(&self) -> bool {
        self.is_timeout() || matches!(self, Self::Silent)
    }

    pub fn is_lock_timeout(&self) -> bool {
        self.is(&[LOCK_NOT_AVAILABLE])
    }

    pub fn is_denied(&self) -> bool {
        self.is(&[INSUFFICIENT_PRIVILEGE])
    }

    /// A schema, table or function that a statement names is not there.
    pub fn is_missing_object(&self) -> bool {
        self.is(MISSING_OBJECTS)
    }

    /// A column or table that a statement names has been renamed or dropped.
    pub fn is_unknown_name(&self) -> bool {
        self.is(UNKNOWN_NAMES)
    }

    /// Caused by a value in a request or a row, so it says nothing of Postgres's health.
    pub fn is_about_data(&self) -> bool {
        self.is(DATA)
    }

    /// A type could not read a value. Some report that as a syntax error, or as a fault of Postgres's own.
    pub(super) fn is_about_value(&self) -> bool {
        matches!(self.cause(), ErrorCause::Value | ErrorCause::Unclear)
    }

    /// What a client may be told of a function that has failed, unless the server is at fault. Postgres's own messages
    /// can quote rows, so at most one that the function raised is passed on.
    pub(super) fn failure_of_function(&self, may_quote: bool) -> Option<String> {
        let Self::Sql(error) = self else { return None };
        match error.cause() {
            _ if error.is_raised() && may_quote => Some(error.message.clone()),
            _ if error.is(&[READ_ONLY]) => Some("a function tried to write, and it may only read".into()),
            ErrorCause::Server if !error.is_raised() => None,
            _ => Some(format!("a function or a policy failed (SQLSTATE {})", error.code)),
        }
    }

    /// Why a user may not read, if a right is missing or a function has said so. It names objects, and quotes no row.
    pub fn denial(&self) -> Option<String> {
        let Self::Sql(error) = self else { return None };
        let is_denial = error.is(&[INSUFFICIENT_PRIVILEGE]) || error.is_raised() && error.is(RAISED_DENIALS);
        is_denial.then(|| error.message.clone())
    }

    pub(super) fn is_duplicate(&self) -> bool {
        self.is(&[UNIQUE_VIOLATION])
    }

    /// A text holds NUL, or a character that the database's encoding lacks.
    pub(super) fn is_untranslatable(&self) -> bool {
        self.is(&[UNTRANSLATABLE_CHARACTER])
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match Self::of_read(error) {
            error if error.is(&[READ_ONLY]) => Self::ReadOnly,
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_code_has_different_causes_by_who_reported_it() {
        for (code, routine, cause) in [
            ("42501", "exec_stmt_raise", ErrorCause::Forbidden),
            ("42501", "aclcheck_error", ErrorCause::Schema),
            ("23514", "ExecConstraints", ErrorCause::Value),
            ("23514", "ExecFindPartition", ErrorCause::Schema),
            ("55000", "exec_stmt_raise", ErrorCause::Value),
            ("55000", "CheckCmdReplicaIdentity", ErrorCause::Schema),
            ("40001", "exec_stmt_raise", ErrorCause::Server),
            ("2200H", "nextval_internal", ErrorCause::Schema),
            ("2200H", "exec_stmt_raise", ErrorCause::Value),
            ("54000", "index_form_tuple_context", ErrorCause::Value),
            ("54000", "GetNewTransactionId", ErrorCause::Server),
            ("54000", "PreCommit_Notify", ErrorCause::Server),
            ("XX000", "get_val", ErrorCause::Unclear),
        ] {
            let error = SqlError {
                code: code.into(),
                message: String::new(),
                routine: routine.into(),
                place: Box::default(),
            };
            assert_eq!(error.cause(), cause, "{code} from {routine}");
        }
    }
}
