//! Docker: whether it answers, how it is set up, and whether it has the images.

use std::{fs, path::PathBuf};

use bollard::models::SystemInfo;
use futures::future::try_join_all;
use rootnode_doctor::{Check, quote};
use rootnode_proto::labhost::DoctorRequest;
use tokio::net::UnixStream;

use super::{AS_ROOT, disk, in_time, kernel, nested, privileged, shares};
use crate::{
    docker::{Docker, Engine},
    settings::Settings,
};

/// What Docker's API does not tell, read from its process.
#[derive(Default)]
pub struct Dockerd {
    /// Its directory in /proc, where that could be found.
    pub process: Option<PathBuf>,
    /// The `docker` command, aimed at this daemon.
    pub cli: String,
}

impl Dockerd {
    async fn find(docker_host: &str) -> Self {
        let stream = in_time(UnixStream::connect(docker_host.trim_start_matches("unix://"))).await;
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

pub async fn checks(
    settings: &Settings,
    docker: &Docker,
    needs: &DoctorRequest,
    planned: u32,
) -> Vec<Check> {
    let info = match in_time(docker.info()).await {
        Ok(info) => info,
        Err(error) => {
            let detail = error.to_string();
            let denied = detail.contains("Permission denied");
            let fix = if denied { AS_ROOT } else { "systemctl restart docker" };
            return vec![Check::fail("docker", detail, fix)];
        }
    };
    let dockerd = Dockerd::find(&settings.docker_host).await;
    let version = info.server_version.as_deref().unwrap_or_default();
    let mut checks = vec![Check::pass("docker", format!("Docker {version} answers"))];
    checks.extend(live_restore(&info, &dockerd));
    checks.extend(images(docker, &dockerd, &needs.images).await);
    let (engine, clusters) = (Engine::new(&info).await, needs.nested || needs.privileged);
    checks.extend(disk::checks(&engine, &dockerd, settings.min_free_disk_mb, planned, clusters));
    checks.extend(shares::disk(&engine));
    checks.extend(kernel::cgroups(&info));
    checks.extend(nested::checks(&info, &engine, &dockerd, needs.nested));
    checks.extend(privileged::check(&info, &dockerd, needs.privileged));
    checks
}

fn live_restore(info: &SystemInfo, dockerd: &Dockerd) -> Option<Check> {
    const ID: &str = "live-restore";
    Some(if info.live_restore_enabled? {
        Check::pass(ID, "labs outlive a restart of Docker")
    } else {
        let edit = dockerd.edit_config(r#"'."live-restore" = true'"#);
        let fix = format!("{edit} && systemctl reload docker");
        Check::warn(ID, "a restart of Docker would stop every lab", fix)
    })
}

async fn images(docker: &Docker, dockerd: &Dockerd, wanted: &[String]) -> Option<Check> {
    const ID: &str = "images";
    if wanted.is_empty() {
        return None;
    }
    let has = async |image| match docker.has_image(image).await {
        // A reference that Docker cannot even read is not on the host either.
        Err(crate::docker::Error::Refused { .. }) => Ok(false),
        answer => answer,
    };
    let present = in_time(try_join_all(wanted.iter().map(|image| has(image)))).await.ok()?;
    let missing = wanted.iter().zip(present).filter(|(_, present)| !present);
    let pulls: Vec<_> =
        missing.map(|(image, _)| format!("{} pull -- {}", dockerd.cli, quote(image))).collect();
    Some(if pulls.is_empty() {
        Check::pass(ID, format!("{0} of {0} are on this host", wanted.len()))
    } else {
        let detail = format!("{} of {} are not on this host", pulls.len(), wanted.len());
        Check::fail(ID, detail, pulls.join("\n"))
    })
}
