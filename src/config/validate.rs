//! Checks on settings that are well formed but cannot work, alone or together.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderValue;
use bytesize::ByteSize;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::claims::check_claims;
use super::resource::is_star;
use super::users::check_users;
use super::{Access, Config, Method, ResourceConfig, WritePolicy, policies};
use crate::limits::{MOST_KEY_COLUMNS, MOST_ROWS};
use crate::model::Consistency;

const LONGEST_WAIT: Duration = Duration::from_hours(24);
const LONGEST_LIFE: Duration = Duration::from_hours(24 * 3650);

#[derive(Default)]
pub(super) struct ConfigFaults(Vec<String>);

impl ConfigFaults {
    pub(super) fn require(&mut self, holds: bool, fault: impl Into<String>) {
        if !holds {
            self.0.push(fault.into());
        }
    }

    fn duration(&mut self, name: &str, value: Duration, most: Duration) {
        let fits = (Duration::from_millis(1)..=most).contains(&value);
        self.require(fits, format!("{name} must be from 1ms to {}h", most.as_secs() / 3600));
    }

    fn url(&mut self, name: &str, url: &SecretString, schemes: &[&str]) {
        let text = url.expose_secret();
        // Where a password holds `/`, `?` or `#`, the rest of it is taken for the path or beyond.
        let whole = |url: &Url| {
            let beyond = [url.path(), url.fragment().unwrap_or_default()].concat();
            !beyond.contains('@') && url.query_pairs().all(|(name, _)| !name.contains('@'))
        };
        match Url::parse(text).ok().filter(whole) {
            Some(url) => self.require(
                schemes.iter().any(|scheme| url.scheme().starts_with(scheme)),
                format!("{name} must start with {}://", schemes[0]),
            ),
            None => self.0.push(format!(
                "{name} is not a URL like {}://user:password@host:port/name. \
                 In a password, write / as %2F, ? as %3F, # as %23 and @ as %40",
                schemes[0]
            )),
        }
    }
}

pub(super) fn faults(config: &Config) -> Vec<String> {
    let mut faults = ConfigFaults::default();
    check_stores(config, &mut faults);
    check_clients(config, &mut faults);
    check_claims(&config.auth, &mut faults);
    policies::check_section(config, &mut faults);
    for resource in &config.resources {
        let mut own = ConfigFaults::default();
        check_reads(config, resource, &mut own);
        check_without_key(config, resource, &mut own);
        check_lists(config, resource, &mut own);
        check_writes(config, resource, &mut own);
        check_users(config, resource, &mut own);
        policies::check_resource(config, resource, &mut own);
        faults.0.extend(own.0.iter().map(|fault| format!("resources.{}: {fault}", resource.name)));
    }
    faults.0
}

fn check_stores(config: &Config, faults: &mut ConfigFaults) {
    let Config { database, redis, feed, .. } = config;
    // Postgres's addresses need not be URLs. `postgres::Address` judges them.
    faults.require(config.has_database(), "there is no database: set DATABASE_URL, or url in [database]");
    redis.url.iter().for_each(|url| faults.url("redis.url (or REDIS_URL)", url, &["redis", "valkey"]));
    for (name, size) in [
        ("pool_size", database.pool_size),
        ("query_pool_size", database.query_pool_size),
        ("write_pool_size", database.write_pool_size),
    ] {
        faults.require((1..=1000).contains(&size), format!("database.{name} must be from 1 to 1000"));
    }
    faults.duration("database.timeout", database.timeout, LONGEST_WAIT);
    faults.duration("redis.timeout", redis.timeout, LONGEST_WAIT);
    faults.duration("feed.interval", feed.interval, LONGEST_WAIT);
    faults.duration("feed.max_lag", feed.max_lag, LONGEST_WAIT);
    faults.duration("feed.retention", feed.retention, LONGEST_LIFE);
    faults.require(feed.interval < feed.max_lag, "feed.interval must be shorter than feed.max_lag");
    faults.require(feed.interval < feed.retention, "feed.interval must be shorter than feed.retention");
    let cap = (ByteSize::kib(64)..=ByteSize::tib(16)).contains(&feed.max_log_size);
    faults.require(cap, "feed.max_log_size must be from 64KiB to 16TiB");
}

/// Every client sends such a path as it is written, so it can be compared byte for byte.
fn is_base_path(path: &str) -> bool {
    let is_plain = |segment: &str| {
        !["", ".", ".."].contains(&segment)
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
    };
    path.is_empty() || path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_plain))
}

