//! Makes the CA and issues certificates.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::Write,
    net::IpAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SanType,
};

use crate::Role;

/// A new certificate works at once on a machine whose clock is this far behind.
const CLOCK_SKEW: Duration = Duration::from_secs(60 * 60);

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
        for (path, pem, mode) in files {
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(&path)
                .and_then(|mut file| file.write_all(pem.as_bytes()).and_then(|()| file.sync_all()))
                .with_context(|| format!("writing {}", path.display()))?;
        }
        Ok(())
    }
}

/// The CA, with its key.
pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    /// Makes `ca.crt` and `ca.key` in `dir`.
    pub fn create(dir: &Path, expires: SystemTime) -> anyhow::Result<Self> {
        let mut params = params("RootNode Provisioner CA", expires);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        let certificate = params.self_signed(&key)?.pem();
        Identity { certificate, key: key.serialize_pem() }.save(dir, "ca")?;
        Ok(Self(Issuer::new(params, key)))
    }

    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let read = |name| {
            let path = dir.join(name);
            fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))
        };
        let key = KeyPair::from_pem(&read("ca.key")?).context("ca.key is not a private key")?;
        let issuer = Issuer::from_ca_cert_pem(&read("ca.crt")?, key);
        Ok(Self(issuer.context("ca.crt is not a certificate")?))
    }

    /// `addresses` only spare grpcurl its `-servername`. The platform checks the role's name.
    pub fn issue(
        &self,
        role: &Role,
        addresses: &[IpAddr],
        expires: SystemTime,
    ) -> anyhow::Result<Identity> {
        let mut params = params(&role.file_stem(), expires);
        params.subject_alt_names.push(SanType::DnsName(role.name().try_into()?));
        params.subject_alt_names.extend(addresses.iter().copied().map(SanType::IpAddress));
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![match role {
            Role::Controller | Role::Gateway => ExtendedKeyUsagePurpose::ClientAuth,
            Role::Host(_) => ExtendedKeyUsagePurpose::ServerAuth,
        }];
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.0)?.pem();
        Ok(Identity { certificate, key: key.serialize_pem() })
    }
}

fn params(name: &str, expires: SystemTime) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = (SystemTime::now().min(expires) - CLOCK_SKEW).into();
    params.not_after = expires.into();
    params
}
