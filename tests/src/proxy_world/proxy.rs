//! The proxy's process, and the agent's end of its control socket.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::{fs::chown, process::CommandExt},
    },
    path::PathBuf,
    process::{Child, Command},
};

use rootnode_proto::egress::{
    EgressLab, RefusalBatch, SetLabsRequest, WatchRefusalsRequest,
    egress_control_client::EgressControlClient,
};
use tempfile::TempDir;
use tonic::{Status, Streaming, transport::Channel};

use super::{Lab, NameServer, POOL, soon, until};
use crate::command::build_dir;

const NOBODY: u32 = 65534;

pub struct Proxy {
    process: Child,
    dir: TempDir,
}

impl Proxy {
    pub async fn start(allowlist: &str, flags: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("allowlist.conf"), allowlist).unwrap();
        for path in [dir.path(), &dir.path().join("allowlist.conf")] {
            chown(path, Some(NOBODY), None).unwrap();
        }
        let mut proxy = Self { process: spawn(&dir, flags), dir };
        proxy.ready().await;
        proxy
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Starts again over what the killed process left behind.
    pub async fn restart(&mut self) {
        self.process = spawn(&self.dir, &[]);
        self.ready().await;
    }

    async fn ready(&mut self) {
        until("the control socket", async || {
            assert!(self.process.try_wait().unwrap().is_none(), "{}", self.log());
            tokio::net::UnixStream::connect(self.socket()).await.is_ok()
        })
        .await;
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("control")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    pub fn edit_allowlist(&self, text: &str) {
        fs::write(self.dir.path().join("allowlist.conf"), text).unwrap();
    }

    async fn control(&self) -> EgressControlClient<Channel> {
        EgressControlClient::connect(format!("unix://{}", self.socket().display())).await.unwrap()
    }

    pub async fn set_labs(&self, labs: impl IntoIterator<Item = EgressLab>) -> Result<(), Status> {
        let request = SetLabsRequest { labs: labs.into_iter().collect(), pool: POOL.into() };
        soon("SetLabs", self.control().await.set_labs(request)).await.map(drop)
    }

    pub async fn watch(&self) -> Watcher {
        let mut control = self.control().await;
        let response = soon("the headers", control.watch_refusals(WatchRefusalsRequest {})).await;
        Watcher { batches: response.unwrap().into_inner(), rows: 0, counts: BTreeMap::new() }
    }
}

fn spawn(dir: &TempDir, flags: &[&str]) -> Child {
    // Run through a descriptor, since the build directory may be closed to other users.
    let program = File::open(build_dir().join("egress-proxy")).unwrap();
    Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()))
        .arg0("egress-proxy")
        .args(["--allowlist", "allowlist.conf", "--dns", NameServer::ADDRESS])
        .args(flags)
        .env_clear()
        .env("ROOTNODE_CONTROL_SOCKET", "control")
        .current_dir(dir.path())
        .stderr(File::create(dir.path().join("log")).unwrap())
        .uid(NOBODY)
        .gid(NOBODY)
        .spawn()
        .unwrap()
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the proxy's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}

pub struct Watcher {
    batches: Streaming<RefusalBatch>,
    pub rows: usize,
    /// By lab id, host and reason.
    pub counts: BTreeMap<(String, String, String), u64>,
}

impl Watcher {
    pub async fn next_batch(&mut self) {
        let batch = soon("refusals", self.batches.message()).await.unwrap().unwrap();
        assert!(!batch.refusals.is_empty());
        for row in batch.refusals {
            assert!(row.last_unix_ms > 0);
            self.rows += 1;
            *self.counts.entry((row.lab_id, row.host, row.reason)).or_default() += row.count;
        }
    }

    /// Waits until the refusal has been reported, and returns its count so far.
    pub async fn count(&mut self, lab: Lab, host: &str, reason: &str) -> u64 {
        let key = (lab.id(), host.into(), reason.into());
        while !self.counts.contains_key(&key) {
            self.next_batch().await;
        }
        self.counts[&key]
    }
}
