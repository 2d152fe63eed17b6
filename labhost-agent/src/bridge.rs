//! A lab's bridge. The agent makes and deletes it, and Docker's network uses it as it finds it.
//!
//! Deleting a link is mostly a wait for the kernel. Docker does that for one link at a time, and
//! ours wait side by side.

use std::fs;

use anyhow::Context;
use nix::net::if_::if_nametoindex;
use rootnode_proto::LabId;

use crate::{program::IP, subnet::Subnet};

/// Each setting's family, name and value.
const SETTINGS: [(&str, &str, &str); 2] = [
    // An `inet` table does not see ARP. With this the host answers only for the bridge's own
    // address and only within its subnet, so a lab can neither probe for the host's other addresses
    // nor fill the neighbour table that all labs share.
    ("ipv4", "arp_ignore", "2"),
    // Docker sets this only on bridges of its own making.
    ("ipv6", "accept_ra", "0"),
];

pub async fn ensure(id: &LabId, subnet: Subnet) -> anyhow::Result<()> {
    let name = id.bridge_name();
    if if_nametoindex(name.as_str()).is_err() {
        // With its address, in case the network exists already and Docker will not set one.
        let address = subnet.gateway_with_prefix();
        let commands =
            format!("link add {name} up type bridge\naddress add {address} brd + dev {name}\n");
        IP.run(&["-batch", "-"], commands.as_bytes()).await?;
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
        IP.run(&["link", "delete", &name], &[]).await?;
    }
    Ok(())
}
