//! What Docker holds of this installation, read back from labels.

use std::collections::HashMap;

use bollard::{
    models::ContainerSummaryStateEnum,
    query_parameters::{EventsOptions, ListContainersOptions, ListNetworksOptions},
};
use futures::StreamExt;
use rootnode_proto::{LabId, labhost::LabSpec};

use super::{Docker, LAB_LABEL, Result, SPEC_LABEL, SUBNET_LABEL};
use crate::subnet::Subnet;

/// A lab that has a container, a network or both.
pub struct Found {
    pub subnet: Subnet,
    /// Only a container carries it.
    spec_json: Option<String>,
    pub running: bool,
}

impl Found {
    pub fn spec(&self) -> Option<LabSpec> {
        serde_json::from_str(self.spec_json.as_ref()?).ok()
    }
}

fn read(labels: Option<HashMap<String, String>>, running: bool) -> Option<(LabId, Found)> {
    let mut labels = labels?;
    let subnet = labels.get(SUBNET_LABEL)?.parse().ok()?;
    let found = Found { subnet, spec_json: labels.remove(SPEC_LABEL), running };
    Some((labels.get(LAB_LABEL)?.parse().ok()?, found))
}

impl Docker {
    pub async fn inventory(&self) -> Result<HashMap<LabId, Found>> {
        let options = ListNetworksOptions { filters: Some(self.own_filter()) };
        let networks =
            self.call("list networks", |docker| async move {
                docker.list_networks(Some(options)).await
            })
            .await?;
        let filters = Some(self.own_filter());
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let containers =
            self.call("list containers", |docker| async move {
                docker.list_containers(Some(options)).await
            })
            .await?;
        let networks = networks.into_iter().filter_map(|network| read(network.labels, false));
        let containers = containers.into_iter().filter_map(|container| {
            read(container.labels, container.state == Some(ContainerSummaryStateEnum::RUNNING))
        });
        Ok(networks.chain(containers).collect())
    }

    /// Calls `killed` for each out-of-memory kill in a lab, until the connection ends.
    pub async fn follow_oom_kills(&self, mut killed: impl FnMut(LabId)) {
        let Ok(Ok(docker)) = tokio::time::timeout(self.timeout, self.client()).await else {
            return;
        };
        let mut filters = self.own_filter();
        filters.insert("event".into(), vec!["oom".into()]);
        let mut events =
            docker.events(Some(EventsOptions { filters: Some(filters), ..Default::default() }));
        while let Some(Ok(event)) = events.next().await {
            if let Some((id, _)) = read(event.actor.and_then(|actor| actor.attributes), true) {
                killed(id);
            }
        }
        // Under socket activation no call fails while Docker restarts, so this is the only sign.
        self.link().engine_is_current = false;
    }
}
