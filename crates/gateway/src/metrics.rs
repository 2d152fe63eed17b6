//! What the gateway tells Prometheus.

use std::path::PathBuf;

use http::StatusCode;
use prometheus_client::metrics::{counter::Counter, family::Family};
use rootnode_certs::{Leaf, tls};
use rootnode_platform::Database;
use rootnode_service::monitor::{Monitored, Scrape};

#[derive(Clone, Default)]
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
    pub answers: Answers,
    pub database: Database,
    pub identity: tls::Files,
    pub web_certificate: Option<PathBuf>,
}

impl Monitored for Metrics {
    async fn ready(&self) -> Result<(), &'static str> {
        self.database.ping().await.or(Err("PostgreSQL does not answer"))
    }

    async fn measure(&self, scrape: &mut Scrape) {
        let Answers { admitted, refused } = &self.answers;
        scrape.add("gateway_admitted", "Requests that were let in", admitted.clone());
        scrape.add("gateway_refused", "Requests that got an error page", refused.clone());
        let own = ("gateway", self.identity.expiry().ok());
        let web = self
            .web_certificate
            .iter()
            .map(|path| ("web", Leaf::read(path).ok().map(|leaf| leaf.expires)));
        scrape.certificates(web.chain([own]));
    }
}
