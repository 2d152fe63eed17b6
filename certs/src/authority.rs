//! Makes the CA, and issues and renews certificates.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::{ErrorKind, Write},
    net::IpAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType,
};
use rustls::pki_types::CertificateDer;

use crate::{Leaf, RenewalRequest, Role, tls::certificates};

/// A new certificate works at once on a machine whose clock is this far behind.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(60 * 60);

/// A certificate with its private key, in PEM.
pub struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Identity {
    /// Writes `STEM.crt`, and `STEM.key` for its owner alone. It never overwrites either.
    pub fn save(&self, dir: &Path, stem: &str) -> anyhow::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(dir)
            .with_context(|| format!("making {}", dir.display()))?;
        let files = [
            (dir.join(format!("{stem}.key")), &self.key, 0o600),
            (dir.join(format!("{stem}.crt")), &self.certificate, 0o644),
        ];
        for (path, ..) in &files {
            ensure!(!path.exists(), "{} exists: move it away to make a new one", path.display());
        }
        files.iter().try_for_each(|(path, pem, mode)| write_new(path, pem, *mode))
    }
}

/// Writes a file that must not exist yet, and has this mode from its first moment.
pub(crate) fn write_new(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
        .with_context(|| format!("writing {}", path.display()))
}

/// The CA, with its key.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    /// All of `ca.crt`, which holds two CAs during a rotation.
    trusted: Vec<CertificateDer<'static>>,
}

impl Authority {
    /// Makes `ca.crt` and `ca.key` in `dir`.
    pub fn create(dir: &Path, expires: SystemTime) -> anyhow::Result<Self> {
        let mut params = params("RootNode Provisioner CA", SystemTime::now(), expires);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        let certificate = params.self_signed(&key)?.pem();
        Identity { certificate, key: key.serialize_pem() }.save(dir, "ca")?;
        Self::open(dir)
    }

    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        Self::beside(&dir.join("ca.crt"))?
            .with_context(|| format!("{} is missing or unreadable", dir.join("ca.key").display()))
    }

    /// The CA of this file whose key is in `ca.key` beside it, if this process may read one there.
    pub fn beside(ca: &Path) -> anyhow::Result<Option<Self>> {
        let path = ca.with_file_name("ca.key");
        let key = match fs::read_to_string(&path) {
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                return Ok(None);
            }
            read => read.with_context(|| format!("reading {}", path.display()))?,
        };
        let key = KeyPair::from_pem(&key).ok().context("ca.key is not a private key")?;
        let trusted = certificates(ca)?;
        let its_own = |ca: &&CertificateDer<'_>| {
            Leaf::parse(ca).is_ok_and(|ca| ca.public_key == key.public_key_raw())
        };
        let certificate = trusted.iter().rfind(its_own).cloned();
        let certificate = certificate
            .with_context(|| format!("ca.key is the key of no CA in {}", ca.display()))?;
        let issuer = Issuer::from_ca_cert_der(&certificate, key)?;
        Ok(Some(Self { issuer, certificate, trusted }))
    }

    /// It is old enough, or another CA signed it.
    pub fn is_due(&self, held: &Leaf) -> bool {
        held.until_due().is_zero() || !held.is_signed_by(&self.certificate)
    }

    /// A successor to `held`, in PEM. Of the request it keeps the public key and nothing else.
    /// The caller has made sure that it is the holder who asks.
    pub fn renew(&self, held: &Leaf, role: &Role, request: &[u8]) -> anyhow::Result<String> {
        self.recognise(held)?;
        ensure!(role.is_named_by(&held.der), "the certificate does not name {}", role.name());
        let request = CertificateSigningRequestParams::from_der(&request.into())
            .context("the signing request is not usable")?;
        let now = SystemTime::now();
        self.sign(role, &held.addresses, &request.public_key, now, now + held.lifetime)
    }

    /// Renews for a gateway or controller that proves a certificate which is still valid.
    pub fn grant(&self, asked: &RenewalRequest) -> anyhow::Result<String> {
        let held = Leaf::parse(&asked.certificate)?;
        self.recognise(&held)?;
        let role = [Role::Gateway, Role::Controller].into_iter().find(|r| r.is_named_by(&held.der));
        let role = role.context("the certificate is neither a gateway's nor a controller's")?;
        ensure!(asked.is_proven_by(&held), "it is not signed with the certificate's key");
        ensure!(!held.left().is_zero(), "the certificate has expired, and must be issued again");
        ensure!(self.is_due(&held), "the certificate is not due yet");
        self.renew(&held, &role, &asked.request)
    }

    fn recognise(&self, held: &Leaf) -> anyhow::Result<()> {
        let ours = self.trusted.iter().any(|ca| held.is_signed_by(ca));
        ensure!(ours, "the certificate is not of this CA");
        Ok(())
    }

    /// `addresses` only spare grpcurl its `-servername`. The platform checks the role's name.
    pub fn issue(
        &self,
        role: &Role,
        addresses: &[IpAddr],
        expires: SystemTime,
    ) -> anyhow::Result<Identity> {
        let key = KeyPair::generate()?;
        let certificate = self.sign(role, addresses, &key, SystemTime::now(), expires)?;
        Ok(Identity { certificate, key: key.serialize_pem() })
    }

    fn sign(
        &self,
        role: &Role,
        addresses: &[IpAddr],
        key: &impl PublicKeyData,
        now: SystemTime,
        expires: SystemTime,
    ) -> anyhow::Result<String> {
        let mut params = params(&role.file_stem(), now, expires);
        params.subject_alt_names.push(SanType::DnsName(role.name().try_into()?));
        params.subject_alt_names.extend(addresses.iter().copied().map(SanType::IpAddress));
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![match role {
            Role::Controller | Role::Gateway => ExtendedKeyUsagePurpose::ClientAuth,
            Role::Host(_) => ExtendedKeyUsagePurpose::ServerAuth,
        }];
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

fn params(name: &str, now: SystemTime, expires: SystemTime) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = (now.min(expires) - CLOCK_SKEW).into();
    params.not_after = expires.into();
    params
}
