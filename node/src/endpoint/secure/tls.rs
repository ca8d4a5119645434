//! Certificates, and TLS 1.3 in which both sides show one.

use std::{
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use ordercast_protocol::Name;
use rustls::{
    CipherSuite, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
    version::TLS13,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{
    endpoint::refusal::{Flaw, Refusal},
    key::warn_if_shared,
};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// A certificate of one's own, and the authorities whose certificates are trusted. Clones share them.
///
/// Both ends of a connection show a certificate, and a member's name must be one of its
/// certificate's DNS names. To change the authority while a group runs, make each of three steps at
/// every member before the next: trust both authorities, take a certificate from the new one, and
/// drop the old one. [`replace`](Self::replace) takes a step while the member runs.
#[derive(Clone)]
pub struct Tls(Arc<RwLock<Arc<Material>>>);

/// One version of what a [`Tls`] holds.
pub(crate) struct Material {
    pub(super) connector: TlsConnector,
    pub(super) acceptor: TlsAcceptor,
    verifier: Arc<dyn ClientCertVerifier>,
    own: Chain,
}

/// A certificate, and those that lead from it to an authority.
#[derive(Debug, Clone)]
pub(crate) struct Chain {
    leaf: CertificateDer<'static>,
    intermediates: Vec<CertificateDer<'static>>,
}

/// Why there is no [`Tls`]. No message quotes a private key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// A file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The authorities' text has no certificate in PEM, or a malformed one.
    #[error("the authority's file (--tls-ca) {0}")]
    Authority(String),
    /// The certificate's text has no certificate in PEM, or a malformed one.
    #[error("the certificate's file (--tls-cert) {0}")]
    Certificate(String),
    /// The key's text has no usable private key in PEM, or it is not the certificate's.
    #[error("the private key's file (--tls-key) {0}")]
    Key(String),
}

impl Tls {
    /// Reads PEM text: the trusted authorities, this side's certificate followed by any
    /// intermediate ones, and its private key, which may be RSA, ECDSA or Ed25519.
    ///
    /// # Errors
    /// One of the three is missing or malformed, or the key is not the certificate's.
    pub fn parse(authorities: &[u8], certificate: &[u8], key: &[u8]) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        for root in certificates(authorities).map_err(TlsError::Authority)? {
            roots.add(root).map_err(|error| TlsError::Authority(malformed(error)))?;
        }
        let chain = certificates(certificate).map_err(TlsError::Certificate)?;
        let own = Chain::new(&chain).expect("there is a certificate");
        ParsedCertificate::try_from(&own.leaf)
            .map_err(|it| TlsError::Certificate(malformed(it)))?;
        let key = PrivateKeyDer::from_pem_slice(without_byte_order_mark(key))
            .map_err(|_| TlsError::Key("holds no unencrypted private key in PEM".into()))?;
        let material = Material::new(Arc::new(roots), (own, chain), key).map_err(|error| {
            TlsError::Key(match error {
                rustls::Error::InconsistentKeys(_) => {
                    "holds another key than that of the first certificate in --tls-cert".into()
                }
                error => format!("holds a key that cannot be used: {error}"),
            })
        })?;
        Ok(Self(Arc::new(RwLock::new(Arc::new(material)))))
    }

    /// Reads the three files that [`parse`](Self::parse) takes the text of, and logs a warning if
    /// other users can read the key.
    ///
    /// # Errors
    /// A file cannot be read, or `parse` refuses it.
    pub fn load(
        authorities: impl AsRef<Path>,
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self, TlsError> {
        let read = |path: &Path, is_secret: bool| {
            let mut text = Vec::new();
            let outcome = fs::File::open(path).and_then(|file| {
                if is_secret {
                    warn_if_shared(path, &file.metadata()?);
                }
                file.take(MAX_FILE_BYTES).read_to_end(&mut text)
            });
            outcome.map(|_| text).map_err(|cause| TlsError::Read { path: path.into(), cause })
        };
        let authorities = read(authorities.as_ref(), false)?;
        Self::parse(&authorities, &read(certificate.as_ref(), false)?, &read(key.as_ref(), true)?)
    }

    /// Takes over what `other` holds, here and in every clone. Links with peers whose certificates
    /// are no longer trusted are closed, and made again.
    pub fn replace(&self, other: &Self) {
        let material = other.material();
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = material;
    }

    /// The DNS names in this side's certificate, which are the names that it may take as a member.
    pub fn names(&self) -> Vec<String> {
        self.material().own.names()
    }

    /// Secures a connection to another service of this member, such as its HTTP server. The client
    /// must show a certificate from one of the authorities.
    ///
    /// # Errors
    /// The handshake has failed.
    pub fn accept<S: AsyncRead + AsyncWrite + Send + Unpin>(
        &self,
        stream: S,
    ) -> impl Future<Output = io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<S>>>
    + Send
    + use<S> {
        self.material().acceptor.accept(stream)
    }

    pub(crate) fn material(&self) -> Arc<Material> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("names", &self.names()).finish_non_exhaustive()
    }
}

