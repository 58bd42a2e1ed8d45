//! Which parameters an address may have. Any other is refused, so that none is ignored.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::BadAddress;

/// Parameters that take effect, each with the variable that stands in for it. sqlx reads `PGUSER`,
/// `PGPASSWORD`, `PGDATABASE`, `PGOPTIONS` and `PGPASSFILE` itself.
const USED: &[(&str, Option<&str>)] = &[
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("user", None),
    ("password", None),
    ("dbname", None),
    ("options", None),
    ("application_name", None),
    ("connect_timeout", None),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
    ("ssl", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
];

/// Other spellings, most of them sqlx's.
const ALIASES: &[(&str, &str)] = &[
    ("requiressl", "ssl"),
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("ssl-key", "sslkey"),
];

/// Parameters that are taken only with values that describe what Levee does anyway.
const FIXED: &[(&str, &[&str])] = &[
    ("target_session_attrs", &["any", "read-write", "primary"]),
    // Only one host is writable, so the order in which they are tried decides nothing.
    ("load_balance_hosts", &["disable", "random"]),
    ("client_encoding", &["UTF8", "UTF-8", "auto"]),
    ("channel_binding", &["disable", "prefer"]),
    ("gssencmode", &["disable", "prefer"]),
    ("sslcompression", &["0"]),
    ("sslsni", &["1"]),
    ("sslcertmode", &["allow"]),
    ("sslnegotiation", &["postgres"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("ssl_max_protocol_version", &["TLSv1.3"]),
];

/// What to do in place of a parameter that is refused.
const ADVICE: &[(&[&str], &str)] = &[
    (
        &["schema", "currentSchema", "search_path"],
        "name the schema in each resource, as in table = \"SCHEMA.TABLE\"",
    ),
    (&["channel_binding"], "use sslmode=verify-full, which also proves who the server is"),
    (&["pgbouncer", "statement-cache-capacity"], "set database.pooler = \"transaction\""),
    (&["connection_limit", "pool_max_conns"], "set database.pool_size"),
    (&["pool_timeout", "socket_timeout", "statement_timeout"], "set database.timeout"),
    (&["passfile"], "name the file in PGPASSFILE"),
    (&["service"], "write out the service's parameters"),
    (&["sslpassword"], "give sslkey a key that is not encrypted"),
    (&["fallback_application_name"], "use application_name"),
];

/// Names and values, in the order written.
pub type Pairs = Vec<(String, String)>;

/// The parameters that take effect, under libpq's names. None is empty.
pub struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    pub fn new(pairs: Pairs, variable: impl Fn(&str) -> Option<String>) -> Result<Self, BadAddress> {
        let mut values = BTreeMap::new();
        let mut previous = String::new();
        for (name, value) in pairs {
            if let Some(name) = used_name(&name) {
                values.insert(name, value);
            } else {
                check_unused(&name, &value, &previous)?;
            }
            previous = name;
        }
        values.retain(|_, value| !value.is_empty());
        for (name, variable_name) in USED {
            if let Some(value) = variable_name.and_then(&variable).filter(|value| !value.is_empty()) {
                values.entry(name).or_insert(value);
            }
        }
        Ok(Self(values))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, BadAddress> {
        let number = self.get(name).map(str::parse).transpose();
        number.map_err(|_| format!("{name} must be a whole number, 0 or more"))
    }
}

/// Whether the parameter is one that takes effect, and so may hold any text.
pub fn takes_text(name: &str) -> bool {
    used_name(name).is_some()
}

fn used_name(name: &str) -> Option<&'static str> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
    USED.iter().map(|(used, _)| *used).find(|used| *used == name)
}

fn check_unused(name: &str, value: &str, previous: &str) -> Result<(), BadAddress> {
    let advice = ADVICE.iter().find(|(names, _)| names.contains(&name)).map(|(_, advice)| advice);
    let fault = match FIXED.iter().find(|(fixed, _)| *fixed == name) {
        Some((_, taken)) if taken.iter().any(|taken| taken.eq_ignore_ascii_case(value)) => return Ok(()),
        Some((_, taken)) => format!("Levee supports {name} only as {}", taken.join(" or ")),
        // The name may be the rest of a password that was not quoted.
        None if previous == "password" && advice.is_none() => {
            "Levee does not support the parameter after password".to_owned()
        }
        None => format!("Levee does not support the parameter {name}"),
    };
    Err(match advice {
        Some(advice) => format!("{fault}. Remove it, and {advice}"),
        None => format!("{fault}. Remove it"),
    })
}
