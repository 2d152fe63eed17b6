//! How this Docker is set up, as far as labs depend on it. A restart of Docker may change all of it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use bollard::models::SystemInfo;
use tokio::net::UnixStream;

use super::{Docker, Result};
use crate::remap::Remap;

const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
const CONTAINERD_DATABASE: &str = "io.containerd.metadata.v1.bolt/meta.db";

pub struct Engine {
    /// Holds volumes and logs.
    pub data_root: PathBuf,
    /// Holds writable layers.
    pub layer_root: PathBuf,
    pub driver: String,
    /// Docker may be able to hold a writable layer to a size.
    pub offers_quota: bool,
    pub remap: Option<Remap>,
    pub apparmor: bool,
}

impl Engine {
    pub async fn new(info: &SystemInfo) -> Self {
        let status = |key: &str, value: &str| {
            info.driver_status.iter().flatten().any(|pair| *pair == [key, value])
        };
        let secured = |by: &str| info.security_options.iter().flatten().any(|option| option == by);
        let data_root = PathBuf::from(info.docker_root_dir.clone().unwrap_or_default());
        let driver = info.driver.clone().unwrap_or_default();
        let containerd_store = status("driver-type", "io.containerd.snapshotter.v1");
        let snapshots = if containerd_store { snapshot_dir(info, &driver).await } else { None };
        Self {
            layer_root: snapshots.unwrap_or_else(|| data_root.clone()),
            // The containerd image store accepts `size=` and ignores it. overlay2 on XFS also needs
            // the `pquota` mount option, and refuses the create without it.
            offers_quota: !containerd_store
                && (["btrfs", "zfs"].contains(&&*driver)
                    || driver == "overlay2" && status("Backing Filesystem", "xfs")),
            remap: secured("name=userns").then(|| Remap::of_data_root(&data_root)).flatten(),
            apparmor: secured("name=apparmor"),
            data_root,
            driver,
        }
    }
}

/// Docker does not say where containerd's root is, but containerd holds a database open there. With
/// no containerd at that socket, Docker runs its own, under its data root.
async fn snapshot_dir(info: &SystemInfo, snapshotter: &str) -> Option<PathBuf> {
    let socket = info.containerd.as_ref().and_then(|containerd| containerd.address.as_deref());
    let stream = UnixStream::connect(socket.unwrap_or(CONTAINERD_SOCKET)).await.ok()?;
    let descriptors = fs::read_dir(format!("/proc/{}/fd", stream.peer_cred().ok()?.pid()?)).ok()?;
    let mut files = descriptors.flatten().filter_map(|open| fs::read_link(open.path()).ok());
    let database = files.find(|file| file.ends_with(Path::new(CONTAINERD_DATABASE)))?;
    Some(database.ancestors().nth(2)?.join(format!("io.containerd.snapshotter.v1.{snapshotter}")))
}

impl Docker {
    pub async fn info(&self) -> Result<SystemInfo> {
        self.call("describe itself", |docker| async move { docker.info().await }).await
    }

    /// Asks Docker now.
    pub async fn inspect_engine(&self) -> Result<Arc<Engine>> {
        let engine = Arc::new(Engine::new(&self.info().await?).await);
        let mut link = self.link();
        (link.engine, link.engine_is_current) = (Some(engine.clone()), true);
        Ok(engine)
    }

    /// Asks Docker only if it may have restarted since it last answered.
    pub async fn engine(&self) -> Result<Arc<Engine>> {
        let current = self.link().engine_is_current;
        match self.last_engine().filter(|_| current) {
            Some(engine) => Ok(engine),
            None => self.inspect_engine().await,
        }
    }

    pub fn last_engine(&self) -> Option<Arc<Engine>> {
        self.link().engine.clone()
    }
}
