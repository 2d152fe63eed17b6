//! Shares the host's network bandwidth equally between the labs that want it.
//!
//! All labs' packets pass through one CAKE queue in each direction, which takes turns by lab and not
//! by connection. A queue shares only what it holds back, so it has to know the uplink's speed.

use std::fs;

use nix::net::if_::if_nametoindex;
use rootnode_proto::LabId;

use crate::{
    program::{IP, TC},
    subnet::Subnet,
};

pub const TO_LABS: &str = "rootnode-down";
const FROM_LABS: &str = "rootnode-up";

pub struct Bandwidth {
    shared: bool,
}

impl Bandwidth {
    /// Labs run without it where the kernel has no CAKE.
    pub async fn set_up(uplink_mbit: u32) -> Self {
        let mut shared = uplink_mbit > 0;
        for (device, by_lab) in [(TO_LABS, "dual-dsthost"), (FROM_LABS, "dual-srchost")] {
            let queue = format!("root cake bandwidth {uplink_mbit}mbit besteffort {by_lab}");
            if !shared {
                // The device stays, since running labs' packets may still be sent through it.
                if if_nametoindex(device).is_ok() {
                    let _ = TC.run(&["qdisc", "delete", "dev", device, "root"], &[]).await;
                }
            } else if let Err(error) = make_queue(device, &queue).await {
                tracing::warn!("labs get no fair shares of the network: {error:#}");
                shared = false;
            }
        }
        Self { shared }
    }

    /// Sends a running lab's packets through the queues. May be repeated.
    pub async fn enrol(&self, id: &LabId, subnet: Subnet) -> anyhow::Result<()> {
        if !self.shared {
            return Ok(());
        }
        let (address, mut commands) = (subnet.address(), String::new());
        // On the lab's own link and not its bridge, where a packet is already being tracked.
        for link in fs::read_dir(format!("/sys/class/net/{}/brif", id.bridge_name()))? {
            let link = link?.file_name().display().to_string();
            commands += &format!("qdisc replace dev {link} clsact\n");
            for (way, end, queue) in [("egress", "dst", TO_LABS), ("ingress", "src", FROM_LABS)] {
                commands += &format!(
                    "filter delete dev {link} {way}\n\
                     filter add dev {link} {way} protocol ip u32 match ip {end} {address}/32 \
                     action mirred egress redirect dev {queue}\n"
                );
            }
        }
        TC.run(&["-batch", "-"], commands.as_bytes()).await.map(drop)
    }
}

async fn make_queue(device: &str, queue: &str) -> anyhow::Result<()> {
    if if_nametoindex(device).is_err() {
        IP.run(&["link", "add", device, "up", "type", "ifb"], &[]).await?;
    }
    let command = format!("qdisc replace dev {device} {queue}\n");
    TC.run(&["-batch", "-"], command.as_bytes()).await.map(drop)
}
