//! The holder's side of a renewal: a new key, a request for it, and the change of files.
//!
//! Two files cannot be replaced in one step. So the key file first gains the new key, then the
//! certificate is replaced, and then the key file loses the old key. Each step is one rename, and
//! readers take the key that matches, so a process may die anywhere.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

use anyhow::{Context, ensure};
use rcgen::{CertificateParams, KeyPair};
use rustls::{
    SignatureScheme,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{
    Leaf, Role,
    tls::{Files, provider},
};

/// Keeps a proof from being a signature over anything else.
const PROOF_CONTEXT: &[u8] = b"RootNode certificate renewal\0";
const PROOF_SCHEMES: [SignatureScheme; 4] = [
    SignatureScheme::ECDSA_NISTP256_SHA256,
    SignatureScheme::ECDSA_NISTP384_SHA384,
    SignatureScheme::ED25519,
    SignatureScheme::RSA_PSS_SHA256,
];

/// A new key that waits for its certificate. It is on no disk until then.
pub struct Renewal {
    key: KeyPair,
    request: Vec<u8>,
}

/// A request that travels outside TLS, and so carries its own proof of who asks. All in DER.
pub struct RenewalRequest {
    pub certificate: Vec<u8>,
    pub request: Vec<u8>,
    /// The request, signed with the key of `certificate`.
    pub proof: Vec<u8>,
}

impl RenewalRequest {
    pub(crate) fn is_proven_by(&self, holder: &Leaf) -> bool {
        let message = [PROOF_CONTEXT, &self.request].concat();
        let known = provider().signature_verification_algorithms.mapping.iter();
        known
            .filter(|(scheme, _)| PROOF_SCHEMES.contains(scheme))
            .filter_map(|(_, algorithms)| algorithms.first())
            .any(|way| way.verify_signature(&holder.public_key, &message, &self.proof).is_ok())
    }
}

impl Renewal {
    pub fn begin() -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        let request = CertificateParams::default().serialize_request(&key)?.der().to_vec();
        Ok(Self { key, request })
    }

    /// A PKCS #10 request, in DER.
    pub fn request(&self) -> &[u8] {
        &self.request
    }

    pub fn signed(&self, files: &Files) -> anyhow::Result<RenewalRequest> {
        let pair = files.pair()?;
        let signer = pair.key.choose_scheme(&PROOF_SCHEMES).context("an unusual kind of key")?;
        Ok(RenewalRequest {
            certificate: pair.end_entity_cert()?.to_vec(),
            request: self.request.clone(),
            proof: signer.sign(&[PROOF_CONTEXT, &self.request].concat())?,
        })
    }

    /// Validates a PEM certificate, and only then makes it and the new key the holder's.
    pub fn install(&self, files: &Files, role: &Role, certificate: &str) -> anyhow::Result<()> {
        let der = CertificateDer::from_pem_slice(certificate.as_bytes())
            .context("the new certificate is not PEM")?;
        let for_this_key = Leaf::parse(&der)?.public_key == self.key.public_key_raw();
        ensure!(for_this_key, "the new certificate is for another key");
        files.verify(role, &[der]).context("the new certificate is not usable")?;

        // Servers on one machine may share the files.
        let turn = File::open(files.key.canonicalize()?.with_file_name(""))?;
        turn.lock()?;
        self.steps(files, certificate)?.iter().try_for_each(|(path, text)| {
            replace(path, text).with_context(|| format!("replacing {}", path.display()))
        })
    }

    fn steps<'a>(&self, files: &'a Files, pem: &str) -> anyhow::Result<[(&'a Path, String); 3]> {
        // Only the key in use is carried over, so failed attempts do not pile keys up.
        let old = KeyPair::try_from(&files.matching()?.1)?.serialize_pem();
        let new = self.key.serialize_pem();
        Ok([
            (&files.key, format!("{new}{old}")),
            (&files.certificate, pem.into()),
            (&files.key, new),
        ])
    }
}

