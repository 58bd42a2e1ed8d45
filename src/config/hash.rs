//! A hash of the settings that decide what clients get, by which gateways can be compared.
//!
//! It is made of the settings as they were understood, so their order, their spelling and where they came from do not
//! count. Nor does what may differ between the machines of one fleet. No secret goes in, as a hash would let anyone
//! test guesses of it: `Debug` shows only how many there are.

use aws_lc_rs::digest::{SHA256, digest};

use super::{Config, ServerSection};

/// It has 48 bits, which a metric's value holds exactly. `started` has the settings that only a restart changes.
pub fn config_hash(config: &Config, started: &Config) -> u64 {
    let usual = ServerSection::default();
    let server = ServerSection {
        listen: usual.listen,
        admin_listen: usual.admin_listen,
        workers: None,
        tls_cert: None,
        tls_key: None,
        max_connections: 0,
        max_streams: 0,
        buffer_size: usual.buffer_size,
        ..config.server.clone()
    };
    let resources = Vec::from_iter(config.resources.iter().map(|resource| resource.settings()));
    let settings = (server, started.feed.max_lag, &config.rate_limit, &config.auth, resources);
    let hash = digest(&SHA256, format!("{settings:?}").as_bytes());
    hash.as_ref()[..6].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(more: &str) -> u64 {
        let text = format!("{more}\nresources.a.columns = ['id']\nresources.a.read = 'public'");
        let config = Config::parse(&text, [("DATABASE_URL".into(), "postgres://db".into())]).unwrap();
        config_hash(&config, &config)
    }

    #[test]
    fn only_what_clients_can_tell_changes_the_hash() {
        let alike =
            ["server.listen = '0.0.0.0:1'", "database.url = 'postgres://a:b@c'", "cache.local_size = '1GiB'"];
        for same in alike.into_iter().chain(["resources.a.ttl = '300s'", "resources.a.table = 'a'"]) {
            assert_eq!(hash(same), hash(""), "{same}");
        }
        for other in
            ["cache.ttl = '1s'", "resources.a.live = true", "feed.max_lag = '2s'", "server.http2 = false"]
        {
            assert_ne!(hash(other), hash(""), "{other}");
        }
    }

    #[test]
    fn secrets_count_only_by_their_number() {
        assert_eq!(hash("auth.token = 'one'"), hash("auth.token = 'another'"));
        assert_ne!(hash("auth.token = 'one'"), hash("auth.token = ['one', 'another']"));
    }
}
