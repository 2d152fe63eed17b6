//! What the gateway tells Prometheus.

use std::sync::Arc;

use http::StatusCode;
use prometheus_client::metrics::{counter::Counter, family::Family};
use rootnode_certs::Leaf;
use rootnode_service::monitor::{Monitored, Scrape};

use super::Gateway;
use crate::store::Store;

#[derive(Default)]
pub struct Answers {
    admitted: Counter,
    refused: Family<[(&'static str, u16); 1], Counter>,
}

impl Answers {
    /// `refusal` is the status of one of our own pages. A lab chooses its own, so that is no label.
    pub fn count(&self, refusal: Option<StatusCode>) {
        match refusal {
            None => self.admitted.inc(),
            Some(status) => self.refused.get_or_create(&[("status", status.as_u16())]).inc(),
        };
    }
}

pub struct Metrics {
    pub gateway: Arc<Gateway>,
    pub store: Store,
}

impl Monitored for Metrics {
    async fn ready(&self) -> Result<(), &'static str> {
        self.store.ping().await.or(Err("PostgreSQL does not answer"))
    }

    async fn measure(&self, scrape: &mut Scrape) {
        let Gateway { settings, answers, .. } = &*self.gateway;
        let Answers { admitted, refused } = answers;
        scrape.add("gateway_admitted", "Requests that were let in", admitted.clone());
        scrape.add("gateway_refused", "Requests that got an error page", refused.clone());
        let own = ("gateway", settings.lab_limits().identity.expiry().ok());
        let web = settings
            .tls_cert
            .iter()
            .map(|path| ("web", Leaf::read(path).ok().map(|leaf| leaf.expires)));
        scrape.certificates(web.chain([own]));
    }
}