fn check_clients(config: &Config, faults: &mut ConfigFaults) {
    let Config { server, auth, .. } = config;
    faults.require(
        is_base_path(&server.base_path),
        "server.base_path must be like \"/rest/v1\": letters, digits and -._~ after each slash, and no slash at the end",
    );
    faults.require(server.drain <= LONGEST_WAIT, "server.drain must be at most 24h");
    for (name, most) in [
        ("max_connections", server.max_connections),
        ("max_streams", server.max_streams),
        ("max_streams_per_client", server.max_streams_per_client),
    ] {
        faults.require(most > 0, format!("server.{name} must be 1 or more"));
    }
    let idle_timeout_fits = (Duration::from_secs(1)..=LONGEST_WAIT).contains(&server.idle_timeout);
    faults.require(idle_timeout_fits, "server.idle_timeout must be from 1s to 24h");
    let buffer_size_fits = (ByteSize::mib(16)..=ByteSize::tib(1)).contains(&server.buffer_size);
    faults.require(buffer_size_fits, "server.buffer_size must be from 16MiB to 1TiB");
    faults.require(
        server.tls_cert.is_some() == server.tls_key.is_some(),
        "server.tls_cert and server.tls_key go together: set both or neither",
    );
    for (name, file) in [("tls_cert", &server.tls_cert), ("tls_key", &server.tls_key)] {
        // A later error would print the key as the name of a missing file.
        let is_pem = file.as_ref().is_some_and(|file| file.to_string_lossy().contains("-----BEGIN"));
        faults.require(!is_pem, format!("server.{name} must be the path of a file, not its contents"));
    }
    for origin in &server.cors_origins {
        let exact = Url::parse(origin).is_ok_and(|url| {
            url.has_host() && origin.is_ascii() && origin.matches('/').count() == 2 && url.query().is_none()
        });
        faults.require(
            origin == "*" || exact,
            format!(
                "server.cors_origins: {origin:?} must be \"*\" or like \"https://shop.example\", with no path"
            ),
        );
    }
    let has_named_origins =
        !server.cors_origins.is_empty() && server.cors_origins.iter().all(|origin| origin != "*");
    faults.require(
        !server.cors_credentials || has_named_origins,
        "server.cors_credentials needs server.cors_origins to name each origin, without \"*\"",
    );
    for (name, token) in [("token", &auth.token), ("read_token", &auth.read_token)] {
        let sendable = |token: &str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        faults.require(
            token.expose().all(sendable),
            format!("auth.{name} must be printable ASCII, not empty, with no space or line end"),
        );
    }
    let differ = auth.read_token.expose().all(|reader| auth.token.expose().all(|writer| reader != writer));
    faults.require(differ, "auth.read_token must differ from auth.token, or it could write");
    let empty = auth.jwt_secret.expose().any(str::is_empty);
    faults.require(!empty, "auth.jwt_secret is empty");
    auth.jwks_url.iter().for_each(|url| faults.url("auth.jwks_url", url, &["https", "http"]));
    faults.require(
        auth.jwt_secret.is_empty() || auth.jwks_url.is_none(),
        "set auth.jwt_secret or auth.jwks_url, not both",
    );
    if config.takes_jwts() {
        let risk = "or a JWT meant for another service would be accepted";
        faults.require(auth.issuer.is_some(), format!("set auth.issuer, {risk}"));
        faults.require(
            auth.audience.is_some() || !auth.require_claims.is_empty(),
            format!(
                "set auth.audience, {risk}. If your JWTs have no aud, set auth.require_claims instead, \
                 as in {{ client_id = \"ID\" }}"
            ),
        );
    }
}

/// Why a gateway would have nothing to answer but refusals. Only the commands that serve need to ask.
pub(super) fn why_nothing_is_served(config: &Config) -> Option<&'static str> {
    let is_served = |resource: &Arc<ResourceConfig>| {
        resource.has_routes() && (resource.allows(Method::Get) || resource.is_written())
    };
    if config.resources.is_empty() {
        Some(
            "there is nothing to serve, as there are no resources: add a [resources.NAME] section, as `levee init` does",
        )
    } else if !config.resources.iter().any(is_served) {
        Some("there is nothing to serve, as every resource has methods = []: give one of them \"GET\"")
    } else {
        None
    }
}

pub fn is_resource_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter))
        && name != "docs"
}

