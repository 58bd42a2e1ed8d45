//! Reads the file and lays the environment over it. No error quotes a value, which may be a secret.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use ::config::{File, FileFormat, Value, ValueKind};
use ipnet::IpNet;
use serde::de::{Deserialize, Deserializer, Error as _};

use super::sift::{Sifted, TomlTable};
use super::{Access, Config, Given, users, validate};

/// If a resource has lost one of these, its other settings cannot be held against the catalog.
const ESSENTIAL: &[&str] = &["table", "function", "key", "columns", "where", "depends_on", "capture"];

/// Every fault that was found, one to a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct ConfigError(pub Vec<String>);

/// A configuration as far as it can be read.
pub struct ConfigReading {
    /// If there are faults, it may lack the settings that have them, and must never be served.
    pub config: Config,
    pub faults: Vec<String>,
}

/// The configuration that `settings` give, before any check.
fn build(settings: &TomlTable) -> Result<Config, ::config::ConfigError> {
    let settings = Value::from(settings.clone());
    let given = Given::new(&settings.clone().try_deserialize()?);
    let mut config = Config { given, ..settings.try_deserialize()? };
    let policy = config.cache.policy();
    let mut sections = std::mem::take(&mut config.sections);
    config.policies.fold_names();
    let policies = Arc::new(config.policies.clone());
    for (name, resource) in &mut sections {
        resource.inherit(name, policy);
        resource.policies = (resource.read == Access::Policy).then(|| policies.clone());
    }
    let all: Vec<_> = sections.values().cloned().collect();
    sections.values_mut().for_each(|resource| resource.embed_all_of(&all));
    for mut resource in sections.values().cloned() {
        sections.values().for_each(|other| resource.relate_to(other));
        config.resources.push(Arc::new(resource));
    }
    Ok(config)
}

impl ConfigReading {
    /// Fails only if the file is not TOML, or cannot be read at all.
    pub fn of_file(path: &Path) -> Result<Self, ConfigError> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            ConfigError(vec![format!(
                "cannot read {}: {error}. Pass a TOML file, saved as UTF-8, with --config; `levee init` writes one",
                path.display()
            )])
        })?;
        Self::of_text(&text, variables()).map_err(|error| error.in_file(path))
    }

    /// The same, with one more fault if the file serves nothing.
    pub fn to_serve(path: &Path) -> Result<Self, ConfigError> {
        let mut reading = Self::of_file(path)?;
        // A resource may be missing only because it has a fault.
        if !reading.faults.iter().any(|fault| fault.starts_with("resources")) {
            reading.faults.extend(validate::why_nothing_is_served(&reading.config).map(String::from));
        }
        Ok(reading)
    }

    /// What the environment gives, with no file.
    pub fn of_variables() -> Result<Self, ConfigError> {
        Self::of_text("", variables())
    }

    pub(super) fn of_text(
        text: &str,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, ConfigError> {
        check_syntax(text)?;
        let (mut settings, overrides) = layer(text, variables)?;
        let sifted = Sifted::of(&mut settings);
        let mut config = build(&settings)?;
        let mut faults = validate::faults(&config);
        if !faults.is_empty() {
            remove_named(&mut settings, &faults);
            config = build(&settings)?;
        }
        faults.retain(|fault| !sifted.may_have_caused(fault));
        for (section, _) in sifted.lost.iter().filter(|(_, setting)| ESSENTIAL.contains(&setting.as_str())) {
            config.resources.retain(|resource| section.strip_prefix("resources.") != Some(&resource.name));
        }
        users::add_memberships(&mut config);
        config.overrides = overrides;
        Ok(Self { config, faults: [sifted.faults, faults].concat() })
    }

    pub(super) fn faultless(self) -> Result<Config, ConfigError> {
        if self.faults.is_empty() { Ok(self.config) } else { Err(ConfigError(self.faults)) }
    }
}

impl ConfigError {
    pub(super) fn in_file(self, path: &Path) -> Self {
        Self(self.0.into_iter().map(|fault| format!("{}: {fault}", path.display())).collect())
    }
}

impl From<::config::ConfigError> for ConfigError {
    fn from(error: ::config::ConfigError) -> Self {
        Self(vec![error.to_string()])
    }
}

fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

/// Names the first error of each line that has any.
fn check_syntax(text: &str) -> Result<(), ConfigError> {
    let mut lines = BTreeMap::new();
    for error in toml::de::DeTable::parse_recoverable(text).1 {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let message = error.message();
        let hint =
            if message.contains("key") || message.contains("table") { "" } else { " (text goes in quotes)" };
        lines.entry(line).or_insert(format!("line {line} is not valid TOML: {message}{hint}"));
    }
    if lines.is_empty() { Ok(()) } else { Err(ConfigError(lines.into_values().collect())) }
}

/// The settings, and a sentence for each one of the file that a variable overrides.
fn layer(
    text: &str,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<(TomlTable, Vec<String>), ::config::ConfigError> {
    let mut builder = ::config::Config::builder().add_source(File::from_str(text, FileFormat::Toml));
    let (file, mut overrides) = (builder.build_cloned()?, Vec::new());
    for (name, value) in variables {
        builder = match (name.as_str(), name.strip_prefix("LEVEE_")) {
            ("DATABASE_URL", _) if !value.is_empty() => builder.set_default("database.url", value)?,
            ("REDIS_URL", _) if !value.is_empty() => builder.set_default("redis.url", value)?,
            (_, Some(path)) if path.contains("__") => {
                let setting = path.to_lowercase().replace("__", ".");
                if file.get::<Value>(&setting).is_ok() {
                    overrides.push(format!("{name} overrides {setting}, so the file's value is not used"));
                }
                builder.set_override(setting, list_or_text(value))?
            }
            _ => builder,
        };
    }
    Ok((builder.build()?.cache.into_table()?, overrides))
}

/// Takes out each setting outside the resources that has one of `faults`, so that nothing is tried with it.
fn remove_named(settings: &mut TomlTable, faults: &[String]) {
    let faults: Vec<_> = faults.iter().filter(|fault| !fault.starts_with("resources.")).collect();
    for (section, value) in settings {
        if let ValueKind::Table(table) = &mut value.kind {
            table.retain(|name, _| faults.iter().all(|fault| !fault.contains(&format!("{section}.{name}"))));
        }
    }
}

/// Lists and tables are written as in TOML. All else stays text until its setting asks for a type.
fn list_or_text(value: String) -> Value {
    let parsed = value.starts_with(['[', '{']).then(|| value.parse::<toml::Value>().ok()?.try_into().ok());
    parsed.flatten().unwrap_or_else(|| value.into())
}

/// A list of CIDRs, in which a bare address stands for itself.
pub(super) fn networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    let parse = |text: String| {
        text.parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
            .map_err(|_| D::Error::custom(format!("{text:?} is not an address or a CIDR such as 10.0.0.0/8")))
    };
    Vec::<String>::deserialize(deserializer)?.into_iter().map(parse).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use secrecy::ExposeSecret;

    use super::*;

    const MINIMAL: &str = "[database]\nurl = 'postgres://localhost/shop'\n\
                           [resources.products]\ncolumns = ['id']\nread = 'public'\n";

    fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
        Config::parse(text, variables.iter().map(|(name, value)| (name.to_string(), value.to_string())))
    }

    #[test]
    fn variables_override_the_file_and_urls_only_fill_in() {
        let variables = [
            ("LEVEE_PORT", "tcp://10.0.0.1:80"),
            ("LEVEE_AUTH__TOKEN", "0012345"),
            ("LEVEE_DATABASE__POOL_SIZE", "3"),
            ("LEVEE_RATE_LIMIT__EXEMPT", r#"["10.0.0.0/8", "::1"]"#),
            ("LEVEE_RESOURCES__PRODUCTS__TTL", "7s"),
            ("DATABASE_URL", "postgres://elsewhere/other"),
            ("REDIS_URL", "redis://cache"),
        ];
        let config = parse(MINIMAL, &variables).unwrap();
        assert_eq!(Vec::from_iter(config.auth.token.expose()), ["0012345"]);
        assert_eq!(config.database.pool_size, 3);
        assert_eq!(config.rate_limit.exempt.len(), 2);
        assert_eq!(config.resources[0].cache.ttl, Duration::from_secs(7));
        assert_eq!(config.database.url.expose_secret(), "postgres://localhost/shop");
        assert_eq!(config.redis.url.unwrap().expose_secret(), "redis://cache");
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let text = format!("\u{feff}{}[redis]\r\n", MINIMAL.replace('\n', "\r\n"));
        assert_eq!(parse(&text, &[]).unwrap().resources[0].columns, ["id"]);
    }

    #[test]
    fn errors_name_the_cause() {
        for (addition, named) in [
            ("colums = []", "colums"),
            ("ttl = 'soon'", "resources.products.ttl"),
            ("as_string = ['price']", "price"),
            ("[resources.users]\ncolumns = ['id']", r#"read = "public""#),
            ("[feed]\ninterval = '2s'", "feed.max_lag"),
            ("[server]\nlisten = ", "line 7"),
            ("max_entry_size = []", "write a size"),
            ("[server]\ntls_cert = 'cert.pem'", "server.tls_key"),
            ("[server]\nidle_timeout = '0s'", "server.idle_timeout"),
            ("[server]\nbuffer_size = '15MiB'", "server.buffer_size"),
        ] {
            let error = parse(&format!("{MINIMAL}{addition}"), &[]).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }

    #[test]
    fn each_fault_is_named_once_and_causes_no_other() {
        let text = "
            auth.token = 1.5
            database = { url = 'postgres://db', pool_size = 'many', write_pool_size = 0 }
            server = { listen = 8080, http2 = 'perhaps', buffer_size = 'big', workers = 0 }
            rate_limits.burst = []
            log = 'debug'
            [resources.a]
            colums = ['id']
            sort = ['id']
            read = 'service'
            member = { table = 'm', usr = 'u' }
            [resources.b]
            columns = 'id'
            as_string = ['id']
            depends_on = [{ column = 'id' }]
            jitter = 2";
        let expected = [
            "auth.token: write a secret in quotes, or a list of them",
            "database.pool_size: write a whole number",
            "log must be a section: put its settings under [log]",
            "rate_limits is not a section: did you mean `rate_limit`?",
            "rate_limit.burst: write a whole number",
            "resources.a.colums is not a setting: did you mean `columns`?",
            "resources.a.member: it takes no `usr`: did you mean `user`?",
            "resources.b.columns: write a list in brackets, as in [\"a\", \"b\"], or \"*\"",
            "resources.b.depends_on: table is missing",
            "resources.b.read is missing: say who may read",
            "server.buffer_size: write a size",
            "server.http2: write true or false",
            "server.listen: write an IP address and a port",
            "server.workers: write a whole number above 0",
            "database.write_pool_size must be from 1 to 1000",
            "resources.b: jitter must be at least 0 and below 1",
        ];
        let ConfigError(faults) = parse(text, &[]).unwrap_err();
        assert_eq!(faults.len(), expected.len(), "{faults:#?}");
        assert!(faults.iter().zip(expected).all(|(fault, start)| fault.starts_with(start)), "{faults:#?}");
    }

    #[test]
    fn each_line_that_is_not_toml_is_named() {
        let ConfigError(faults) =
            parse("[log]\nlevel = debug\naccess = true\nformat = json", &[]).unwrap_err();
        assert!(
            matches!(&faults[..], [a, b] if a.starts_with("line 2") && b.starts_with("line 4")),
            "{faults:?}"
        );
    }

    #[test]
    fn errors_never_quote_a_secret() {
        for text in [
            "database = 'postgres://app:hunter2@db/shop'",
            "[database]\nurl = postgres://app:hunter2@db/shop",
            "[redis]\nurl = 'redis://app:hunter2/x@cache'",
            "[redis]\nurl = 'redis://app:12/hunter2@cache'",
            "[database]\npool_size = 'hunter2'",
            "[auth]\ntoken = \"hunter2",
            "[auth]\nrequire_claims = 'hunter2'\ntokn = 'hunter2'",
            "[server]\ndrain = 'hunter2'\nbuffer_size = 'hunter2'\n[log]\nlevel = 'hunter2'",
        ] {
            let error = parse(text, &[]).unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
