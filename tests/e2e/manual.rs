//! Runs what `docs/` tells an operator to paste.

pub use rootnode_tests::manual::blocks;
use rootnode_tests::{
    command::command,
    world::{KEY, World},
};

/// Runs a script on the platform, with the variables that `deploy/dev.sh` writes to `env`.
pub fn as_operator(world: &World, script: &str) -> anyhow::Result<String> {
    let pki = world.pki();
    let mut shell = command("bash", ["-euo", "pipefail", "-c", script]);
    shell
        .env("ROOTNODE_URL", "http://127.0.0.1:7080")
        .env("ROOTNODE_KEY", KEY)
        .env("DATABASE_URL", world.platform.database_url())
        .env("DOCKER_HOST", world.host().docker_host())
        .env("AGENT_ADDR", format!("{}:7443", world.host().address))
        .env("AGENT_CA", pki.join("ca.crt"))
        .env("AGENT_CLIENT_CERT", pki.join("controller.crt"))
        .env("AGENT_CLIENT_KEY", pki.join("controller.key"));
    world.platform.machine.run(&shell)
}