fn check_reads(config: &Config, resource: &ResourceConfig, faults: &mut ConfigFaults) {
    let ResourceConfig { name, columns, cache, read, .. } = resource;
    faults.require(
        is_resource_name(name),
        "a name is letters, digits, _ and -, starts with a letter or digit, and is not \"docs\"; \
         rename the section and name the table with `table`",
    );
    let serves_all = is_star(columns) || columns.is_empty() && resource.function.is_some();
    faults.require(serves_all || !columns.is_empty(), "columns is empty: list the columns to serve");
    let key = &resource.key[..];
    faults.require(key.len() <= MOST_KEY_COLUMNS, format!("key must have 1 to {MOST_KEY_COLUMNS} columns"));
    faults.require(resource.min_id.is_none() || key.len() == 1, "min_id needs a key of one column");
    for holders in resource.depends_on.iter().filter_map(|table| table.column.as_ref()) {
        let flaw = if key.is_empty() {
            "needs a key: take it out"
        } else {
            "must name one column for each of key's"
        };
        faults.require(holders.len() == key.len(), format!("depends_on: column {flaw}"));
    }
    for (list, names) in [
        ("key", key),
        ("columns", columns),
        ("writable", &resource.writable),
        ("user_writable", &resource.user_writable),
    ] {
        for (place, column) in names.iter().enumerate() {
            faults.require(!names[..place].contains(column), format!("{list} has {column:?} twice"));
        }
    }
    for (list, names) in
        [("as_string", &resource.as_string), ("counters", &resource.counters), ("sort", &resource.sort)]
    {
        for column in names {
            faults.require(
                serves_all || is_star(names) && list == "sort" || columns.contains(column),
                format!("{list} has {column:?}, which columns lacks"),
            );
        }
    }
    faults.duration("ttl", cache.ttl, LONGEST_LIFE);
    faults.require(cache.negative_ttl <= LONGEST_LIFE, "negative_ttl is over ten years");
    faults.require(cache.stale_if_error <= LONGEST_LIFE, "stale_if_error is over ten years");
    faults.require((0.0..1.0).contains(&cache.jitter), "jitter must be at least 0 and below 1");
    faults.require(cache.max_entry_size <= ByteSize::mib(256), "max_entry_size must be at most 256MiB");

    let has_token = !config.auth.token.is_empty() || !config.auth.read_token.is_empty();
    match read {
        Access::Public | Access::Policy => {}
        Access::Service => {
            faults.require(has_token, "read = \"service\" needs auth.token or auth.read_token")
        }
        Access::User | Access::Owner => {
            faults.require(config.takes_jwts(), "users can read only with auth.jwt_secret or auth.jwks_url");
        }
    }
    if let Some(fallback) = &resource.fallback {
        faults.require(*read == Access::Public, "fallback is for public resources only");
        let json = serde_json::from_str::<&serde_json::value::RawValue>(fallback).is_ok();
        faults.require(json, "fallback must be JSON");
        let bounded = resource.consistency == Consistency::Bounded;
        faults.require(bounded, "fallback would never be served, as strict reads are not degraded");
    }
    if let Some(value) = &resource.cache_control {
        faults.require(*read == Access::Public, "cache_control is for public resources only");
        faults.require(HeaderValue::from_str(value).is_ok(), "cache_control is not a valid header value");
    }
}

/// A function has no key either.
fn check_without_key(config: &Config, resource: &ResourceConfig, faults: &mut ConfigFaults) {
    let has_functions = config.resources.iter().any(|other| other.function.is_some());
    faults.require(
        resource.name != "rpc" || !has_functions,
        "functions are served under /rpc: rename the section and name the table with `table`",
    );
    let is_function = resource.function.is_some();
    let for_tables = [
        ("table", resource.names_a_table()),
        ("key", !resource.key.is_empty()),
        ("where", resource.condition.is_some()),
        ("embed", !resource.embed.is_empty()),
    ];
    for (setting, is_set) in for_tables {
        faults.require(
            !is_function || !is_set,
            format!("{setting} is for tables and views: take it or function out"),
        );
    }
    let for_keys = [
        ("methods", resource.methods.iter().any(|method| *method != Method::Get)),
        ("user_methods", !resource.user_methods.is_empty()),
        ("counters", !resource.counters.is_empty()),
        ("warm", !resource.warm.is_empty()),
        ("fallback", resource.fallback.is_some()),
    ];
    let cause = if is_function {
        "a function is only read, with GET or POST"
    } else {
        "key = false leaves only lists"
    };
    for (setting, is_set) in for_keys {
        faults.require(!resource.key.is_empty() || !is_set, format!("{setting} needs a key, and {cause}"));
    }
}

fn check_lists(config: &Config, resource: &ResourceConfig, faults: &mut ConfigFaults) {
    faults.require(
        (1..=MOST_ROWS).contains(&(resource.max_rows as usize)),
        format!("max_rows must be from 1 to {MOST_ROWS}"),
    );
    faults.require(
        !resource.count || resource.has_lists(),
        "count is for lists: name the columns of filter or sort",
    );
    for name in &resource.embed {
        match config.resource(name) {
            Some(embedded) if embedded.function.is_some() => {
                faults.0.push(format!("embed has {name:?}, which is a function, and has no foreign key"))
            }
            Some(embedded) => faults
                .require(embedded.allows(Method::Get), format!("embed has {name:?}, whose methods lack GET")),
            None => faults.0.push(format!("embed has {name:?}, but there is no [resources.{name}]")),
        }
    }
}

fn check_writes(config: &Config, resource: &ResourceConfig, faults: &mut ConfigFaults) {
    faults.require(
        !resource.embed_only || !resource.is_written() && resource.function.is_none(),
        "embed_only leaves no route to write to or to call: take it out",
    );
    let sets = [Method::Put, Method::Patch].into_iter().any(|method| resource.allows(method));
    faults.require(
        !sets || !resource.writable.is_empty(),
        "PUT and PATCH need writable: list the columns that they may set",
    );
    faults.require(
        resource.write != WritePolicy::Behind || config.redis.url.is_some(),
        "write = \"behind\" keeps its queue in Redis: set REDIS_URL, or url in [redis]",
    );
    let counts_key = resource.key.iter().any(|column| resource.counters.contains(column));
    faults.require(!counts_key, "the key cannot be a counter");
}
