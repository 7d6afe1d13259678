//! TLS for both ends, from files that may be replaced. Each new connection uses what they hold then.

use std::{fmt, io, path::Path, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use rustls::{
    DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::{ClientTlsConfig, Endpoint, server::TcpIncoming};

use crate::{FileError, watched::Watched};

const HANDSHAKE: Duration = Duration::from_secs(10);

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "the other provider needs cmake")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn server_config(chain: &str, key: &str) -> Result<ServerConfig, String> {
    let chain = certificates(chain)?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "there is no TLS key in PEM form")?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("cannot use the TLS certificate and key: {error}"))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

fn verifier(authority: &str) -> Result<Arc<WebPkiServerVerifier>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(authority)?);
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build();
    verifier.map_err(|error| format!("cannot use these TLS certificates: {error}"))
}

/// Why a server with this chain and key could not serve as `host`, `later` from now, to clients of `authority`.
pub fn flaw(chain: &str, key: &str, authority: &str, host: &str, later: Duration) -> Option<String> {
    let check = || {
        server_config(chain, key)?;
        let (chain, name) = (certificates(chain)?, ServerName::try_from(host).map_err(|error| error.to_string())?);
        let then = UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs()) + later);
        verifier(authority)?.verify_server_cert(&chain[0], &chain[1..], &name, &[], then).map_err(|it| it.to_string())
    };
    check().err()
}

/// A server's certificate chain and key.
#[derive(Clone)]
pub struct Identity(Arc<Watched<ServerConfig, 2>>);

impl Identity {
    /// Reads two PEM files, which must belong together.
    pub fn read(chain: &Path, key: &Path) -> Result<Self, FileError> {
        Ok(Self(Arc::new(Watched::open([chain, key], |[chain, key]| server_config(chain, key))?)))
    }

    /// The connections that finish a handshake. One that stalls holds up no other.
    pub(crate) fn accept(self, incoming: TcpIncoming) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
        let handshakes = incoming.map(move |connection| {
            let acceptor = TlsAcceptor::from(self.0.current());
            async move { tokio::time::timeout(HANDSHAKE, acceptor.accept(connection?)).await? }
        });
        handshakes.buffer_unordered(usize::MAX)
    }
}

/// The certificates that servers are checked against.
#[derive(Clone)]
pub struct Authority(Arc<Watched<Arc<WebPkiServerVerifier>>>);

impl Authority {
    /// Reads a PEM file of one or more certificates.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Ok(Self(Arc::new(Watched::open([path], |[text]| verifier(text))?)))
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or("there is no TLS certificate in PEM form")
}

/// Makes an endpoint speak TLS, and want a certificate for `host`.
pub(crate) fn secure(
    endpoint: Endpoint,
    authority: Option<&Authority>,
    host: &str,
) -> Result<Endpoint, tonic::transport::Error> {
    let config = ClientTlsConfig::new().domain_name(host.trim_matches(['[', ']'])).timeout(HANDSHAKE);
    match authority {
        Some(authority) => endpoint.tls_config_with_verifier(config, Arc::new(authority.clone())),
        None => endpoint.tls_config(config.with_native_roots()),
    }
}

/// Every check is rustls's own, made with the latest certificates.
impl ServerCertVerifier for Authority {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.0.current().verify_server_cert(certificate, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.current().verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.current().verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.current().supported_verify_schemes()
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Authority(..)")
    }
}
