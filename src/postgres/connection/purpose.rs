//! What each pool's connections are for, and the settings that they work under.

use std::time::Duration;

use super::settings::{DatabaseSettings, FOLLOWED};
use crate::postgres::quote;

/// Time for Postgres's own `statement_timeout` to be heard of, before the connection is given up.
const GRACE: Duration = Duration::from_millis(500);

/// How long an impatient read waits for a lock.
const BRIEF_WAIT: &str = "'5ms'";

/// Nothing is left to the start-up parameters, as a pooler may drop those.
const COMMON: &[&str] =
    &["client_encoding = UTF8", "default_transaction_isolation = 'read committed'", "jit = off"];

/// These make a reply the same for every role.
const RENDERING: &[&str] = &[
    "TimeZone = 'UTC'",
    "DateStyle = 'ISO, MDY'",
    "IntervalStyle = postgres",
    "bytea_output = hex",
    "xmlbinary = base64",
    "extra_float_digits = 1",
    "quote_all_identifiers = off",
    "gin_fuzzy_search_limit = 0",
    "standard_conforming_strings = on",
    "transform_null_equals = off",
];

#[derive(Clone, Copy)]
pub struct Purpose {
    pub application_name: &'static str,
    pub work: WorkKind,
    settings: &'static [&'static str],
    /// Its `plan_cache_mode`, for a statement that does not ask for a plan of its own.
    plans: &'static str,
    /// Its `lock_timeout`, for a read that is not impatient.
    lock_wait: &'static str,
    /// How many times `database.timeout` one use may take.
    patience: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkKind {
    Reading,
    /// It changes the application's rows. So it works under the application's settings, and only on the
    /// writable primary.
    Writing,
    /// It finds out the settings that the others follow, so it is given none of those.
    Polling,
    /// It does not ask who is answering, so it would never notice that the primary has moved. Its connections
    /// are therefore kept only if they were opened writable, and only for a while.
    Upkeep,
}

/// The settings that differ from one statement to the next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tuning {
    /// It is planned for the very values that are bound.
    pub has_custom_plans: bool,
    /// It hardly waits for a lock.
    pub is_impatient: bool,
}

impl Tuning {
    pub const CUSTOM_PLAN: Self = Self { has_custom_plans: true, is_impatient: false };
    pub const IMPATIENT: Self = Self { has_custom_plans: false, is_impatient: true };
}

// With `row_security` off, a policy that would hide rows is an error instead.
pub const READS: Purpose = Purpose {
    application_name: "levee-read",
    work: WorkKind::Reading,
    settings: &["row_security = off"],
    plans: "force_generic_plan",
    lock_wait: "DEFAULT",
    patience: 1,
};

pub const QUERIES: Purpose = Purpose { application_name: "levee-query", plans: "auto", ..READS };

/// Its work runs as a user's role.
pub const USERS: Purpose =
    Purpose { application_name: "levee-user", settings: &["row_security = on"], ..QUERIES };

pub const WRITES: Purpose = Purpose {
    application_name: "levee-write",
    work: WorkKind::Writing,
    settings: &[],
    plans: "DEFAULT",
    lock_wait: "DEFAULT",
    patience: 2,
};

pub const FEED: Purpose =
    Purpose { application_name: "levee-feed", work: WorkKind::Polling, settings: &[], ..READS };

/// It asks a replica how far it is.
pub const PROBES: Purpose = Purpose { application_name: "levee-probe", ..READS };

pub const UPKEEP: Purpose = Purpose {
    application_name: "levee-upkeep",
    work: WorkKind::Upkeep,
    settings: &["row_security = off", "lock_timeout = '300ms'"],
    plans: "DEFAULT",
    lock_wait: "DEFAULT",
    patience: 5,
};

impl Purpose {
    /// A replica that lags holds its locks for as long, while the primary may be free.
    pub fn on_replica(self) -> Self {
        Self { lock_wait: BRIEF_WAIT, ..self }
    }

    pub fn is_writing(self) -> bool {
        self.work == WorkKind::Writing
    }

    pub fn is_renewed(self) -> bool {
        self.work == WorkKind::Upkeep
    }

    /// How long one use may take, given `database.timeout`.
    pub fn limit(self, timeout: Duration) -> Duration {
        timeout * self.patience + GRACE
    }

    /// The statements that make its own settings, with a `scope` of `SESSION` or `LOCAL`.
    pub fn settings_sql(self, scope: &str, timeout: Duration) -> String {
        // The second keeps a paused gateway from holding the application's rows locked.
        let idle_millis = self.limit(timeout).as_millis().min(i32::MAX as u128);
        let mut settings = vec![
            format!("statement_timeout = {}", timeout.as_millis()),
            format!("idle_in_transaction_session_timeout = {idle_millis}"),
        ];
        let rendering = if self.is_writing() { &[] } else { RENDERING };
        settings.extend([COMMON, rendering, self.settings].concat().into_iter().map(String::from));
        if self.work == WorkKind::Polling || scope == "SESSION" {
            settings.extend(FOLLOWED.map(|name| format!("{name} = DEFAULT")));
        }
        settings.iter().map(|setting| format!("SET {scope} {setting};")).collect()
    }

    pub fn tuning_sql(self, scope: &str, tuning: Tuning) -> String {
        let plans = if tuning.has_custom_plans { "force_custom_plan" } else { self.plans };
        let mut sql = format!("SET {scope} plan_cache_mode = {plans};");
        if self.work == WorkKind::Reading {
            sql += &format!(
                "SET {scope} lock_timeout = {};",
                if tuning.is_impatient { BRIEF_WAIT } else { self.lock_wait }
            );
        }
        sql
    }

    /// The statement that makes the database's `settings` that it follows, and that gives its backend's process.
    pub fn following_sql(self, settings: [&DatabaseSettings; 2], is_local: bool) -> String {
        let is_followed = |name: &str| match self.work {
            WorkKind::Polling => false,
            // The application's triggers find names as they do for the application.
            WorkKind::Writing => name != "search_path",
            WorkKind::Reading | WorkKind::Upkeep => true,
        };
        let followed =
            settings.into_iter().flat_map(DatabaseSettings::iter).filter(|(name, _)| is_followed(name));
        let calls = followed.map(|(name, value)| {
            format!(", set_config({}, {}, {is_local})", quote::text(name), quote::text(value))
        });
        format!("SELECT pg_backend_pid(){};", calls.collect::<String>())
    }
}
