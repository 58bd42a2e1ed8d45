//! What a listener reads anew whenever it needs it, so that a reload can change it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, InconsistentKeys, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::config;

const ADMIN_CONNECTIONS: usize = 64;
const ADMIN_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ListenerSettings {
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) speaks_http2: bool,
    pub(super) idle_timeout: Duration,
    pub most_connections: usize,
    pub(super) has_expired: bool,
}

impl ListenerSettings {
    /// The API's settings. This reads the certificate and its key, and checks that they belong together.
    pub fn new(server: &config::ServerSection, most_connections: usize) -> anyhow::Result<Self> {
        let (mut tls, mut has_expired) = (None, false);
        if let (Some(certificate_file), Some(key_file)) = (&server.tls_cert, &server.tls_key) {
            let certificate_name = format!("server.tls_cert ({})", certificate_file.display());
            let chain = read_chain(certificate_file, &certificate_name)?;
            has_expired = chain.first().is_some_and(is_expired);
            tls = Some(acceptor(chain, &certificate_name, key_file, server.http2)?);
        }
        Ok(Self {
            tls,
            speaks_http2: server.http2,
            idle_timeout: server.idle_timeout,
            most_connections,
            has_expired,
        })
    }

    /// Fails if the certificate had expired when it was read.
    pub fn check_expiry(&self) -> anyhow::Result<()> {
        ensure!(
            !self.has_expired,
            "the certificate in server.tls_cert has expired, so clients will refuse it: renew it"
        );
        Ok(())
    }

    pub fn admin() -> Self {
        Self {
            tls: None,
            speaks_http2: false,
            idle_timeout: ADMIN_IDLE_TIMEOUT,
            most_connections: ADMIN_CONNECTIONS,
            has_expired: false,
        }
    }
}

// The PEM parser's errors quote the file, which may hold a key, so they are not passed on.
fn read_chain(file: &Path, name: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let pem = std::fs::read(file).with_context(|| format!("cannot read {name}"))?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => bail!("{name} must hold whole certificates in PEM format, the server's own first"),
    }
}

/// rustls checks a certificate's dates before it looks for the issuer, so this needs no authority.
fn is_expired(certificate: &CertificateDer<'_>) -> bool {
    let verdict = ParsedCertificate::try_from(certificate).and_then(|parsed| {
        verify_server_cert_signed_by_trust_anchor(&parsed, &RootCertStore::empty(), &[], UnixTime::now(), &[])
    });
    matches!(
        verdict,
        Err(rustls::Error::InvalidCertificate(
            CertificateError::Expired | CertificateError::ExpiredContext { .. }
        ))
    )
}

fn acceptor(
    chain: Vec<CertificateDer<'static>>,
    certificate_name: &str,
    key_file: &Path,
    offers_http2: bool,
) -> anyhow::Result<TlsAcceptor> {
    let key_name = format!("server.tls_key ({})", key_file.display());
    let pem = std::fs::read(key_file).with_context(|| format!("cannot read {key_name}"))?;
    let Ok(key) = PrivateKeyDer::from_pem_slice(&pem) else {
        bail!("{key_name} must hold a private key in PEM format, without a passphrase");
    };

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                anyhow!("{key_name} is not the key of the first certificate in {certificate_name}")
            }
            rustls::Error::InvalidCertificate(cause) => {
                anyhow!("{certificate_name} holds a certificate that is not valid: {cause}")
            }
            cause => anyhow!("{key_name} cannot be used: {cause}"),
        })?;
    if offers_http2 {
        config.alpn_protocols.push(b"h2".to_vec());
    }
    config.alpn_protocols.push(b"http/1.1".to_vec());
    Ok(TlsAcceptor::from(Arc::new(config)))
}
