//! Talks to nftables: the `nft` program, and the kernel's counter of ruleset changes.

use std::{os::fd::AsRawFd, process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use nftables::schema::Nftables;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use super::ruleset::TABLE;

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

pub async fn load(batch: &Nftables<'_>) -> anyhow::Result<()> {
    nft(&["--json", "--file", "-"], &serde_json::to_vec(batch)?).await.map(drop)
}

/// Our table as nft prints it. The JSON form leaves out the flag that makes a table dormant.
#[derive(PartialEq, Default)]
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

/// Goes up by one with every batch that anyone loads. Reading it takes microseconds, where listing
/// a large table takes a tenth of a second.
pub fn generation() -> anyhow::Result<u32> {
    /// `NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETGEN`; the answer is `NFT_MSG_NEWGEN`.
    const GET: u16 = 10 << 8 | 16;
    const ANSWER: u16 = 10 << 8 | 15;
    const NLM_F_REQUEST: u16 = 1;

    // An `nlmsghdr` and an empty `nfgenmsg`.
    let mut request = [0; 20];
    request[..4].copy_from_slice(&20_u32.to_ne_bytes());
    request[4..6].copy_from_slice(&GET.to_ne_bytes());
    request[6..8].copy_from_slice(&NLM_F_REQUEST.to_ne_bytes());
    let (kind, protocol) = (SockType::Raw, SockProtocol::NetlinkNetFilter);
    let netlink = socket::socket(AddressFamily::Netlink, kind, SockFlag::SOCK_CLOEXEC, protocol)?;
    socket::send(netlink.as_raw_fd(), &request, MsgFlags::empty())?;
    // The kernel answers within `send`. Its first attribute is the generation.
    let mut answer = [0; 128];
    socket::recv(netlink.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
    ensure!(answer[4..6] == ANSWER.to_ne_bytes(), "nftables needs root, and a kernel that has it");
    Ok(u32::from_be_bytes([answer[24], answer[25], answer[26], answer[27]]))
}
