//! How to reach one host: its row of `lab_hosts`.

use anyhow::Context;
use rootnode_certs::tls;

use crate::config::SeededHost;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub lab_host_id: String,
    pub endpoint: String,
    pub tls_ca_path: Option<String>,
    pub tls_cert_path: Option<String>,
    pub tls_key_path: Option<String>,
}

impl From<&SeededHost> for Address {
    fn from(host: &SeededHost) -> Self {
        let text = |path: &std::path::Path| Some(path.to_string_lossy().into_owned());
        Self {
            lab_host_id: host.lab_host_id.to_string(),
            endpoint: host.endpoint.to_string(),
            tls_ca_path: text(&host.tls_ca_path),
            tls_cert_path: text(&host.tls_cert_path),
            tls_key_path: text(&host.tls_key_path),
        }
    }
}

impl Address {
    pub fn tls_files(&self) -> anyhow::Result<tls::Files> {
        let path = |path: &Option<String>, column| {
            path.as_ref().map(Into::into).with_context(|| format!("{column} is not set"))
        };
        Ok(tls::Files {
            ca: path(&self.tls_ca_path, "tls_ca_path")?,
            certificate: path(&self.tls_cert_path, "tls_cert_path")?,
            key: path(&self.tls_key_path, "tls_key_path")?,
        })
    }
}
