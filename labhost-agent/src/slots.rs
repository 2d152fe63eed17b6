//! How many labs boot at once. The queues are fair, so labs of a kind start in the order they came.

use std::num::NonZeroU16;

use rootnode_proto::labhost::LabSpec;
use tokio::sync::{AcquireError, Semaphore, SemaphorePermit};

const LABS_PER_CORE: usize = 4;

#[derive(Clone, Copy)]
pub struct Limits {
    pub labs: usize,
    /// A cluster keeps a core busy while it boots, and the RootNode image exits if a step of that
    /// takes over 120 s.
    pub clusters: usize,
}

impl Limits {
    pub fn new(stated: Option<NonZeroU16>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let stated = stated.map(|labs| labs.get().into());
        Self { labs: stated.unwrap_or(LABS_PER_CORE * cores), clusters: stated.unwrap_or(cores) }
    }
}

pub struct StartSlots {
    labs: Semaphore,
    clusters: Semaphore,
}

impl StartSlots {
    pub fn new(limits: Limits) -> Self {
        Self { labs: Semaphore::new(limits.labs), clusters: Semaphore::new(limits.clusters) }
    }

    pub async fn take(&self, spec: &LabSpec) -> Result<[SemaphorePermit<'_>; 2], AcquireError> {
        let cluster = self.clusters.acquire_many(spec.runs_cluster().into()).await?;
        Ok([cluster, self.labs.acquire().await?])
    }

    pub fn free(&self) -> usize {
        self.labs.available_permits()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn clusters_boot_one_for_each_core_and_hold_up_no_other_lab() {
        let limits = Limits::new(None);
        assert_eq!(limits.clusters, std::thread::available_parallelism().unwrap().get());
        let slots = StartSlots::new(limits);
        let (cluster, plain) = (LabSpec { nested: true, ..Default::default() }, LabSpec::default());
        let take_all = |spec| std::iter::from_fn(|| slots.take(spec).now_or_never()).collect();
        let [clusters, others]: [Vec<_>; 2] = [&cluster, &plain].map(take_all);
        assert_eq!(
            [clusters.len(), others.len()],
            [limits.clusters, limits.labs - limits.clusters]
        );
    }
}
