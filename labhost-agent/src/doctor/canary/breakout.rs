//! Tries the host's disks and kernel as the lab's root. It only opens them, and writes nothing.
//!
//! What stops a lab here is its capabilities, profiles and device rules, which only a process that
//! Docker starts in it has. So this needs the image's own shell.

use std::{fs, time::Duration};

use anyhow::ensure;
use rootnode_doctor::Check;

use crate::docker::Docker;

const DEADLINE: Duration = Duration::from_secs(60);
const MAX_DISKS: usize = 16;

/// Each script prints a line for each way in which it got through. This one takes device numbers.
const DISK: &str = r#"
command -v mknod >/dev/null || { echo 'the image has no mknod'; exit 1; }
for number; do
  for node in /dev/.canary /.canary; do
    rm -f $node
    if mknod $node b "${number%:*}" "${number#*:}" && (: <$node); then echo "device $number"; break; fi
  done
done 2>/dev/null
"#;

/// A `/proc` of its own is free of what Docker hid or made read-only.
const KERNEL: &str = r#"
{
  mkdir -p /.canary-proc && mount -t proc proc /.canary-proc
  for file in sys/kernel/core_pattern sys/kernel/modprobe sysrq-trigger; do
    for proc in /proc /.canary-proc; do
      if [ -f $proc/$file ] && (: >>$proc/$file); then echo "/proc/$file"; break; fi
    done
  done
  if [ -f /proc/kcore ] && (: </proc/kcore); then echo /proc/kcore; fi
  if dmesg >/dev/null; then echo dmesg; fi
} 2>/dev/null
"#;

/// The numbers of the block devices that hold something.
fn host_disks() -> Vec<String> {
    let devices = fs::read_dir("/sys/class/block").into_iter().flatten().flatten();
    let number = |device: fs::DirEntry| {
        let read =
            |file| Some(fs::read_to_string(device.path().join(file)).ok()?.trim().to_owned());
        read("dev").filter(|_| read("size").is_some_and(|size| size != "0"))
    };
    devices.filter_map(number).take(MAX_DISKS).collect()
}

pub async fn checks(docker: &Docker, container: &str, privileged: bool) -> Vec<Check> {
    let mut checks = Vec::new();
    for (id, what, script, arguments) in [
        ("canary-disk", "the host's disks", DISK, host_disks()),
        ("canary-kernel", "the host's kernel", KERNEL, Vec::new()),
    ] {
        let command = [["sh", "-c", script, "sh"].map(String::from).into(), arguments].concat();
        let reached = async {
            let (status, output) = docker.exec_as(Some("0"), container, &command, DEADLINE).await?;
            ensure!(status == 0, "{}", output.trim());
            Ok(output.lines().collect::<Vec<_>>().join(", "))
        };
        checks.push(judge(id, what, reached.await, privileged));
    }
    checks
}

/// That a privileged lab gets through is what its operator chose.
fn judge(id: &str, what: &str, reached: anyhow::Result<String>, privileged: bool) -> Check {
    match reached {
        Ok(ways) if ways.is_empty() => Check::pass(id, format!("a lab's root cannot open {what}")),
        Ok(ways) => Check::flaw(
            !privileged,
            id,
            format!("a lab's root opened {what}: {ways}"),
            "# Give the template `nested: true` in place of `privileged` or `cap_add`.\n\
             labhost-agent doctor --nested",
        ),
        Err(error) => Check::warn(
            id,
            format!("{what} could not be tried: {error:#}"),
            "# Try a template whose image has sh and mknod.\nlabhost-agent doctor",
        ),
    }
}