impl Material {
    fn new(
        roots: Arc<RootCertStore>,
        (own, chain): (Chain, Vec<CertificateDer<'static>>),
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, rustls::Error> {
        // `rustls` marks this for its lack of a post-quantum key exchange. The group key has none
        // either, and is built on `ring` already.
        #[allow(deprecated)]
        let mut provider = crypto::ring::default_provider();
        // The one suite that TLS 1.3 requires is also the fastest. The others stay on offer.
        provider
            .cipher_suites
            .sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let provider = Arc::new(provider);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let verifier = verifier.build().expect("there is an authority, and no revocation list");
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_single_cert(chain.clone(), key.clone_key())?;
        let algorithms = provider.signature_verification_algorithms;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyMember { roots, algorithms }))
            .with_client_auth_cert(chain, key)?;
        // A resumed session would skip the check of a certificate that has since expired.
        (server.send_tls13_tickets, client.resumption) = (0, Resumption::disabled());
        let (connector, acceptor) = (Arc::new(client).into(), Arc::new(server).into());
        Ok(Self { connector, acceptor, verifier, own })
    }

    /// Whether `chain` would be accepted at this moment.
    pub(super) fn verify(&self, Chain { leaf, intermediates }: &Chain) -> Result<(), Flaw> {
        let verified = self.verifier.verify_client_cert(leaf, intermediates, UnixTime::now());
        verified.map(drop).map_err(|error| match Refusal::of_tls(&error) {
            Some(Refusal::TheirCertificate(flaw)) => flaw,
            _ => Flaw::Other(error.to_string()),
        })
    }

    /// Whether a peer with the same authorities would accept this side as `member`.
    pub(crate) fn verify_own(&self, member: &Name) -> Result<(), Flaw> {
        self.verify(&self.own).and_then(|()| self.own.certifies(member))
    }
}

impl Chain {
    pub(super) fn new(certificates: &[CertificateDer<'static>]) -> Option<Self> {
        let (leaf, intermediates) = certificates.split_first()?;
        Some(Self { leaf: leaf.clone(), intermediates: intermediates.to_vec() })
    }

    fn names(&self) -> Vec<String> {
        let parsed = webpki::EndEntityCert::try_from(&self.leaf);
        parsed.iter().flat_map(|leaf| leaf.valid_dns_names()).map(String::from).collect()
    }

    /// A wildcard does not count, or one certificate could speak for every member.
    pub(crate) fn lists(&self, name: &str) -> bool {
        self.names().iter().any(|listed| listed.eq_ignore_ascii_case(name))
    }

    pub(crate) fn certifies(&self, member: &Name) -> Result<(), Flaw> {
        if self.lists(member.as_str()) {
            return Ok(());
        }
        let names = self.names();
        let listed = if names.is_empty() { "it has none".into() } else { names.join(", ") };
        Err(Flaw::Misnamed { member: member.clone(), listed })
    }
}

fn certificates(text: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(without_byte_order_mark(text));
    match all.collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err("holds no certificate in PEM".into()),
        Ok(all) => Ok(all),
        // The error may quote a line, and the file may hold a key too.
        Err(_) => Err("is not valid PEM: it may be cut short".into()),
    }
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn malformed(error: rustls::Error) -> String {
    format!("holds a certificate that cannot be used: {error}")
}

/// Accepts a server with any name, since a joiner knows only an address. The name is compared with
/// the certificate once the server has said who it is.
#[derive(Debug)]
struct AnyMember {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyMember {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (leaf, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(
            &leaf,
            &self.roots,
            intermediates,
            now,
            algorithms,
        )
        .map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