/// Durably and in one step, with the mode and, where that is allowed, the owner of the old file.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let (old, draft) = (path.metadata()?, path.with_added_extension("draft"));
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let _ = fchown(&file, None, Some(old.gid()));
    let _ = fchown(&file, Some(old.uid()), None);
    file.set_permissions(old.permissions())?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(&draft, &path)?;
    File::open(path.with_file_name(""))?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use rcgen::{BasicConstraints, IsCa};

    use super::*;
    use crate::Authority;

    const HOUR: Duration = Duration::from_secs(3600);

    fn holder(role: &Role, expires: SystemTime) -> (tempfile::TempDir, Authority, Files) {
        let dir = tempfile::tempdir().unwrap();
        let ca = Authority::create(dir.path(), SystemTime::now() + 99 * HOUR).unwrap();
        let issued = ca.issue(role, &[[127, 0, 0, 1].into()], expires).unwrap();
        issued.save(dir.path(), &role.file_stem()).unwrap();
        let files = Files::in_dir(dir.path(), role);
        (dir, ca, files)
    }

    #[test]
    fn a_death_after_any_step_leaves_a_pair_that_works_and_renews() {
        let role = Role::Host("a".parse().unwrap());
        let (_dir, ca, files) = holder(&role, SystemTime::now() + HOUR);
        for done in [0, 1, 1, 2, 1, 2, 3] {
            let renewal = Renewal::begin().unwrap();
            let pem = ca.renew(&files.leaf().unwrap(), &role, renewal.request()).unwrap();
            for (path, text) in &renewal.steps(&files, &pem).unwrap()[..done] {
                replace(path, text).unwrap();
            }
            fs::write(files.key.with_added_extension("draft"), "half a k").unwrap();
            files.server(&role).unwrap();
        }
        assert_eq!(fs::read_to_string(&files.key).unwrap().matches("BEGIN").count(), 1);
        assert_eq!(files.key.metadata().unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_request_gets_what_was_signed_before_whatever_it_asks_for() {
        let role = Role::Host("a".parse().unwrap());
        let (_dir, ca, files) = holder(&role, SystemTime::now() + HOUR);
        let mut greedy = CertificateParams::new([Role::Controller.name(), "::1".into()]).unwrap();
        greedy.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        let request = greedy.serialize_request(&key).unwrap().der().to_vec();
        let before = files.leaf().unwrap();
        assert!(ca.renew(&before, &Role::Controller, &request).is_err());
        let pem = ca.renew(&before, &role, &request).unwrap();
        Renewal { key, request }.install(&files, &role, &pem).unwrap();

        let after = files.leaf().unwrap();
        assert_eq!((&after.addresses, after.lifetime), (&before.addresses, before.lifetime));
        assert!(after.public_key != before.public_key && !Role::Controller.is_named_by(&after.der));
        assert!(!x509_parser::parse_x509_certificate(&after.der).unwrap().1.is_ca());
    }

    #[test]
    fn a_certificate_for_another_key_role_or_ca_changes_no_file() {
        let (_dir, ca, files) = holder(&Role::Gateway, SystemTime::now() + HOUR);
        let (_other, other_ca, foreign) = holder(&Role::Gateway, SystemTime::now() + HOUR);
        let (before, leaf) = (files.stamp(), files.leaf().unwrap());
        let [renewal, another] = [(); 2].map(|()| Renewal::begin().unwrap());
        let request = renewal.request();
        for (role, pem) in [
            (Role::Gateway, ca.renew(&leaf, &Role::Gateway, another.request())),
            (Role::Controller, ca.renew(&leaf, &Role::Gateway, request)),
            (Role::Gateway, other_ca.renew(&foreign.leaf().unwrap(), &Role::Gateway, request)),
            (Role::Gateway, Ok("nonsense".into())),
        ] {
            assert!(renewal.install(&files, &role, &pem.unwrap()).is_err());
        }
        assert_eq!(files.stamp(), before);
    }

    #[test]
    fn a_request_needs_the_key_of_a_live_caller_of_this_ca() {
        let soon = SystemTime::now() + HOUR;
        let ask = |files: &Files| Renewal::begin().unwrap().signed(files).unwrap();
        let refusal = |ca: &Authority, asked| ca.grant(&asked).unwrap_err().to_string();
        let (_dir, ca, files) = holder(&Role::Gateway, soon);
        assert!(refusal(&ca, ask(&files)).contains("not due"));
        let swapped = RenewalRequest { request: ask(&files).request, ..ask(&files) };
        assert!(refusal(&ca, swapped).contains("not signed with"));
        let (_dir, _, foreign) = holder(&Role::Gateway, soon);
        assert!(refusal(&ca, ask(&foreign)).contains("not of this CA"));
        let (_dir, ca, files) = holder(&Role::Gateway, soon - 2 * HOUR);
        assert!(refusal(&ca, ask(&files)).contains("expired"));
        let (_dir, ca, files) = holder(&Role::Host("a".parse().unwrap()), soon);
        assert!(refusal(&ca, ask(&files)).contains("neither"));
    }
}
