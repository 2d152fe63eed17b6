//! What Docker's API does not tell, read from its process.

use std::{fs, path::PathBuf};

use rootnode_doctor::quote;
use tokio::net::UnixStream;

use super::look::with_deadline;

#[derive(Default)]
pub struct Dockerd {
    /// Its directory in /proc, where that could be found.
    pub process: Option<PathBuf>,
    /// The `docker` command, aimed at this daemon.
    pub cli: String,
}

impl Dockerd {
    pub async fn find(docker_host: &str) -> Self {
        let stream =
            with_deadline(UnixStream::connect(docker_host.trim_start_matches("unix://"))).await;
        let peer = stream.ok().and_then(|stream| stream.peer_cred().ok()?.pid());
        // Under socket activation the peer is systemd, and dockerd's own pid file names it.
        let activated = || fs::read_to_string("/run/docker.pid").ok()?.trim().parse().ok();
        let pid = if peer == Some(1) { activated() } else { peer };
        let process = pid.map(|pid| PathBuf::from(format!("/proc/{pid}")));
        let is_dockerd =
            |dir: &PathBuf| fs::read(dir.join("comm")).is_ok_and(|name| name == b"dockerd\n");
        let cli = format!("docker -H {}", quote(docker_host));
        Self { process: process.filter(is_dockerd), cli }
    }

    fn config_file(&self) -> Option<String> {
        let line = fs::read_to_string(self.process.as_ref()?.join("cmdline")).ok()?;
        let (_, rest) = line.split_once("\0--config-file")?;
        Some(rest.get(1..)?.split('\0').next()?.into())
    }

    /// Lines that change this daemon's configuration file with these arguments for jq.
    pub fn edit_config(&self, jq: &str) -> String {
        let file = self.config_file().unwrap_or_else(|| "/etc/docker/daemon.json".into());
        format!(
            "f={}; [ -s \"$f\" ] || echo '{{}}' >\"$f\"\n\
             jq {jq} \"$f\" >\"$f.new\" && mv \"$f.new\" \"$f\"",
            quote(file)
        )
    }
}
