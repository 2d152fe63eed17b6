//! One task for each lab, which moves it towards its record and then keeps watch.
//!
//! Every step looks at what is there before it acts, so a restart at any point just goes on. A
//! newer generation interrupts waiting, but never a Docker call.

mod confine;
mod launch;
mod remove;
mod start;
mod supervise;

use std::{sync::Arc, time::Duration};

use rootnode_proto::{LabId, code, labhost::Failure};
use tokio::sync::Mutex;
use tracing::{Instrument, Span};

use crate::{
    docker::{Container, Exit},
    host::Host,
    labs::{Goal, Record, Signals},
    storage::Budget,
};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How much of a failed lab's log goes into its error.
const TAIL_LINES: u32 = 20;
const TAIL_BYTES: usize = 2048;
/// How long to leave Docker alone after it failed to answer.
const DOCKER_RETRY: Duration = Duration::from_millis(250);
/// A failure is reported this late at most, however slow Docker is to explain or tidy it.
const FAILURE_DELAY: Duration = Duration::from_secs(5);

/// One lab in one generation.
struct Lab<'a> {
    host: &'a Host,
    record: Record,
    signals: &'a Signals,
    /// From the container's start on, through every generation that leaves it running.
    budget: &'a Mutex<Option<Budget>>,
}

enum Next {
    /// Read the record again.
    Again,
    /// Nothing to do until something changes.
    Rest,
    Fail(Failure),
}

fn failure(code: &str, detail: impl ToString) -> Failure {
    Failure { code: code.into(), detail: detail.to_string() }
}

pub fn spawn(host: &Arc<Host>, id: LabId) {
    let span = tracing::info_span!(parent: None, "lab", %id);
    tokio::spawn(run(host.clone(), id).instrument(span));
}

async fn run(host: Arc<Host>, id: LabId) {
    let Some(signals) = host.labs.signals(&id) else { return };
    let (mut retry, budget) = (FIRST_RETRY, Mutex::default());
    while let Some(record) = host.labs.record(&id).filter(|record| record.removed_at.is_none()) {
        let lab = Lab { host: &host, record, signals: &signals, budget: &budget };
        // A lab that is ready has served its request, and what befalls it later is no part of that.
        let request = lab.record.request_id().filter(|_| !lab.record.is_ready());
        let span =
            request.map_or_else(Span::none, |id| tracing::info_span!("request", request_id = id));
        match lab.step().instrument(span.clone()).await {
            Ok(()) => retry = FIRST_RETRY,
            Err(error) => {
                span.in_scope(|| tracing::warn!("will try again: {error:#}"));
                let _ = tokio::time::timeout(retry, lab.superseded()).await;
                retry = LONGEST_RETRY.min(retry * 2);
            }
        }
    }
}

impl Lab<'_> {
    async fn step(&self) -> anyhow::Result<()> {
        let record = &self.record;
        // Boxed, so that a lab at rest holds no memory for the steps that it is not in.
        let next = match record.goal {
            Goal::Absent => Box::pin(self.remove()).await?,
            Goal::Stopped => Box::pin(self.stop()).await?,
            Goal::Running if record.failure.is_some() => Box::pin(self.tidy_failure()).await?,
            Goal::Running if record.is_ready() => Box::pin(self.supervise()).await?,
            Goal::Running => Box::pin(self.start()).await?,
        };
        match next {
            Next::Again => {}
            Next::Rest => tokio::select! {
                () = self.superseded() => {}
                () = self.signals.recheck.notified() => {}
            },
            Next::Fail(failure) => {
                tracing::warn!(code = failure.code, detail = ?failure.detail, "the lab failed");
                if failure.code == code::STORAGE_LIMIT_EXCEEDED {
                    // Before the ledger, whose disk the lab is filling. Tidying repeats it.
                    let _ = self.stop_container(Duration::ZERO).await;
                }
                self.host.labs.amend(record, |record| record.failure = Some(failure)).await?;
            }
        }
        Ok(())
    }

    fn id(&self) -> &LabId {
        &self.record.lab_id
    }

    async fn superseded(&self) {
        let mut attempt = self.signals.attempt.subscribe();
        let _ = attempt.wait_for(|now| *now > self.record.attempt).await;
    }

    /// `None` when a newer generation came first.
    async fn unless_superseded<T>(&self, waiting: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.superseded() => None,
            outcome = waiting => Some(outcome),
        }
    }

    fn see_container(&self, container: &Container) {
        self.host.labs.see(&self.record, |seen| {
            seen.container_id.clone_from(&container.id);
            seen.storage_enforcement = crate::storage::enforcement(container);
        });
    }

    async fn exited(&self, exit: Exit) -> Failure {
        match exit {
            Exit::Removed => failure(code::LAB_LOST, "the lab's container no longer exists"),
            Exit::Code(status) => {
                let detail = format!("the container exited with code {status}");
                self.with_log(failure(code::CONTAINER_EXITED, detail)).await
            }
        }
    }

    async fn with_log(&self, mut failure: Failure) -> Failure {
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
