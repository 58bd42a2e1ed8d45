//! How commands reach a running gateway.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use crate::config;

/// The URL of the API on this machine, and a client for it.
pub fn local_api(
    server: &config::ServerSection,
    timeout: Duration,
) -> reqwest::Result<(String, reqwest::Client)> {
    let scheme = if server.tls_cert.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}{}", local_address(server.listen), server.base_path);
    // The certificate is for the gateway's public name. Here its own address identifies it, as without TLS.
    let builder =
        reqwest::Client::builder().no_proxy().timeout(timeout).tls_danger_accept_invalid_certs(true);
    Ok((url, builder.build()?))
}

/// The same for the gateway at `url`. One that has no path of its own gets `server.base_path`.
pub fn api_at(
    url: &str,
    server: &config::ServerSection,
    timeout: Duration,
) -> reqwest::Result<(String, reqwest::Client)> {
    let url = url.trim_end_matches('/');
    let has_path = url.split_once("://").is_some_and(|(_, rest)| rest.contains('/'));
    let base_path = if has_path { "" } else { &server.base_path };
    Ok((format!("{url}{base_path}"), client(url, timeout)?))
}

/// The address at which a listener of this machine is reached.
pub fn local_address(mut listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() {
        listen.set_ip(if listen.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    listen
}

pub fn client(url: &str, timeout: Duration) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().timeout(timeout);
    // Plain HTTP must work on a machine without CA certificates.
    if url.starts_with("https:") { builder } else { builder.tls_certs_only([]) }.build()
}

/// The service token to read with. One that cannot write comes first.
pub fn token(auth: &config::AuthSection) -> Option<&str> {
    auth.read_token.expose().chain(auth.token.expose()).next()
}
