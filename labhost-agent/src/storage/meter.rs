//! One lab's watchdog.

use std::time::Duration;

use rootnode_proto::labhost::{LabSpec, NoticeKind};
use tokio::time::{sleep, timeout};

use super::{Level, MB, enforcement, usage};
use crate::{docker::Container, host::Host, labs::Record};

/// Deleting elsewhere can hide a lab's growth from the disk's, so each is measured this often too.
const AT_LEAST_EVERY: Duration = Duration::from_secs(5 * 60);
const AT_MOST_EVERY: Duration = Duration::from_millis(250);
/// What a lab may still write while the host's disk is nearly full, and what one that resumes over
/// its limit may write while its student deletes something.
const SLACK_MB: u64 = 16;

pub struct Meter<'a> {
    host: &'a Host,
    record: &'a Record,
    container: &'a Container,
    limit_mb: u64,
}

impl<'a> Meter<'a> {
    pub fn new(
        host: &'a Host,
        record: &'a Record,
        spec: &LabSpec,
        container: &'a Container,
    ) -> Self {
        Self { host, record, container, limit_mb: spec.storage_mb.into() }
    }

    /// Ends, with the reason, when the lab has to be stopped.
    pub async fn exceeded(&mut self) -> String {
        if enforcement(self.container) == "quota" {
            return std::future::pending().await;
        }
        let (limit, warn_at) = (self.limit_mb, self.limit_mb * 4 / 5);
        // Only a lab that was resumed may start out over its limit.
        let mut ceiling = if self.record.generation > 1 { u64::MAX } else { limit };
        let (mut warned, mut used_when_full) = (false, None);
        let mut levels = self.host.disk.level.subscribe();
        loop {
            sleep(AT_MOST_EVERY).await;
            let level = *levels.borrow();
            let used = match self.measure().await {
                Ok(bytes) => bytes / MB,
                Err(error) => {
                    tracing::warn!("measuring the lab's disk use: {error:#}");
                    sleep(Duration::from_secs(5)).await;
                    continue;
                }
            };
            if used >= warn_at && !warned {
                let detail = format!("the lab uses {used} MB of its {limit} MB of storage");
                let lab = Some(&self.record.lab_id);
                self.host.outbox.notice(lab, NoticeKind::StorageWarning, detail);
            }
            warned = used >= warn_at || warned && used > limit / 2;
            if used > ceiling {
                return format!("the lab used {used} MB of storage, and its limit is {limit} MB");
            }
            ceiling = if used > limit { ceiling.min(used + SLACK_MB) } else { limit };
            used_when_full = level.nearly_full.then(|| used_when_full.unwrap_or(used));
            let last_resort = used_when_full.map_or(u64::MAX, |then| then + SLACK_MB);
            if used > last_resort {
                return format!("the lab grew to {used} MB while the host's disk was nearly full");
            }

            let next = last_resort.min(if warned { ceiling } else { warn_at });
            let room = next.saturating_sub(used).max(1);
            let due = |now: &Level| {
                now.grown_mb >= level.grown_mb + room || now.nearly_full != level.nearly_full
            };
            let _ = timeout(AT_LEAST_EVERY, levels.wait_for(due)).await;
        }
    }

    async fn measure(&self) -> anyhow::Result<u64> {
        let _turn = self.host.disk.walks.acquire().await?;
        Box::pin(usage::bytes(&self.host.docker, &self.record.lab_id)).await
    }
}
