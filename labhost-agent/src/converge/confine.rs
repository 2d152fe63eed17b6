//! The limits on a running lab that the agent holds, and not Docker.

use rootnode_api::ErrorCode;
use rootnode_proto::labhost::{Failure, LabSpec};

use super::lab::{Lab, failure};
use crate::{
    cgroup::{self, Cgroup},
    docker::Container,
    storage::Budget,
    subnet::Subnet,
};

impl Lab<'_> {
    /// A failure here costs classmates fairness and no privacy, so the lab runs all the same.
    pub(super) async fn confine(&self, container: &Container, subnet: Subnet) {
        let host = self.host;
        if let Some(cgroup) = Cgroup::of(&container.id, container.pid) {
            // Only then may a lab that is not privileged make cgroups.
            let remapped = host.docker.last_engine().is_some_and(|engine| engine.remap.is_some());
            if remapped
                && cgroup::is_v2()
                && let Err(error) = cgroup.limit_descendants()
            {
                tracing::warn!("the lab's cgroups are not limited in number: {error}");
            }
            host.oom.watch(self.id(), cgroup);
        }
        if let Err(error) = host.bandwidth.enrol(self.id(), subnet).await {
            tracing::warn!("the lab is not held to its share of the network: {error:#}");
        }
    }

    /// Ends when the running lab holds too much disk.
    pub(super) async fn outgrown(&self, spec: &LabSpec, container: &Container) -> Failure {
        let mut budget = self.budget.lock().await;
        // An earlier agent may have resumed the lab over its limit.
        let budget =
            budget.get_or_insert_with(|| Budget::new(spec.storage_mb, self.record.attempt > 1));
        let reason = self.host.meter().exceeded(self.id(), container, budget).await;
        failure(ErrorCode::StorageLimitExceeded, reason)
    }
}
