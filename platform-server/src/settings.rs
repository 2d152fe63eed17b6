//! The server's flags. Each has an environment variable, for a service's `EnvironmentFile`.

use std::{env, net::SocketAddr, path::PathBuf};

use anyhow::{Context, ensure};
use rootnode_gateway::GatewayUrl;
use secrecy::SecretString;

/// 96 bits as base64. The key guards the power to start privileged containers.
const MIN_KEY_LEN: usize = 16;

#[derive(clap::Args)]
pub struct Settings {
    /// The address to serve the HTTP API on.
    #[arg(long, env = "ROOTNODE_LISTEN", default_value = "127.0.0.1:7080")]
    pub listen: SocketAddr,
    /// The API's PEM certificate chain. Without it, plain HTTP is served.
    #[arg(long, env = "ROOTNODE_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its PEM private key. Both files are reloaded when they change.
    #[arg(long, env = "ROOTNODE_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The address to serve /metrics, /livez and /readyz on, with no key. Off by default.
    #[arg(long, env = "ROOTNODE_METRICS_LISTEN")]
    pub metrics_listen: Option<SocketAddr>,
    /// The PostgreSQL database, as a postgres:// URL.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    pub database_url: SecretString,
    /// The directory with resource-policy.yaml and lab-hosts.seed.yaml.
    #[arg(long, env = "ROOTNODE_CONFIG_DIR", default_value = "config")]
    pub config_dir: PathBuf,
    /// A file that holds the API key. Without it, the key is read from ROOTNODE_KEY.
    #[arg(long, env = "ROOTNODE_KEY_FILE")]
    pub key_file: Option<PathBuf>,
    /// The gateway's public address, such as https://labs.example.org. Without it, `url` is null.
    #[arg(long, env = "ROOTNODE_GATEWAY_URL")]
    pub gateway_url: Option<GatewayUrl>,
}

impl Settings {
    pub fn policy_file(&self) -> PathBuf {
        self.config_dir.join("resource-policy.yaml")
    }

    pub fn seed_file(&self) -> PathBuf {
        self.config_dir.join("lab-hosts.seed.yaml")
    }

    /// There is no flag for the key itself, since every user of a machine can read command lines.
    pub fn key(&self) -> anyhow::Result<SecretString> {
        let key = match &self.key_file {
            Some(path) => {
                rootnode_service::read_text(path).with_context(|| path.display().to_string())?
            }
            None => env::var("ROOTNODE_KEY").ok().context(
                "no API key: set ROOTNODE_KEY or --key-file (`openssl rand -hex 32` makes one)",
            )?,
        };
        let key = key.trim();
        ensure!(
            key.len() >= MIN_KEY_LEN && key.bytes().all(|byte| byte.is_ascii_graphic()),
            "the API key must be at least {MIN_KEY_LEN} ASCII characters, with no spaces"
        );
        Ok(key.into())
    }
}
