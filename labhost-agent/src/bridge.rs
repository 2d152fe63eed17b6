//! A lab's bridge. The agent makes and deletes it, and Docker's network uses it as it finds it.
//!
//! Deleting a link is mostly a wait for the kernel. Docker does that for one link at a time, and
//! ours wait side by side.

use std::{fs, time::Duration};

use anyhow::{Context, ensure};
use nix::net::if_::if_nametoindex;
use rootnode_proto::LabId;
use tokio::{process::Command, time::timeout};

const DEADLINE: Duration = Duration::from_secs(30);

/// Each setting's family, name and value.
const SETTINGS: [(&str, &str, &str); 2] = [
    // An `inet` table does not see ARP. With this the host answers only for the bridge's own
    // address and only within its subnet, so a lab can neither probe for the host's other addresses
    // nor fill the neighbour table that all labs share.
    ("ipv4", "arp_ignore", "2"),
    // Docker sets this only on bridges of its own making.
    ("ipv6", "accept_ra", "0"),
];

pub async fn ensure(id: &LabId) -> anyhow::Result<()> {
    let name = id.bridge_name();
    if if_nametoindex(name.as_str()).is_err() {
        ip_link(&["add", &name, "type", "bridge"]).await?;
    }
    for (family, setting, value) in SETTINGS {
        // A kernel may have no IPv6.
        if fs::exists(format!("/proc/sys/net/{family}"))? {
            let path = format!("/proc/sys/net/{family}/conf/{name}/{setting}");
            fs::write(&path, value).with_context(|| format!("writing {path}"))?;
        }
    }
    Ok(())
}

pub async fn delete(id: &LabId) -> anyhow::Result<()> {
    let name = id.bridge_name();
    if if_nametoindex(name.as_str()).is_ok() {
        ip_link(&["delete", &name]).await?;
    }
    Ok(())
}

async fn ip_link(args: &[&str]) -> anyhow::Result<()> {
    let run = Command::new("ip").arg("link").args(args).kill_on_drop(true).output();
    let output = timeout(DEADLINE, run).await.context("ip did not finish")?;
    let output = output.context("running ip, from iproute2")?;
    let message = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "ip link {}: {}", args.join(" "), message.trim());
    Ok(())
}
