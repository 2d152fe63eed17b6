//! The agent's flags. Each has an environment variable, for a service's `EnvironmentFile`.

use std::{net::SocketAddr, num::NonZeroU16, path::PathBuf, time::Duration};

use rootnode_certs::{Role, tls};
use rootnode_proto::HostId;

use crate::subnet::Pool;

#[derive(clap::Args)]
pub struct Settings {
    /// This host's lab_host_id, as its certificate names it.
    #[arg(long, env = "ROOTNODE_HOST_ID")]
    pub host_id: HostId,
    /// The address to serve gRPC on.
    #[arg(long, env = "ROOTNODE_AGENT_LISTEN", default_value = "0.0.0.0:7443")]
    pub listen: SocketAddr,
    /// The address to serve /metrics, /livez and /readyz on, with no key. Off by default.
    #[arg(long, env = "ROOTNODE_AGENT_METRICS_LISTEN")]
    pub metrics_listen: Option<SocketAddr>,
    /// The directory with ca.crt, host-<id>.crt and host-<id>.key.
    #[arg(long, env = "ROOTNODE_PKI_DIR", default_value = "/etc/rootnode/pki")]
    pub pki_dir: PathBuf,
    /// Where the ledger of labs is kept.
    #[arg(long, env = "ROOTNODE_STATE_DIR", default_value = "/var/lib/rootnode-agent")]
    pub state_dir: PathBuf,
    /// Labels every Docker object that the agent makes. It touches no other.
    #[arg(long, env = "ROOTNODE_INSTALLATION", default_value = "rootnode")]
    pub installation: String,
    /// The range that labs' /29 subnets come from. Nothing else this host talks to may use it.
    #[arg(long, env = "ROOTNODE_SUBNET_POOL", default_value = "10.213.0.0/16")]
    pub subnet_pool: Pool,
    /// Docker's local socket.
    #[arg(long, env = "DOCKER_HOST", default_value = "unix:///var/run/docker.sock", value_parser = local_socket)]
    pub docker_host: String,
    /// How long one Docker call may take.
    #[arg(long, env = "ROOTNODE_DOCKER_TIMEOUT", default_value = "60s", value_parser = humantime::parse_duration)]
    pub docker_timeout: Duration,
    /// The control socket of this host's egress-proxy.
    #[arg(long, env = "ROOTNODE_PROXY_SOCKET", default_value = "/run/rootnode-proxy/control.sock")]
    pub proxy_socket: PathBuf,
    /// How many labs may boot at once; the rest queue in order [default: 4 for each core, of which 1
    /// may be nested or privileged]
    #[arg(long, env = "ROOTNODE_MAX_STARTING")]
    pub max_starting: Option<NonZeroU16>,
    /// With less free disk than this, no lab starts and labs that keep growing are stopped
    /// [default: 1024, and no lab starts with under 6% free]
    #[arg(long, env = "ROOTNODE_MIN_FREE_DISK_MB")]
    pub min_free_disk_mb: Option<u32>,
    /// How many entries of the host's connection-tracking table one lab may hold.
    #[arg(long, env = "ROOTNODE_MAX_TRACKED_CONNECTIONS", default_value = "5000")]
    #[arg(value_parser = clap::value_parser!(u32).range(100..=1_000_000))]
    pub max_tracked_connections: u32,
    /// The speed of this host's way out, in Mbit/s, which labs share equally. 0 for no sharing.
    #[arg(long, env = "ROOTNODE_UPLINK_MBIT", default_value = "1000")]
    pub uplink_mbit: u32,
}

impl Settings {
    pub fn role(&self) -> Role {
        Role::Host(self.host_id.clone())
    }

    pub fn tls_files(&self) -> tls::Files {
        tls::Files::in_dir(&self.pki_dir, &self.role())
    }
}

fn local_socket(text: &str) -> Result<String, &'static str> {
    if text.starts_with("unix://") {
        Ok(text.into())
    } else {
        Err("must be a unix:// socket, since the agent firewalls the machine that it runs on")
    }
}
