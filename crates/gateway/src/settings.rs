//! The gateway's flags. Each has an environment variable, for a service's `EnvironmentFile`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use rootnode_certs::{Role, tls};
use rootnode_proto::tunnel::MAX_TUNNELS;
use secrecy::SecretString;

use crate::{lab::Limits, url::GatewayUrl};

#[derive(clap::Args)]
pub struct Settings {
    /// The address to serve students on.
    #[arg(long, env = "ROOTNODE_GATEWAY_LISTEN", default_value = "127.0.0.1:7081")]
    pub listen: SocketAddr,
    /// The address to serve /metrics, /livez and /readyz on, with no key. Off by default.
    #[arg(long, env = "ROOTNODE_GATEWAY_METRICS_LISTEN")]
    pub metrics_listen: Option<SocketAddr>,
    /// The address in students' links, such as https://labs.example.org. Labs are one label below.
    #[arg(long, env = "ROOTNODE_GATEWAY_URL")]
    pub gateway_url: GatewayUrl,
    /// The PostgreSQL database, as a postgres:// URL with the gateway's own role.
    #[arg(long, env = "ROOTNODE_GATEWAY_DATABASE_URL", hide_env_values = true)]
    pub database_url: SecretString,
    /// The directory with ca.crt, gateway.crt and gateway.key.
    #[arg(long, env = "ROOTNODE_PKI_DIR", default_value = "pki")]
    pub pki_dir: PathBuf,
    /// The PEM certificate chain that browsers see. Without it, plain HTTP is served.
    #[arg(long, env = "ROOTNODE_GATEWAY_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its PEM private key. Both files are reloaded when they change.
    #[arg(long, env = "ROOTNODE_GATEWAY_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// How long a WebSocket may be silent before the browser is pinged.
    #[arg(long, env = "ROOTNODE_GATEWAY_PING_AFTER", default_value = "20s", value_parser = ping_after)]
    pub ping_after: Duration,
    /// The most requests and WebSockets that one lab may have open at once.
    #[arg(long, env = "ROOTNODE_GATEWAY_CONNECTIONS_PER_LAB", default_value = "512",
          value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_TUNNELS)))]
    pub connections_per_lab: u32,
}

fn ping_after(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    let sensible = Duration::from_millis(100)..=Duration::from_secs(3600);
    anyhow::ensure!(sensible.contains(&duration), "must be from 100ms to 1h");
    Ok(duration)
}

impl Settings {
    pub(crate) fn lab_limits(&self) -> Limits {
        Limits {
            identity: tls::Files::in_dir(&self.pki_dir, &Role::Gateway),
            connections: self.connections_per_lab as usize,
        }
    }
}
