//! Opens connections to one server of an address.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection};
use tokio::time::timeout;
use url::Url;

use super::parameters::Parameters;
use super::socket::{ServerAddress, TcpSettings};
use super::tls::{Tls, asks_for_tls};
use super::{BadAddress, Error, bridge};

/// What a session is opened with.
#[derive(Clone, Copy)]
pub struct Startup {
    pub application_name: &'static str,
    /// Settings of Postgres. They are sent after the user's own `options`, and so win.
    pub options: &'static [(&'static str, &'static str)],
    pub caches_statements: bool,
    /// The settings that sqlx would send, and that are to be the server's own instead.
    pub left_out: &'static [&'static str],
}

#[derive(Clone)]
pub struct Host {
    place: ServerAddress,
    options: PgConnectOptions,
    shared: Arc<HostOptions>,
}

/// What is the same for all the hosts of an address.
pub(super) struct HostOptions {
    tls: Tls,
    tcp: TcpSettings,
    connect_timeout: Duration,
    application_name: Option<String>,
}

impl HostOptions {
    pub fn new(parameters: &Parameters) -> Result<Self, BadAddress> {
        let seconds = parameters.number("connect_timeout")?.filter(|seconds| *seconds > 0);
        Ok(Self {
            tls: Tls::new(parameters)?,
            tcp: TcpSettings::new(parameters)?,
            connect_timeout: seconds.map_or(Duration::MAX, Duration::from_secs),
            application_name: parameters.get("application_name").map(str::to_owned),
        })
    }
}

impl Host {
    pub(super) fn new(
        place: ServerAddress,
        parameters: &Parameters,
        shared: Arc<HostOptions>,
    ) -> Result<Self, BadAddress> {
        // Only from a URL does sqlx take `options` as they are, and look up the password in `.pgpass`.
        let port = place.port.to_string();
        let names = ["user", "password", "dbname", "options"];
        let given = names.into_iter().filter_map(|name| Some((name, parameters.get(name)?)));
        let pairs = [("host", place.host.as_str()), ("port", &port)].into_iter().chain(given);
        let options = Url::parse_with_params("postgres://", pairs).ok();
        let options = options.and_then(|url| PgConnectOptions::from_url(&url).ok());
        let options = options.ok_or("the host is not valid")?;

        // PgBouncer refuses `extra_float_digits` as a start-up parameter.
        let mut options = options.extra_float_digits(None).disable_statement_logging();
        if let Some(ip) = place.ip {
            options = options.hostaddr(ip);
        }
        Ok(Self { place, options, shared })
    }

    pub async fn connect(&self, startup: Startup) -> Result<PgConnection, Error> {
        // As in libpq, a Unix socket has no TLS.
        let mode = if self.place.is_unix_socket() { PgSslMode::Disable } else { self.shared.tls.mode };
        let attempts = async {
            match self.attempt(startup, mode).await {
                Err(refusal @ sqlx::Error::Database(_)) if matches!(mode, PgSslMode::Allow) => {
                    self.attempt(startup, PgSslMode::Require).await.map_err(|_| refusal)
                }
                result => result,
            }
        };
        // Boxed, or each future that may have to connect would have room for a TLS handshake.
        match timeout(self.shared.connect_timeout, Box::pin(attempts)).await {
            Ok(result) => Ok(result?),
            Err(_) => Err(sqlx::Error::Io(std::io::Error::other("no answer within connect_timeout")).into()),
        }
    }

    async fn attempt(&self, startup: Startup, mode: PgSslMode) -> sqlx::Result<PgConnection> {
        let HostOptions { tls, tcp, .. } = &*self.shared;
        let options = self.options_for(startup);
        let needs_bridge = !startup.left_out.is_empty()
            || !tcp.are_default()
            || (asks_for_tls(mode) && tls.has_certificates);
        if needs_bridge {
            let server = tls.negotiate(self.place.dial(tcp).await?, &self.place.host, mode).await?;
            return bridge::connect(options, server, startup.left_out).await;
        }
        let mode = match mode {
            PgSslMode::Allow => PgSslMode::Disable,
            PgSslMode::VerifyCa => PgSslMode::VerifyFull,
            other => other,
        };
        options.ssl_mode(mode).connect().await
    }

    fn options_for(&self, startup: Startup) -> PgConnectOptions {
        let name = match &self.shared.application_name {
            Some(users) => format!("{} {users}", startup.application_name),
            None => startup.application_name.to_owned(),
        };
        let mut options = self.options.clone().application_name(&name);
        // Given an empty list, sqlx would send an empty `options`, which PgBouncer refuses.
        if !startup.options.is_empty() {
            options = options.options(startup.options.iter().copied());
        }
        if !startup.caches_statements {
            options = options.statement_cache_capacity(0);
        }
        options
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.fmt(formatter)
    }
}
