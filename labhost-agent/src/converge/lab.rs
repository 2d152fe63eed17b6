//! One lab in one generation, and what each of its steps needs.

use std::time::Duration;

use rootnode_api::ErrorCode;
use rootnode_proto::{LabId, labhost::Failure};
use tokio::sync::Mutex;

use super::converger::Converger;
use crate::{
    docker::{Container, Exit},
    labs::{Record, Signals},
    storage::Budget,
};

/// How much of a failed lab's log goes into its error.
const TAIL_LINES: u32 = 20;
const TAIL_BYTES: usize = 2048;
/// A failure is reported this late at most, however slow Docker is to explain or tidy it.
pub const FAILURE_DELAY: Duration = Duration::from_secs(5);

pub struct Lab<'a> {
    pub host: &'a Converger,
    pub record: Record,
    pub signals: &'a Signals,
    /// From the container's start on, through every generation that leaves it running.
    pub budget: &'a Mutex<Option<Budget>>,
}

pub enum Next {
    /// Read the record again.
    Again,
    /// Nothing to do until something changes.
    Rest,
    Fail(Failure),
}

pub fn failure(code: ErrorCode, detail: impl ToString) -> Failure {
    Failure { code: code.to_string(), detail: detail.to_string() }
}

impl Lab<'_> {
    pub fn id(&self) -> &LabId {
        &self.record.lab_id
    }

    pub async fn superseded(&self) {
        let mut attempt = self.signals.attempt.subscribe();
        let _ = attempt.wait_for(|now| *now > self.record.attempt).await;
    }

    /// `None` when a newer generation came first.
    pub async fn unless_superseded<T>(&self, waiting: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.superseded() => None,
            outcome = waiting => Some(outcome),
        }
    }

    pub fn see_container(&self, container: &Container) {
        self.host.labs.see(&self.record, |seen| {
            seen.container_id.clone_from(&container.id);
            seen.storage_enforcement = crate::storage::enforcement(container);
        });
    }

    pub async fn exited(&self, exit: Exit) -> Failure {
        match exit {
            Exit::Removed => failure(ErrorCode::LabLost, "the lab's container no longer exists"),
            Exit::Code(status) => {
                let detail = format!("the container exited with code {status}");
                self.with_log(failure(ErrorCode::ContainerExited, detail)).await
            }
        }
    }

    pub async fn with_log(&self, mut failure: Failure) -> Failure {
        let docker = &self.host.docker;
        let read = async {
            let container = docker.container(self.id()).await.ok()??;
            docker.logs(&container.id, TAIL_LINES, TAIL_BYTES).await.ok()
        };
        if let Ok(Some(log)) = tokio::time::timeout(FAILURE_DELAY, read).await
            && !log.trim().is_empty()
        {
            failure.detail += &format!("; its log ends:\n{}", log.trim_end());
        }
        failure
    }
}
