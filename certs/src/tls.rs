//! The rustls settings of both ends. Each end accepts only the roles it expects from its CA.

use std::{
    os::unix::fs::MetadataExt,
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
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};

use crate::{Leaf, Role};

const HTTP2: &[u8] = b"h2";

/// A renewal can fall between the reading of a certificate and of its key, but not every time.
const READS: usize = 3;

/// Differs once any of an end's files, or the CA's key beside them, has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp([Option<(u64, u64, i64, i64)>; 4]);

/// The PEM files of one end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(self.pair()?)));
        config.alpn_protocols = vec![HTTP2.to_vec()];
        Ok(config)
    }

    /// Settings for an agent that is `host`. It refuses a certificate that the platform would.
    pub fn server(&self, host: &Role) -> anyhow::Result<ServerConfig> {
        let pair = self.pair()?;
        self.verify_server(host, &pair.cert)
            .with_context(|| format!("{} is not usable", self.certificate.display()))?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(self.callers()?)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        config.alpn_protocols = vec![HTTP2.to_vec()];
        // A resumed session skips the certificate check, and would outlive an expiry.
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// Refuses a certificate that an agent with this CA would not take for `role`.
    pub fn verify_caller(&self, role: &Role) -> anyhow::Result<()> {
        let chain = self.pair()?.cert;
        let path = self.certificate.display();
        ensure!(role.is_named_by(&chain[0]), "{path} does not name {}", role.name());
        self.verify(role, &chain).with_context(|| format!("{path} is not usable"))
    }

    /// Refuses a chain, which is not empty, that the other end would not take for `role`.
    pub(crate) fn verify(&self, role: &Role, chain: &[CertificateDer<'_>]) -> anyhow::Result<()> {
        if let Role::Host(_) = role {
            return self.verify_server(role, chain);
        }
        ensure!(role.is_named_by(&chain[0]), "it does not name {}", role.name());
        self.callers()?.verify_client_cert(&chain[0], &chain[1..], UnixTime::now())?;
        Ok(())
    }

    fn verify_server(&self, host: &Role, chain: &[CertificateDer<'_>]) -> anyhow::Result<()> {
        WebPkiServerVerifier::builder_with_provider(self.roots()?, provider())
            .build()?
            .verify_server_cert(
                &chain[0],
                &chain[1..],
                &host.server_name()?,
                &[],
                UnixTime::now(),
            )?;
        Ok(())
    }

    pub(crate) fn callers(&self) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        Ok(Arc::new(Callers::new(self.roots()?)?))
    }

    pub fn leaf(&self) -> anyhow::Result<Leaf> {
        Leaf::read(&self.certificate)
    }

    /// Whether a rotation has added a CA after the one that signed the certificate.
    pub fn is_of_older_ca(&self) -> bool {
        let (Ok(leaf), Ok(all)) = (self.leaf(), certificates(&self.ca)) else { return false };
        all.len() > 1 && all.last().is_some_and(|newest| !leaf.is_signed_by(newest))
    }

    pub fn stamp(&self) -> Stamp {
        let files = [&self.ca, &self.certificate, &self.key, &self.ca.with_file_name("ca.key")];
        Stamp(files.map(|path| {
            let file = path.metadata().ok()?;
            Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
        }))
    }

    /// When the certificate or its CA expires, whichever is first.
    pub fn expiry(&self) -> anyhow::Result<SystemTime> {
        Ok(self.leaf()?.expires.min(self.ca_expiry()?))
    }

    /// Of the CA that signed the certificate, which is one of two during a rotation, or else of the
    /// newest.
    pub fn ca_expiry(&self) -> anyhow::Result<SystemTime> {
        let all = certificates(&self.ca)?;
        let signer = self.leaf().ok().and_then(|leaf| all.iter().rfind(|ca| leaf.is_signed_by(ca)));
        let ca = Leaf::parse(signer.unwrap_or(&all[all.len() - 1]));
        Ok(ca.with_context(|| format!("parsing {}", self.ca.display()))?.expires)
    }

    fn roots(&self) -> anyhow::Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&self.ca)? {
            roots.add(certificate).with_context(|| format!("parsing {}", self.ca.display()))?;
        }
        Ok(Arc::new(roots))
    }

    pub(crate) fn pair(&self) -> anyhow::Result<CertifiedKey> {
        Ok(self.matching()?.0)
    }

    /// The certificate with its key. The key file holds two in the middle of a renewal.
    pub(crate) fn matching(&self) -> anyhow::Result<(CertifiedKey, PrivateKeyDer<'static>)> {
        for _ in 0..READS {
            let chain = certificates(&self.certificate)?;
            let keys: Vec<_> = PrivateKeyDer::pem_file_iter(&self.key)
                .and_then(Iterator::collect)
                // A PEM error can quote a line of the key.
                .map_err(|error| match error {
                    rustls::pki_types::pem::Error::Io(error) => error.into(),
                    _ => anyhow::anyhow!("it is not PEM"),
                })
                .with_context(|| format!("reading the key {}", self.key.display()))?;
            for key in keys {
                if let Ok(pair) =
                    CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider())
                {
                    return Ok((pair, key));
                }
            }
        }
        Err(anyhow::anyhow!("the key is not the certificate's")).with_context(|| {
            format!("using {} with {}", self.key.display(), self.certificate.display())
        })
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

pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// Never empty.
pub(crate) fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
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
