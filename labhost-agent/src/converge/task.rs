//! A lab's task: it takes the step that the record calls for, and repeats one that fails.

use std::{sync::Arc, time::Duration};

use rootnode_api::ErrorCode;
use rootnode_proto::{
    LabId,
    labhost::{Rejection, WantedLab},
};
use tokio::{sync::Mutex, time::Instant};
use tracing::{Instrument, Span};

use super::{
    converger::Converger,
    lab::{Lab, Next},
};
use crate::labs::{DesiredState, Record};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A stop or removal that has failed for this long is reported. Docker restarts in less.
const BLOCKED_AFTER: Duration = Duration::from_secs(5);

impl Converger {
    /// Records wanted states, and gives each new lab a task. The caller must not cancel it.
    pub async fn accept(
        self: &Arc<Self>,
        wanted: Vec<WantedLab>,
    ) -> anyhow::Result<Vec<Rejection>> {
        let accepted = self.labs.accept(wanted).await?;
        accepted.new.into_iter().for_each(|id| self.spawn(id));
        Ok(accepted.rejected)
    }

    /// Takes in a lab that only Docker knew.
    pub async fn adopt(self: &Arc<Self>, record: Record) -> anyhow::Result<()> {
        if self.labs.adopt(record.clone()).await? {
            tracing::info!(lab = %record.lab_id, "recovered a lab from Docker's labels");
            self.roster.join(&record);
            self.spawn(record.lab_id);
        }
        Ok(())
    }

    pub fn spawn(self: &Arc<Self>, id: LabId) {
        let span = tracing::info_span!(parent: None, "lab", %id);
        tokio::spawn(self.clone().run(id).instrument(span));
    }

    async fn run(self: Arc<Self>, id: LabId) {
        let Some(signals) = self.labs.signals(&id) else { return };
        let (mut retry, mut first_try, budget) = (FIRST_RETRY, Instant::now(), Mutex::default());
        while let Some(record) = self.labs.record(&id).filter(|record| record.removed_at.is_none())
        {
            let lab = Lab { host: &self, record, signals: &signals, budget: &budget };
            // A lab that is ready has served its request, and what befalls it later is no part of that.
            let request = lab.record.request_id().filter(|_| !lab.record.is_ready());
            let span = request
                .map_or_else(Span::none, |id| tracing::info_span!("request", request_id = id));
            match lab.step().instrument(span.clone()).await {
                Ok(()) => (retry, first_try) = (FIRST_RETRY, Instant::now()),
                Err(error) => {
                    span.in_scope(|| tracing::warn!("will try again: {error:#}"));
                    if lab.record.goal != DesiredState::Running
                        && first_try.elapsed() >= BLOCKED_AFTER
                    {
                        self.labs.see(&lab.record, |seen| seen.blocked = format!("{error:#}"));
                    }
                    let _ = tokio::time::timeout(retry, lab.superseded()).await;
                    retry = LONGEST_RETRY.min(retry * 2);
                }
            }
        }
    }
}

impl Lab<'_> {
    async fn step(&self) -> anyhow::Result<()> {
        let record = &self.record;
        // Boxed, so that a lab at rest holds no memory for the steps that it is not in.
        let next = match record.goal {
            DesiredState::Absent => Box::pin(self.remove()).await?,
            DesiredState::Stopped => Box::pin(self.stop()).await?,
            DesiredState::Running if record.failure.is_some() => {
                Box::pin(self.tidy_failure()).await?
            }
            DesiredState::Running if record.is_ready() => Box::pin(self.supervise()).await?,
            DesiredState::Running => Box::pin(self.start()).await?,
        };
        match next {
            Next::Again => {}
            Next::Rest => tokio::select! {
                () = self.superseded() => {}
                () = self.signals.recheck.notified() => {}
            },
            Next::Fail(failure) => {
                tracing::warn!(code = failure.code, detail = ?failure.detail, "the lab failed");
                if failure.code == ErrorCode::StorageLimitExceeded.to_string() {
                    // Before the ledger, whose disk the lab is filling. Tidying repeats it.
                    let _ = self.stop_container(Duration::ZERO).await;
                }
                self.host.labs.amend(record, |record| record.failure = Some(failure)).await?;
            }
        }
        Ok(())
    }
}
