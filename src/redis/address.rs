//! Reads `redis.url`. Each part of it takes effect or is refused by name.

use fred::types::config::{ClusterDiscoveryPolicy, Config};
use rustls::pki_types::ServerName;
use url::Url;

use super::Error;
use crate::tls;
use crate::tls::{AcceptedNames, TrustedSigners};

const SENTINEL_PARAMETERS: &[&str] = &["node", "sentinelServiceName", "sentinelUsername", "sentinelPassword"];

pub fn parse(text: &str) -> Result<Config, Error> {
    let url = Url::parse(text).map_err(|error| Error::Url(error.to_string()))?;
    let (product, layout) = url.scheme().split_once('-').unwrap_or((url.scheme(), ""));
    let mut uses_tls = match product {
        "redis" | "valkey" => false,
        "rediss" | "valkeys" => true,
        _ => return Err(unknown_scheme()),
    };
    let known: &[&str] = match layout {
        "" => &[],
        "cluster" => &["node"],
        "sentinel" => SENTINEL_PARAMETERS,
        _ => return Err(unknown_scheme()),
    };
    for (name, value) in url.query_pairs() {
        match (&*name, &*value) {
            ("ssl" | "tls", "true") => uses_tls = true,
            ("ssl" | "tls", "false") if !uses_tls => {}
            (name, _) if known.contains(&name) => {}
            (name, _) => return Err(Error::Url(refusal(name))),
        }
    }
    if url.fragment().is_some() {
        return Err(Error::Url("it has a #. In a password, write # as %23".into()));
    }
    if !["", "default"].contains(&url.username()) && url.password().is_none() {
        return Err(Error::Url("it has a user but no password: write user:password@ or :password@".into()));
    }
    if layout == "cluster" && !["", "/", "/0"].contains(&url.path()) {
        return Err(Error::Url("a cluster has only database 0: remove the path".into()));
    }

    let mut config = Config::from_url(text).map_err(Error::unusable)?;
    config.fail_fast = false;
    if config.server.is_clustered() {
        // Any known node can tell of the others, so the one in the URL may be the one that died.
        config
            .server
            .set_cluster_discovery_policy(ClusterDiscoveryPolicy::UseCache)
            .map_err(Error::unusable)?;
    }
    if uses_tls {
        // Clusters and sentinels announce IP addresses, while certificates hold the names in the URL.
        let hosts = config.server.hosts();
        let names = hosts.iter().filter_map(|server| ServerName::try_from(server.host.to_string()).ok());
        let client = tls::client(TrustedSigners::system(), AcceptedNames::DialledOr(names.collect()));
        config.tls =
            Some(client.map_err(|error| Error::Url(error.to_string()))?.with_no_client_auth().into());
    }
    Ok(config)
}

fn unknown_scheme() -> Error {
    Error::Url(
        "it must start with redis://, redis-cluster:// or redis-sentinel://, or with rediss for TLS".into(),
    )
}

fn refusal(name: &str) -> String {
    let advice = match name {
        "ssl" | "tls" => "start the URL with rediss for TLS, or with redis for none",
        "db" => "give the database as the path, as in /2",
        "password" | "username" => "write user:password@ before the host",
        "node" => "name one server, or start the URL with redis-cluster:// or redis-sentinel://",
        _ if SENTINEL_PARAMETERS.contains(&name) => {
            "name one server, or start the URL with redis-sentinel://"
        }
        _ => return format!("Levee does not support the parameter {name}. Remove it"),
    };
    format!("Levee does not support the parameter {name} here. Remove it, and {advice}")
}
