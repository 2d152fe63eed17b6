//! A lab host's bundle: the one file that goes from the platform to a new host.

use std::{net::SocketAddr, path::Path, time::SystemTime};

use anyhow::{Context, anyhow};
use rootnode_proto::HostId;
use rootnode_service::read_text;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use crate::{Authority, Identity, Role, authority::write_new};

/// It holds the host's private key, so it has no `Debug`.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Bundle {
    pub lab_host_id: HostId,
    /// Where the agent must listen to be found at its endpoint.
    pub listen: SocketAddr,
    ca: String,
    certificate: String,
    key: String,
}

impl Bundle {
    /// Issues a certificate from the CA in `pki`, and keeps no copy of its key there.
    pub fn issue(
        pki: &Path,
        lab_host_id: HostId,
        listen: SocketAddr,
        expires: SystemTime,
    ) -> anyhow::Result<Self> {
        let authority = Authority::open(pki).context("no CA: `rootnode-certs ca` makes one")?;
        let Identity { certificate, key } =
            authority.issue(&Role::Host(lab_host_id.clone()), &[], expires)?;
        let ca = read_text(&pki.join("ca.crt"))?;
        anyhow::ensure!(!ca.contains("PRIVATE KEY"), "ca.crt holds a private key: take it out");
        Ok(Self { lab_host_id, listen, ca, certificate, key })
    }

    /// Writes a new file that only its owner can read.
    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        write_new(path, &(serde_json::to_string_pretty(self)? + "\n"), 0o600)
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = read_text(path).with_context(|| path.display().to_string())?;
        // The parser's own message can quote the key.
        serde_json::from_str(&text).map_err(|error| {
            let (path, line) = (path.display(), error.line());
            anyhow!("{path} is not a whole bundle from `platform-server add-host` (line {line})")
        })
    }

    pub fn role(&self) -> Role {
        Role::Host(self.lab_host_id.clone())
    }

    /// Whether `ca_file` has a CA in common with this bundle, as it does all through a rotation.
    pub fn shares_a_ca_with(&self, ca_file: &[u8]) -> bool {
        let ours: Vec<_> = CertificateDer::pem_slice_iter(self.ca.as_bytes()).flatten().collect();
        CertificateDer::pem_slice_iter(ca_file).flatten().any(|ca| ours.contains(&ca))
    }

    /// Writes the three files that an agent reads into an empty directory.
    pub fn unpack(&self, dir: &Path) -> anyhow::Result<()> {
        let identity = Identity { certificate: self.certificate.clone(), key: self.key.clone() };
        identity.save(dir, &self.role().file_stem())?;
        write_new(&dir.join("ca.crt"), &self.ca, 0o644)
    }
}
