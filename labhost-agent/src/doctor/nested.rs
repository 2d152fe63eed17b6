//! Whether nested labs can run: Docker's user namespace, and the AppArmor profile.

use std::fs;

use bollard::models::{SystemInfo, SystemInfoCgroupDriverEnum, SystemInfoCgroupVersionEnum};
use rootnode_doctor::Check;

use super::dockerd::Dockerd;
use crate::docker::{APPARMOR_PROFILE, Engine};

pub fn checks(info: &SystemInfo, engine: &Engine, dockerd: &Dockerd, needed: bool) -> Vec<Check> {
    let mut checks = vec![user_namespace(info, engine, dockerd, needed)];
    checks.extend(engine.remap.as_ref().and_then(|_| apparmor(engine, needed)));
    checks
}

fn user_namespace(info: &SystemInfo, engine: &Engine, dockerd: &Dockerd, needed: bool) -> Check {
    const ID: &str = "userns";
    let Some(remap) = &engine.remap else {
        let detail =
            "Docker does not remap users: a lab's root is this host's, and no nested lab starts";
        return Check::flaw(needed, ID, detail, remap_steps(dockerd));
    };
    let delegates = info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_2)
        && info.cgroup_driver == Some(SystemInfoCgroupDriverEnum::SYSTEMD);
    if delegates {
        return Check::pass(ID, format!("a lab's root is user {} here", remap.root_user()));
    }
    let edit = dockerd.edit_config(r#"'."exec-opts" = ["native.cgroupdriver=systemd"]'"#);
    Check::flaw(
        needed,
        ID,
        "a nested lab can make no cgroups: that takes version 2, and Docker's systemd driver",
        format!(
            "# Mend cgroups first, and run this with no labs here.\n{edit} && systemctl restart docker"
        ),
    )
}

/// They stop at a host that has labs, whose unsaved work the new data root would hide.
fn remap_steps(dockerd: &Dockerd) -> String {
    let (docker, edit) = (&dockerd.cli, dockerd.edit_config(r#"'."userns-remap" = "default"'"#));
    format!(
        r#"# Docker then starts afresh, in another directory. So first `rootnode host drain` this host,
# and reset or destroy its environments, which saves their work. Enable it again afterwards.
labs=$({docker} ps -aq --filter label=rootnode.lab)
if [ -n "$labs" ]; then echo 'This host still has labs.' >&2; false; else
images=$({docker} images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' | sed '/<none>/d')
{{ [ -z "$images" ] || {docker} save -o /var/tmp/rootnode-images.tar $images; }} && {{
{edit} && systemctl restart docker
[ -z "$images" ] || {{ {docker} load -i /var/tmp/rootnode-images.tar && rm /var/tmp/rootnode-images.tar; }}
}}; fi"#
    )
}

fn apparmor(engine: &Engine, needed: bool) -> Option<Check> {
    const ID: &str = "apparmor";
    let load = format!("apparmor_parser --replace /etc/apparmor.d/{APPARMOR_PROFILE}");
    if !engine.apparmor {
        let fix = format!("apt-get install -y apparmor && {load} && systemctl restart docker");
        return Some(Check::warn(ID, "Docker has none, so nested labs run with no profile", fix));
    }
    let loaded = fs::read_to_string("/sys/kernel/security/apparmor/profiles").ok()?;
    Some(if loaded.lines().any(|line| line == format!("{APPARMOR_PROFILE} (enforce)")) {
        Check::pass(ID, format!("{APPARMOR_PROFILE} is enforced"))
    } else {
        let fix = format!("# The package brings it, as deploy/lab-host/nested.apparmor.\n{load}");
        Check::flaw(needed, ID, format!("nested labs need the profile {APPARMOR_PROFILE}"), fix)
    })
}
