//! One lab's watchdog.

use std::time::Duration;

use rootnode_proto::labhost::{LabSpec, NoticeKind};
use tokio::time::{sleep, timeout};

use super::{
    Level, MB, enforcement,
    usage::{self, Scope},
};
use crate::{docker::Container, host::Host, labs::Record};

/// Deleting elsewhere can hide a lab's growth from the disk's, so each is measured this often too.
const AT_LEAST_EVERY: Duration = Duration::from_secs(5 * 60);
const AT_MOST_EVERY: Duration = Duration::from_millis(250);
/// What a lab may still write while the host's disk is nearly full, and what one that resumes over
/// its limit may write while its student deletes something.
const SLACK_MB: u64 = 16;

/// Ends, with the reason, when the lab has to be stopped.
pub async fn exceeded(
    host: &Host,
    record: &Record,
    spec: &LabSpec,
    container: &Container,
) -> String {
    let own_limit = async {
        if enforcement(container) == "quota" {
            std::future::pending().await
        }
        over_limit(host, record, spec.storage_mb.into()).await
    };
    tokio::select! {
        reason = own_limit => reason,
        reason = filling_the_host(host, record) => reason,
    }
}

async fn over_limit(host: &Host, record: &Record, limit: u64) -> String {
    let warn_at = limit * 4 / 5;
    // Only a lab that was resumed may start out over its limit.
    let mut ceiling = if record.attempt > 1 { u64::MAX } else { limit };
    let mut warned = false;
    loop {
        let (used, level) = measure(host, record, Scope::BeyondQuota).await;
        if used >= warn_at && !warned {
            let detail = format!("the lab uses {used} MB of its {limit} MB of storage");
            host.outbox.notice(Some(&record.lab_id), NoticeKind::StorageWarning, detail);
        }
        warned = used >= warn_at || warned && used > limit / 2;
        if used > ceiling {
            return format!("the lab used {used} MB of storage, and its limit is {limit} MB");
        }
        ceiling = if used > limit { ceiling.min(used + SLACK_MB) } else { limit };
        let room = if warned { ceiling } else { warn_at }.saturating_sub(used);
        until_grown(host, level, room).await;
    }
}

/// Limits may add up to more than the disk. Then the labs to stop are those that keep growing.
async fn filling_the_host(host: &Host, record: &Record) -> String {
    loop {
        let _ = host.disk.level.subscribe().wait_for(|level| level.nearly_full).await;
        let (then, mut level) = measure(host, record, Scope::Everything).await;
        let mut used = then;
        while level.nearly_full {
            if used > then + SLACK_MB {
                return format!("the lab grew to {used} MB while the host's disk was nearly full");
            }
            until_grown(host, level, then + SLACK_MB - used).await;
            (used, level) = measure(host, record, Scope::Everything).await;
        }
    }
}

async fn until_grown(host: &Host, since: Level, by_mb: u64) {
    let mut levels = host.disk.level.subscribe();
    let due = levels.wait_for(|now| now.grown_mb >= since.grown_mb + by_mb.max(1));
    let _ = timeout(AT_LEAST_EVERY, due).await;
}

/// The lab's use in MB, with the disk's level from just before.
async fn measure(host: &Host, record: &Record, scope: Scope) -> (u64, Level) {
    loop {
        sleep(AT_MOST_EVERY).await;
        let turn = host.disk.walks.acquire().await;
        let level = *host.disk.level.borrow();
        match Box::pin(usage::bytes(&host.docker, &record.lab_id, scope)).await {
            Ok(bytes) => return (bytes / MB, level),
            Err(error) => tracing::warn!("measuring the lab's disk use: {error:#}"),
        }
        drop(turn);
        sleep(Duration::from_secs(5)).await;
    }
}
