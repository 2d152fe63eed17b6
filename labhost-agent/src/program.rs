//! Runs `nft`, `ip`, `tc` and `iptables-legacy`.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

pub struct Program {
    name: &'static str,
    package: &'static str,
    deadline: Duration,
}

/// A table of 500 labs loads in under 0.2 s.
pub const NFT: Program =
    Program { name: "nft", package: "nftables", deadline: Duration::from_secs(10) };
/// It waits its turn for a lock that every change to a link on the host takes.
pub const IP: Program =
    Program { name: "ip", package: "iproute2", deadline: Duration::from_secs(60) };
pub const TC: Program = Program { name: "tc", ..IP };
pub const IPTABLES_LEGACY: Program =
    Program { name: "iptables-legacy", package: "iptables", ..NFT };

impl Program {
    /// Its output, or the first line of its complaint.
    pub async fn run(&self, args: &[&str], input: &[u8]) -> anyhow::Result<String> {
        let Self { name, package, deadline } = self;
        let mut child = Command::new(name)
            .args(args)
            .env("LC_ALL", "C")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("running {name}, from the {package} package"))?;
        let stdin = child.stdin.take();
        let feed = async {
            // A failed write means that it has ended, and its own message says more.
            let _ = stdin?.write_all(input).await;
            Some(())
        };
        let run = async { tokio::join!(feed, child.wait_with_output()).1 };
        let late = || format!("{name} did not finish in {deadline:?}");
        let output = timeout(*deadline, run).await.with_context(late)??;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let complaint = stderr.trim().lines().next().unwrap_or_default();
        ensure!(output.status.success(), "{name} failed: {complaint}");
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
