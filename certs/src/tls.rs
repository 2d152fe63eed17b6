//! The rustls settings of both ends. Each end accepts only the roles it expects from its CA.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context, ensure};
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig,
    SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    version::TLS13,
};

use crate::Role;

const HTTP2: &[u8] = b"h2";

/// The PEM files of one end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Files {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Files {
    /// The files of `role` as `rootnode-certs` names them in `dir`.
    pub fn in_dir(dir: &Path, role: &Role) -> Self {
        let stem = role.file_stem();
        Self {
            ca: dir.join("ca.crt"),
            certificate: dir.join(format!("{stem}.crt")),
            key: dir.join(format!("{stem}.key")),
        }
    }

    /// Settings for dialling an agent. Connect with the host's [`Role::server_name`].
    pub fn client(&self) -> anyhow::Result<ClientConfig> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(self.roots()?)
            .with_client_auth_cert(certificates(&self.certificate)?, self.private_key()?)
            .with_context(|| self.mismatch())?;
        config.alpn_protocols = vec![HTTP2.to_vec()];
        Ok(config)
    }

    /// Settings for an agent that is `host`. It refuses a certificate that the platform would.
    pub fn server(&self, host: &Role) -> anyhow::Result<ServerConfig> {
        let (roots, chain) = (self.roots()?, certificates(&self.certificate)?);
        WebPkiServerVerifier::builder_with_provider(roots.clone(), provider())
            .build()?
            .verify_server_cert(&chain[0], &chain[1..], &host.server_name()?, &[], UnixTime::now())
            .with_context(|| format!("{} is not usable", self.certificate.display()))?;
        let callers = Callers::new(roots)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(Arc::new(callers))
            .with_single_cert(chain, self.private_key()?)
            .with_context(|| self.mismatch())?;
        config.alpn_protocols = vec![HTTP2.to_vec()];
        // A resumed session skips the certificate check, and would outlive an expiry.
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// Refuses a certificate that an agent with this CA would not take for `role`.
    pub fn verify_caller(&self, role: &Role) -> anyhow::Result<()> {
        self.client()?;
        let chain = certificates(&self.certificate)?;
        let path = self.certificate.display();
        ensure!(role.is_named_by(&chain[0]), "{path} does not name {}", role.name());
        Callers::new(self.roots()?)?
            .verify_client_cert(&chain[0], &chain[1..], UnixTime::now())
            .with_context(|| format!("{} is not usable", self.certificate.display()))?;
        Ok(())
    }

    /// When the certificate or its CA expires, whichever is first.
    pub fn expiry(&self) -> anyhow::Result<SystemTime> {
        let expiry = |path: &Path| -> anyhow::Result<SystemTime> {
            let chain = certificates(path)?;
            let (_, parsed) = x509_parser::parse_x509_certificate(&chain[0])
                .with_context(|| format!("parsing {}", path.display()))?;
            Ok(parsed.validity().not_after.to_datetime().into())
        };
        Ok(expiry(&self.certificate)?.min(expiry(&self.ca)?))
    }

    fn roots(&self) -> anyhow::Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&self.ca)? {
            roots.add(certificate).with_context(|| format!("parsing {}", self.ca.display()))?;
        }
        Ok(Arc::new(roots))
    }

    fn private_key(&self) -> anyhow::Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("reading the key {}", self.key.display()))
    }

    fn mismatch(&self) -> String {
        format!("using {} with {}", self.key.display(), self.certificate.display())
    }
}

impl Role {
    pub fn server_name(&self) -> anyhow::Result<ServerName<'static>> {
        Ok(self.name().try_into()?)
    }

    /// Whether a certificate names this role. It says nothing of who signed it.
    pub fn is_named_by(&self, certificate: &CertificateDer<'_>) -> bool {
        let both = ParsedCertificate::try_from(certificate).ok().zip(self.server_name().ok());
        both.is_some_and(|(parsed, name)| verify_server_name(&parsed, &name).is_ok())
    }
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// Never empty.
fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("reading the certificate {}", path.display()))?;
    ensure!(!all.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(all)
}

/// rustls accepts any client that the CA signed. This also demands a role that dials agents.
#[derive(Debug)]
struct Callers {
    signed_by_ca: Arc<dyn ClientCertVerifier>,
}

impl Callers {
    fn new(roots: Arc<RootCertStore>) -> anyhow::Result<Self> {
        let signed_by_ca =
            WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?;
        Ok(Self { signed_by_ca })
    }
}

impl ClientCertVerifier for Callers {
    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = self.signed_by_ca.verify_client_cert(end_entity, intermediates, now)?;
        if ![Role::Controller, Role::Gateway].iter().any(|role| role.is_named_by(end_entity)) {
            return Err(rustls::CertificateError::NotValidForName.into());
        }
        Ok(verified)
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.signed_by_ca.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.signed_by_ca.verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.signed_by_ca.verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.signed_by_ca.supported_verify_schemes()
    }
}
