//! Reports out-of-memory kills, and whose limit was reached. The kernel kills one process, which
//! need not end the lab, so this is a notice and no failure.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rootnode_proto::{LabId, labhost::NoticeKind};
use tokio::time::{Instant, sleep};

use crate::{
    cgroup::{Cgroup, OomCounts},
    docker::Docker,
    outbox::Outbox,
};

/// A student can have a process killed many times a second, and each notice is a row.
const NOTICE_EVERY: Duration = Duration::from_secs(60);

/// Each lab's counts as of its last kill. Docker's event says only that there was one.
#[derive(Default)]
pub struct OomWatch(Mutex<HashMap<LabId, (Cgroup, OomCounts, NoticeKind)>>);

impl OomWatch {
    fn labs(&self) -> MutexGuard<'_, HashMap<LabId, (Cgroup, OomCounts, NoticeKind)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(&self, id: &LabId, cgroup: Cgroup) {
        if let Some(counts) = cgroup.oom_counts() {
            self.labs().insert(id.clone(), (cgroup, counts, NoticeKind::HostOomKill));
        }
    }

    pub fn forget(&self, id: &LabId) {
        self.labs().remove(id);
    }

    /// Without counts it is the lab's limit: cgroup v1 has no event for one inside, and a pod's
    /// limit does not end the lab.
    fn cause(&self, id: &LabId) -> NoticeKind {
        let mut labs = self.labs();
        let Some((cgroup, last, cause)) = labs.get_mut(id) else { return NoticeKind::OomKill };
        let Some(now) = cgroup.oom_counts() else { return NoticeKind::OomKill };
        // One shortage can kill several processes, so unchanged counts leave the cause as it was.
        if now.own_limit > last.own_limit {
            *cause = NoticeKind::OomKill;
        } else if now.limits_inside > last.limits_inside {
            *cause = NoticeKind::PodOomKill;
        }
        *last = now;
        *cause
    }
}

pub async fn report_kills(watch: Arc<OomWatch>, docker: Arc<Docker>, outbox: Arc<Outbox>) {
    let mut reported = HashMap::new();
    loop {
        let follow = docker.follow_oom_kills(|id| {
            reported.retain(|_, at: &mut Instant| at.elapsed() < NOTICE_EVERY);
            let cause = watch.cause(&id);
            reported.entry((id, cause)).or_insert_with_key(|(id, cause)| {
                let why = match cause {
                    NoticeKind::PodOomKill => "a pod or container reached its own memory limit",
                    NoticeKind::HostOomKill => "the host ran out of memory",
                    _ => "the lab reached memory_mb",
                };
                outbox.notice(Some(id), *cause, format!("a process was killed because {why}"));
                Instant::now()
            });
        });
        follow.await;
        sleep(Duration::from_secs(1)).await;
    }
}
