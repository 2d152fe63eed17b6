//! Where a container's files are on the host, under each of Docker's ways to store them.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Context;
use bollard::query_parameters::UploadToContainerOptions;
use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::sync::oneshot;

use super::{Container, Docker, Engine};

const MOUNT_POLL: Duration = Duration::from_millis(10);
/// Two of these end a tar.
const EMPTY_BLOCK: Bytes = Bytes::from_static(&[0; 512]);
/// Work on a container's files is a walk over all of them.
const HOLD_DEADLINE: Duration = Duration::from_secs(30 * 60);

/// The containerd image store names no directory, but its mount does.
fn overlay_mount(container: &Container) -> Option<(PathBuf, PathBuf)> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    mounts.lines().filter(|line| line.contains(&container.id)).find_map(|line| {
        let upper = line.split([' ', ',']).find_map(|option| option.strip_prefix("upperdir="))?;
        Some((line.split(' ').nth(1)?.into(), upper.into()))
    })
}

/// `None` while the container's root file system is not mounted.
fn root_dir(engine: &Engine, container: &Container) -> Option<PathBuf> {
    let named = |parent: &str| {
        let name = format!("image/{}/layerdb/mounts/{}/mount-id", engine.driver, container.id);
        let name = fs::read_to_string(engine.data_root.join(name)).ok()?;
        Some(engine.data_root.join(parent).join(name))
    };
    let root = container.merged_dir.clone().or_else(|| Some(overlay_mount(container)?.0));
    let root = root.or_else(|| match engine.driver.as_str() {
        "btrfs" => named("btrfs/subvolumes"),
        "zfs" => named("zfs/graph"),
        _ => None,
    })?;
    root.read_dir().ok()?.next().map(|_| root)
}

impl Docker {
    /// The writable layer, if the storage driver keeps that apart from the image.
    pub async fn upper_dir(&self, container: &Container) -> anyhow::Result<Option<PathBuf>> {
        let mounted = || Some(overlay_mount(container)?.1);
        match container.upper_dir.clone().or_else(mounted) {
            None if !container.running && self.engine().await?.driver == "overlayfs" => {
                self.with_root_dir(container, async |_| mounted()).await
            }
            known => Ok(known),
        }
    }

    /// Runs `work` on the container's root file system, whether the container runs or not.
    ///
    /// Docker has no call that mounts it, but keeps it mounted during an upload. So this uploads an
    /// empty archive, and holds back the end of it.
    pub async fn with_root_dir<T>(
        &self,
        container: &Container,
        work: impl AsyncFnOnce(PathBuf) -> T,
    ) -> anyhow::Result<T> {
        let engine = self.engine().await?;
        let (hold, released) = oneshot::channel::<()>();
        let archive =
            stream::iter([EMPTY_BLOCK]).chain(stream::once(released).map(|_| EMPTY_BLOCK));
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let upload = self.call_within(HOLD_DEADLINE, "mount the container", |docker| async move {
            let body = bollard::body_stream(archive);
            docker.upload_to_container(&container.id, Some(options), body).await
        });
        let mounted = async {
            loop {
                match root_dir(&engine, container) {
                    Some(root) => break root,
                    None => tokio::time::sleep(MOUNT_POLL).await,
                }
            }
        };
        let worked = async {
            let _hold = hold;
            let root = tokio::time::timeout(self.timeout, mounted).await;
            let unknown = || format!("finding the files of a container under {}", engine.driver);
            anyhow::Ok(work(root.with_context(unknown)?).await)
        };
        Ok(tokio::try_join!(async { Ok(upload.await?) }, worked)?.1)
    }
}
