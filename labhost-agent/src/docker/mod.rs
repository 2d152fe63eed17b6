//! Docker, through its local socket. Every call has a deadline and may be repeated.
//!
//! An object without this installation's label is treated as if it did not exist.

mod archive;
mod container;
mod create;
mod engine;
mod image;
mod inventory;
mod layer;
mod network;
mod seccomp;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bollard::errors::Error as BollardError;
pub use container::{Container, Exit};
pub use create::APPARMOR_PROFILE;
pub use engine::Engine;
pub use inventory::Found;
use rootnode_proto::LabId;

use crate::{settings::Settings, subnet::Subnet};

const INSTALLATION_LABEL: &str = "rootnode.installation";
const LAB_LABEL: &str = "rootnode.lab";
const SUBNET_LABEL: &str = "rootnode.subnet";
const SPEC_LABEL: &str = "rootnode.spec";

/// bollard's own timeout ends at the headers, so it is set out of the way of ours.
const BOLLARD_TIMEOUT_SECS: u64 = 7 * 24 * 60 * 60;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Docker refused to {action}: {message}")]
    Refused { action: &'static str, status: u16, message: String },
    /// The call may or may not have taken effect, or may still.
    #[error("Docker gave no answer when asked to {action}: {cause}")]
    Unanswered { action: &'static str, cause: String },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn new(action: &'static str, error: BollardError) -> Self {
        match error {
            BollardError::DockerResponseServerError { status_code, message } => {
                Self::Refused { action, status: status_code, message }
            }
            // An error inside a 200, as a pull sends them.
            BollardError::DockerStreamError { error } => {
                Self::Refused { action, status: 200, message: error }
            }
            other => {
                let cause = anyhow::Error::new(other).root_cause().to_string();
                Self::Unanswered { action, cause }
            }
        }
    }
}

/// Turns "no such object" into `None`.
fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Refused { status: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

pub struct Docker {
    socket: String,
    installation: String,
    timeout: Duration,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    /// Dropped when Docker stops answering, since it may come back as another version.
    client: Option<bollard::Docker>,
    problem: Option<String>,
    last_abandoned: Option<Instant>,
    engine: Option<Arc<Engine>>,
    engine_is_current: bool,
}

/// Notes a call that ends without an answer, be it by its own deadline or by its caller's.
struct InFlight<'a>(Option<&'a Docker>);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if let Some(docker) = self.0 {
            docker.link().last_abandoned = Some(Instant::now());
        }
    }
}

impl Docker {
    pub fn new(settings: &Settings) -> Self {
        Self {
            socket: settings.docker_host.clone(),
            installation: settings.installation.clone(),
            timeout: settings.docker_timeout,
            link: Mutex::default(),
        }
    }

    fn link(&self) -> std::sync::MutexGuard<'_, Link> {
        self.link.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    async fn client(&self) -> std::result::Result<bollard::Docker, BollardError> {
        if let Some(client) = self.link().client.clone() {
            return Ok(client);
        }
        let newest = bollard::API_DEFAULT_VERSION;
        let client =
            bollard::Docker::connect_with_unix(&self.socket, BOLLARD_TIMEOUT_SECS, newest)?
                .negotiate_version()
                .await?;
        self.link().client = Some(client.clone());
        Ok(client)
    }

    async fn call<T, F>(
        &self,
        action: &'static str,
        request: impl FnOnce(bollard::Docker) -> F,
    ) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, BollardError>>,
    {
        self.call_within(self.timeout, action, request).await
    }

    async fn call_within<T, F>(
        &self,
        deadline: Duration,
        action: &'static str,
        request: impl FnOnce(bollard::Docker) -> F,
    ) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, BollardError>>,
    {
        // Boxed, or every lab's task would hold the largest request for as long as it lives.
        let call = Box::pin(async { request(self.client().await?).await });
        let outcome = match tokio::time::timeout(deadline, call).await {
            Ok(outcome) => outcome.map_err(|error| Error::new(action, error)),
            Err(_) => Err(Error::Unanswered {
                action,
                cause: format!("{} passed", humantime::format_duration(deadline)),
            }),
        };
        if let Err(Error::Unanswered { .. }) = outcome {
            self.link().client = None;
        }
        outcome
    }

    /// For a call that makes or starts something, which may still land after we gave up on it.
    async fn tracked<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut in_flight = InFlight(Some(self));
        let outcome = call.await;
        if !matches!(outcome, Err(Error::Unanswered { .. })) {
            in_flight.0 = None;
        }
        outcome
    }

    /// When a call that makes or starts something was last left without an answer.
    pub fn last_abandoned(&self) -> Option<Instant> {
        self.link().last_abandoned
    }

    /// Asks whether Docker answers, and keeps the outcome for [`Self::problem`].
    pub async fn ping(&self) -> bool {
        let outcome = async {
            self.call("answer a ping", |docker| async move { docker.ping().await }).await?;
            self.engine().await
        };
        let outcome = outcome.await;
        let problem = outcome.err().map(|error| format!("{error} (at {})", self.socket));
        let mut link = self.link();
        if let (Some(problem), None) = (&problem, &link.problem) {
            tracing::warn!("{problem}");
        }
        link.problem = problem;
        link.problem.is_none()
    }

    pub fn problem(&self) -> Option<String> {
        self.link().problem.clone()
    }

    /// Removes a lab's container and then its network. To find a network by name Docker reads them
    /// all, so `network_id` is tried first.
    pub async fn remove_lab(
        &self,
        id: &LabId,
        grace: Duration,
        network_id: Option<String>,
    ) -> Result<()> {
        if let Some(container) = self.container(id).await? {
            if container.running && !grace.is_zero() {
                self.stop(&container.id, grace).await?;
            }
            self.remove(&container.id).await?;
        }
        if let Some(network_id) = network_id
            && self.remove_network(&network_id).await?
        {
            return Ok(());
        }
        if let Some(network_id) = self.network_id(id).await? {
            self.remove_network(&network_id).await?;
        }
        Ok(())
    }

    fn labels(&self, id: &LabId, subnet: Subnet) -> HashMap<String, String> {
        HashMap::from([
            (INSTALLATION_LABEL.into(), self.installation.clone()),
            (LAB_LABEL.into(), id.to_string()),
            (SUBNET_LABEL.into(), subnet.to_string()),
        ])
    }

    fn owns(&self, labels: Option<&HashMap<String, String>>) -> bool {
        labels.and_then(|labels| labels.get(INSTALLATION_LABEL)) == Some(&self.installation)
    }

    fn own_filter(&self) -> HashMap<String, Vec<String>> {
        let label = format!("{INSTALLATION_LABEL}={}", self.installation);
        HashMap::from([("label".into(), vec![label])])
    }
}
