//! One lab's watchdog: it measures the lab when that is due, and has its budget judge it.

use std::time::Duration;

use rootnode_proto::{
    LabId,
    labhost::{LabSpec, NoticeKind},
};
use tokio::time::{sleep, timeout};

use super::{
    Budget, Disks, MB,
    budget::{Usage, Verdict},
    usage,
};
use crate::{
    docker::{Container, Docker},
    labs::Record,
    outbox::Outbox,
};

/// Deleting elsewhere can hide a lab's growth from the disk's, so each is measured this often too.
const AT_LEAST_EVERY: Duration = Duration::from_secs(5 * 60);
const AT_MOST_EVERY: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);

pub struct Meter<'a> {
    pub docker: &'a Docker,
    pub disks: &'a Disks,
    pub outbox: &'a Outbox,
}

impl Meter<'_> {
    /// For a lab that is about to start. Measured any later, it could have grown unblamed.
    pub async fn budget_at_start(
        &self,
        record: &Record,
        spec: &LabSpec,
        container: &Container,
    ) -> Budget {
        let mut budget = Budget::new(spec.storage_mb, record.was_used());
        let usage = if record.was_used() {
            let _turn = self.disks.walks.acquire().await;
            usage::measure(self.docker, container).await
        } else {
            Ok(Usage::default())
        };
        match usage {
            Ok(usage) => _ = self.judge(&record.lab_id, &mut budget, &usage),
            Err(error) => tracing::warn!("measuring the lab's disk use: {error:#}"),
        }
        budget
    }

    /// The room that the lab has left, or why it has to be stopped.
    fn judge(&self, id: &LabId, budget: &mut Budget, usage: &Usage) -> Result<u64, String> {
        match budget.judge(usage, &self.disks.rooms(self.docker)) {
            Verdict::Stop(reason) => Err(reason),
            Verdict::Within { room, warning } => {
                if let Some(detail) = warning {
                    self.outbox.notice(Some(id), NoticeKind::StorageWarning, detail);
                }
                Ok(room)
            }
        }
    }

    /// Ends, with the reason, when the lab has to be stopped.
    pub async fn exceeded(&self, id: &LabId, container: &Container, budget: &mut Budget) -> String {
        loop {
            sleep(AT_MOST_EVERY).await;
            let turn = self.disks.walks.acquire().await;
            let grown_mb = self.disks.grown_mb();
            let measured = Box::pin(usage::measure(self.docker, container)).await;
            drop(turn);
            match measured.map(|usage| self.judge(id, budget, &usage)) {
                Ok(Err(reason)) => return reason,
                Ok(Ok(room)) => {
                    let due = self.disks.until_grown_to(grown_mb + (room / MB).max(1));
                    let _ = timeout(AT_LEAST_EVERY, due).await;
                }
                Err(error) => {
                    tracing::warn!("measuring the lab's disk use: {error:#}");
                    sleep(RETRY).await;
                }
            }
        }
    }
}
