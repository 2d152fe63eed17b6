//! Runs the `nft` program.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use super::{batch::Batch, ruleset::TABLE};

/// A table of 500 labs loads in under 0.2 s.
const DEADLINE: Duration = Duration::from_secs(10);

pub async fn nft(args: &[&str], input: &[u8]) -> anyhow::Result<String> {
    let mut child = Command::new("nft")
        .args(args)
        .env("LC_ALL", "C")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("running nft, from the nftables package")?;
    let stdin = child.stdin.take();
    let feed = async {
        // A failed write means that nft has ended, and its own message says more.
        let _ = stdin?.write_all(input).await;
        Some(())
    };
    let run = async { tokio::join!(feed, child.wait_with_output()).1 };
    let output = timeout(DEADLINE, run).await.context("nft did not finish in 10s")??;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "nft failed: {}", stderr.trim().lines().next().unwrap_or(""));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub async fn load(batch: &Batch) -> anyhow::Result<()> {
    nft(&["--json", "--file", "-"], &serde_json::to_vec(batch)?).await.map(drop)
}

/// Our table as nft prints it. The JSON form leaves out the flag that makes a table dormant.
#[derive(Default)]
pub struct Listing(String);

impl Listing {
    /// Empty when the table does not exist.
    pub async fn read() -> anyhow::Result<Self> {
        match nft(&["list", "table", "inet", TABLE], &[]).await {
            Err(error) if error.to_string().contains("No such file") => Ok(Self::default()),
            other => other.map(Self),
        }
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn chains(&self) -> Vec<String> {
        let names = self.0.lines().filter_map(|line| line.trim().strip_prefix("chain "));
        names.filter_map(|rest| rest.strip_suffix(" {")).map(Into::into).collect()
    }
}
