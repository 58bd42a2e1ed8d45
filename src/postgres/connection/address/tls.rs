//! TLS to Postgres, with libpq's modes. Where a root certificate is given, no other is trusted.

use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use sqlx::postgres::PgSslMode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::BadAddress;
use super::parameters::Parameters;
use super::socket::{ServerSocket, ServerStream};
use crate::tls;
use crate::tls::{AcceptedNames, TrustedSigners};

/// The protocol's SSLRequest message: its length, and the code 80877103.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

pub struct Tls {
    pub mode: PgSslMode,
    /// Whether there are certificates of the user's, to trust or to present.
    pub has_certificates: bool,
    connector: TlsConnector,
}

impl Tls {
    pub fn new(parameters: &Parameters) -> Result<Self, BadAddress> {
        let mode = mode(parameters)?;
        let (trust, identity) = match mode {
            PgSslMode::Disable => (TrustedSigners::Anyone, None),
            _ => (trust(parameters, mode)?, identity(parameters)?),
        };
        let has_certificates = matches!(trust, TrustedSigners::Only(_)) || identity.is_some();
        let names =
            if matches!(mode, PgSslMode::VerifyFull) { AcceptedNames::Dialled } else { AcceptedNames::Any };
        let builder = tls::client(trust, names).map_err(|error| error.to_string())?;
        let config = match identity {
            Some((chain, key)) => builder
                .with_client_auth_cert(chain, key)
                .map_err(|error| format!("cannot use sslcert with sslkey: {error}"))?,
            None => builder.with_no_client_auth(),
        };
        Ok(Self { mode, has_certificates, connector: Arc::new(config).into() })
    }

    /// Asks the server for TLS, if `mode` calls for it.
    pub async fn negotiate(
        &self,
        mut socket: ServerSocket,
        host: &str,
        mode: PgSslMode,
    ) -> io::Result<Box<dyn ServerStream>> {
        if !asks_for_tls(mode) {
            return Ok(Box::new(socket));
        }
        socket.write_all(&SSL_REQUEST).await?;
        // One byte only: whatever follows it must be part of the handshake.
        match socket.read_u8().await? {
            b'S' => {
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                Ok(Box::new(self.connector.connect(name, socket).await?))
            }
            b'N' if !requires_tls(mode) => Ok(Box::new(socket)),
            b'N' => Err(io::Error::new(io::ErrorKind::InvalidData, "server does not support TLS")),
            _ => Err(io::Error::other("the server answered the request for TLS with an error")),
        }
    }
}

/// Whether a connection begins by asking the server for TLS.
pub fn asks_for_tls(mode: PgSslMode) -> bool {
    !matches!(mode, PgSslMode::Disable | PgSslMode::Allow)
}

fn requires_tls(mode: PgSslMode) -> bool {
    matches!(mode, PgSslMode::Require | PgSslMode::VerifyCa | PgSslMode::VerifyFull)
}

fn mode(parameters: &Parameters) -> Result<PgSslMode, BadAddress> {
    let written = parameters.get("sslmode").map(str::parse).transpose();
    let written =
        written.map_err(|_| "sslmode must be disable, allow, prefer, require, verify-ca or verify-full")?;
    // Anyone can get a certificate from one of the system's authorities, so only its name proves anything.
    let trusts_system = parameters.get("sslrootcert") == Some("system");
    if trusts_system && written.is_some_and(|mode| !matches!(mode, PgSslMode::VerifyFull)) {
        return Err("sslrootcert=system needs sslmode=verify-full".into());
    }
    let written = if trusts_system { Some(PgSslMode::VerifyFull) } else { written };
    match (parameters.get("ssl"), written) {
        (None, _) => Ok(written.unwrap_or(PgSslMode::Prefer)),
        (Some("true" | "1"), None) => Ok(PgSslMode::Require),
        (Some("false" | "0"), None) => Ok(PgSslMode::Disable),
        (Some("true" | "1"), Some(mode)) if requires_tls(mode) => Ok(mode),
        (Some("false" | "0"), Some(mode)) if !requires_tls(mode) => Ok(mode),
        (Some("true" | "1" | "false" | "0"), Some(_)) => {
            Err("ssl contradicts sslmode (or PGSSLMODE). Remove one".into())
        }
        (Some(_), _) => Err("ssl must be true or false. For more, use sslmode".into()),
    }
}

fn trust(parameters: &Parameters, mode: PgSslMode) -> Result<TrustedSigners, BadAddress> {
    let usual = || usual_file("root.crt").filter(|_| requires_tls(mode));
    match parameters.get("sslrootcert").map(str::to_owned).or_else(usual).as_deref() {
        Some("system") => Ok(TrustedSigners::system()),
        Some(source) => Ok(TrustedSigners::Only(certificates("sslrootcert", source)?)),
        None if matches!(mode, PgSslMode::VerifyFull) => Ok(TrustedSigners::Public),
        None if matches!(mode, PgSslMode::VerifyCa) => {
            Err("sslmode=verify-ca needs sslrootcert=FILE. For a public authority, use sslmode=verify-full"
                .into())
        }
        None => Ok(TrustedSigners::Anyone),
    }
}

/// The client's certificate with its chain, and its key.
type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn identity(parameters: &Parameters) -> Result<Option<Identity>, BadAddress> {
    let source = |name, usual| parameters.get(name).map(str::to_owned).or_else(|| usual_file(usual));
    match (source("sslcert", "postgresql.crt"), source("sslkey", "postgresql.key")) {
        (Some(chain), Some(key)) => {
            let key = PrivateKeyDer::from_pem_slice(&read("sslkey", &key)?)
                .map_err(|_| "sslkey must hold a key in PEM, not encrypted")?;
            Ok(Some((certificates("sslcert", &chain)?, key)))
        }
        _ if parameters.get("sslcert").or(parameters.get("sslkey")).is_some() => {
            Err("sslcert and sslkey go together: set both or neither".into())
        }
        _ => Ok(None),
    }
}

/// The file of that name where libpq looks for it, if it is there.
fn usual_file(name: &str) -> Option<String> {
    let path = std::env::home_dir()?.join(".postgresql").join(name);
    path.exists().then(|| path.display().to_string())
}

fn certificates(name: &str, source: &str) -> Result<Vec<CertificateDer<'static>>, BadAddress> {
    match CertificateDer::pem_slice_iter(&read(name, source)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(format!("{name} must hold certificates in PEM")),
    }
}

/// `source` is a path, or the PEM text itself.
fn read(name: &str, source: &str) -> Result<Vec<u8>, BadAddress> {
    if source.contains("-----BEGIN") {
        return Ok(source.into());
    }
    std::fs::read(source).map_err(|error| format!("cannot read the file that {name} names: {error}"))
}
