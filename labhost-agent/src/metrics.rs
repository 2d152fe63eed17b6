//! What the agent tells Prometheus.

use std::sync::Arc;

use rootnode_certs::tls;
use rootnode_proto::labhost::Phase;
use rootnode_service::monitor::{Monitored, Scrape};

use crate::{labs::Labs, slots::StartSlots, status::HostStatus};

pub struct Metrics {
    pub status: Arc<HostStatus>,
    pub labs: Arc<Labs>,
    pub start_slots: Arc<StartSlots>,
    pub certificate: tls::Files,
}

impl Monitored for Metrics {
    async fn ready(&self) -> Result<(), &'static str> {
        let able = self.status.recovered.get().is_some() && self.status.info().problem.is_empty();
        able.then_some(()).ok_or("no lab can start: `labhost-agent doctor` says why")
    }

    async fn measure(&self, scrape: &mut Scrape) {
        let (labs, _) = self.labs.reports_since(None);
        let phases = [
            ("converging", Phase::Converging),
            ("running", Phase::Running),
            ("stopped", Phase::Stopped),
            ("failed", Phase::Failed),
        ];
        let count = |phase| labs.iter().filter(|lab| lab.phase() == phase).count() as f64;
        let counts = phases.map(|(name, phase)| ([name], count(phase)));
        scrape.gauges("agent_labs", "Labs on this host", ["phase"], counts);
        let free = self.start_slots.free() as i64;
        scrape.gauge("agent_free_start_slots", "How many more labs may boot at once", free);
        scrape.certificates([("host", self.certificate.expiry().ok())]);
    }
}
