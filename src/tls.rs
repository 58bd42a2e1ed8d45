//! Which certificates Levee takes from Postgres and Redis.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

/// Who may have signed the server's certificate.
pub enum TrustedSigners {
    Anyone,
    /// Mozilla's list of authorities, which is built in.
    Public,
    Only(Vec<CertificateDer<'static>>),
}

/// Which names the server's certificate may be for.
#[derive(Debug)]
pub enum AcceptedNames {
    Any,
    Dialled,
    /// Where an IP address is dialled, one of these will also do.
    DialledOr(Vec<ServerName<'static>>),
}

impl TrustedSigners {
    /// The system's authorities, or those in `SSL_CERT_FILE`.
    pub fn system() -> Self {
        Self::Only(rustls_native_certs::load_native_certs().certs)
    }
}

pub fn client(
    trust: TrustedSigners,
    names: AcceptedNames,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, rustls::Error> {
    let (roots, given) = match trust {
        TrustedSigners::Anyone => (None, Vec::new()),
        TrustedSigners::Public => {
            (Some(webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect()), Vec::new())
        }
        TrustedSigners::Only(given) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(given.iter().cloned());
            (Some(roots), given)
        }
    };
    let provider = aws_lc_rs::default_provider();
    let verifier = Verifier { roots, given, names, algorithms: provider.signature_verification_algorithms };
    let builder =
        ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

#[derive(Debug)]
struct Verifier {
    /// Absent where any certificate passes.
    roots: Option<RootCertStore>,
    /// The roots as they were given, since a server may present one as its own certificate.
    given: Vec<CertificateDer<'static>>,
    names: AcceptedNames,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        let all = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all) {
            // A self-signed certificate is usually marked as an authority. rustls refuses that in a
            // server's, after it has checked the dates, but OpenSSL takes it.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.given.iter().any(|root| root == certificate) => {}
            verdict => verdict?,
        }
        let is_for = |name| verify_server_name(&parsed, name).is_ok();
        match (&self.names, name) {
            (AcceptedNames::Any, _) => {}
            (AcceptedNames::DialledOr(others), ServerName::IpAddress(_)) if others.iter().any(is_for) => {}
            _ => verify_server_name(&parsed, name)?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
