//! Docker: whether it answers, how it is set up, and whether it has the images.

use bollard::models::SystemInfo;
use futures::future::try_join_all;
use rootnode_doctor::{Check, quote};
use rootnode_proto::labhost::DoctorRequest;

use super::{
    disk,
    dockerd::Dockerd,
    kernel,
    look::{AS_ROOT, with_deadline},
    nested, privileged, shares,
};
use crate::{
    docker::{Docker, Engine},
    settings::Settings,
};

pub async fn checks(
    settings: &Settings,
    docker: &Docker,
    needs: &DoctorRequest,
    planned: u32,
) -> Vec<Check> {
    let info = match with_deadline(docker.info()).await {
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
    let present = with_deadline(try_join_all(wanted.iter().map(|image| has(image)))).await.ok()?;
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
