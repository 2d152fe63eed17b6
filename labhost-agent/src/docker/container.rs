//! A container that exists: inspect, start, wait, stop, remove, and look inside.

use std::{collections::VecDeque, path::PathBuf, time::Duration};

use bollard::{
    exec::StartExecResults,
    models::{ContainerInspectResponse, ExecConfig},
    query_parameters::{LogsOptions, RemoveContainerOptions, StopContainerOptions},
};
use futures::{Stream, StreamExt, TryStreamExt};
use rootnode_proto::LabId;

use super::{Docker, Result, found};

/// How long to leave Docker alone after it failed to answer.
const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Container {
    pub id: String,
    pub running: bool,
    pub exit_code: i64,
    pub pid: i64,
    /// Docker holds `storage_mb` for the writable layer.
    pub has_quota: bool,
    /// The writable layer, where the storage driver names it.
    pub upper_dir: Option<PathBuf>,
    /// Where its root file system is mounted while in use, likewise.
    pub merged_dir: Option<PathBuf>,
    pub volume_dirs: Vec<PathBuf>,
}

impl From<ContainerInspectResponse> for Container {
    fn from(inspected: ContainerInspectResponse) -> Self {
        let state = inspected.state.unwrap_or_default();
        let storage_opt = inspected.host_config.and_then(|config| config.storage_opt);
        let mut driver = inspected.graph_driver.map(|driver| driver.data).unwrap_or_default();
        let mounts = inspected.mounts.into_iter().flatten();
        Self {
            id: inspected.id.unwrap_or_default(),
            running: state.running.unwrap_or_default(),
            exit_code: state.exit_code.unwrap_or_default(),
            pid: state.pid.unwrap_or_default(),
            has_quota: storage_opt.is_some_and(|options| options.contains_key("size")),
            upper_dir: driver.remove("UpperDir").map(Into::into),
            merged_dir: driver.remove("MergedDir").map(Into::into),
            volume_dirs: mounts.filter_map(|mount| mount.source).map(Into::into).collect(),
        }
    }
}

pub enum Exit {
    Code(i64),
    Removed,
}

impl Docker {
    pub async fn container(&self, id: &LabId) -> Result<Option<Container>> {
        let inspect = self.call("inspect the container", |docker| async move {
            docker.inspect_container(&id.container_name(), None).await
        });
        let ours = |inspected: &ContainerInspectResponse| {
            self.owns(inspected.config.as_ref().and_then(|config| config.labels.as_ref()))
        };
        Ok(found(inspect.await)?.filter(ours).map(Container::from))
    }

    /// The apparent size of the writable layer, for drivers that name no directory to measure.
    pub async fn layer_size(&self, container: &str) -> Result<u64> {
        let options = bollard::query_parameters::InspectContainerOptions { size: true };
        let inspect = self.call("measure the container", |docker| async move {
            docker.inspect_container(container, Some(options)).await
        });
        Ok(inspect.await?.size_rw.unwrap_or_default().unsigned_abs())
    }

    pub async fn start(&self, container: &str) -> Result<()> {
        self.tracked(self.call("start the container", |docker| async move {
            docker.start_container(container, None).await.map(drop)
        }))
        .await
    }

    /// Ends only when Docker says that the container is not running. Silence is not an exit.
    pub async fn exit(&self, id: &LabId) -> Exit {
        /// A wait costs nothing while it lasts, and is renewed in case its answer got lost.
        const RENEW: Duration = Duration::from_secs(10 * 60);
        loop {
            let wait = Box::pin(async {
                self.client().await.ok()?.wait_container(&id.container_name(), None).next().await
            });
            let _ = tokio::time::timeout(RENEW, wait).await;
            match self.container(id).await {
                Ok(None) => return Exit::Removed,
                Ok(Some(container)) if !container.running => {
                    return Exit::Code(container.exit_code);
                }
                _ => tokio::time::sleep(RETRY).await,
            }
        }
    }

    /// SIGTERM, and SIGKILL after `grace`.
    pub async fn stop(&self, container: &str, grace: Duration) -> Result<()> {
        let options =
            StopContainerOptions { t: Some(grace.as_secs_f64().ceil() as i32), signal: None };
        let stop =
            self.call_within(self.timeout + grace, "stop the container", |docker| async move {
                docker.stop_container(container, Some(options)).await
            });
        found(stop.await).map(drop)
    }

    /// Removes the container with its anonymous volumes.
    pub async fn remove(&self, container: &str) -> Result<()> {
        let options = RemoveContainerOptions { v: true, force: true, link: false };
        let remove = self.call("remove the container", |docker| async move {
            docker.remove_container(container, Some(options)).await
        });
        found(remove.await).map(drop)
    }

    /// The last `lines` lines of output, cut to their last `max_bytes`.
    pub async fn logs(&self, container: &str, lines: u32, max_bytes: usize) -> Result<String> {
        let options = LogsOptions {
            stdout: true,
            stderr: true,
            tail: lines.to_string(),
            ..Default::default()
        };
        self.call("read the log", |docker| async move {
            tail(docker.logs(container, Some(options)), max_bytes).await
        })
        .await
    }

    /// Runs a command in the lab. Returns its exit code and the end of its output.
    pub async fn exec(
        &self,
        container: &str,
        command: &[String],
        deadline: Duration,
    ) -> Result<(i64, String)> {
        self.exec_as(None, container, command, deadline).await
    }

    /// [`Self::exec`] as `user`, if that is given, and not as the image's user.
    pub async fn exec_as(
        &self,
        user: Option<&str>,
        container: &str,
        command: &[String],
        deadline: Duration,
    ) -> Result<(i64, String)> {
        const OUTPUT_BYTES: usize = 1024;
        let config = ExecConfig {
            cmd: Some(command.to_vec()),
            user: user.map(Into::into),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        self.call_within(deadline, "run a command in the lab", |docker| async move {
            let exec = docker.create_exec(container, config).await?.id;
            let output = match docker.start_exec(&exec, None).await? {
                StartExecResults::Attached { output, .. } => tail(output, OUTPUT_BYTES).await?,
                StartExecResults::Detached => String::new(),
            };
            // A command that closed its output but still runs has no code, and has not succeeded.
            Ok((docker.inspect_exec(&exec).await?.exit_code.unwrap_or(-1), output))
        })
        .await
    }
}

async fn tail<E>(
    output: impl Stream<Item = std::result::Result<bollard::container::LogOutput, E>>,
    max_bytes: usize,
) -> std::result::Result<String, E> {
    let keep = async |mut kept: VecDeque<u8>, chunk: bollard::container::LogOutput| {
        kept.extend(chunk.as_ref());
        kept.drain(..kept.len().saturating_sub(max_bytes));
        Ok(kept)
    };
    let kept = Vec::from(output.try_fold(VecDeque::new(), keep).await?);
    Ok(String::from_utf8_lossy(&kept).into_owned())
}
