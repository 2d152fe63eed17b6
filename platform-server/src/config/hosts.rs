//! `lab-hosts.seed.yaml`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::Context;
use rootnode_platform::dial::Endpoint;
use rootnode_proto::HostId;
use serde::Deserialize;

use super::yaml;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    hosts: Vec<SeededHost>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SeededHost {
    #[serde(deserialize_with = "yaml::parsed")]
    pub lab_host_id: HostId,
    pub display_name: Option<String>,
    #[serde(deserialize_with = "yaml::parsed")]
    pub endpoint: Endpoint,
    pub tls_ca_path: PathBuf,
    pub tls_cert_path: PathBuf,
    pub tls_key_path: PathBuf,
    /// Where this or a key below is absent, the table keeps what it has.
    pub enabled: Option<bool>,
    /// The most that labs may reserve.
    pub memory_mb: Option<u32>,
    pub cpus: Option<u16>,
    pub max_labs: Option<u16>,
}

pub fn seeded_hosts(path: &Path) -> anyhow::Result<Vec<SeededHost>> {
    let read = || {
        let text = rootnode_service::read_text(path)?;
        let File { mut hosts } = yaml::parse(&text)?;
        let mut ids = HashSet::new();
        for host in &mut hosts {
            let id = &host.lab_host_id;
            if !ids.insert(id.clone()) {
                return Err(yaml::error_at(&text, &["hosts"], format!("lists {id} twice")));
            }
            for file in [&mut host.tls_ca_path, &mut host.tls_cert_path, &mut host.tls_key_path] {
                *file = std::path::absolute(path.with_file_name("").join(&*file))?;
            }
        }
        Ok(hosts)
    };
    read().with_context(|| path.display().to_string())
}
