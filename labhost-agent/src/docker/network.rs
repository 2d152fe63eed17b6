//! A lab's own bridge network.

use std::collections::HashMap;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use rootnode_proto::LabId;

use super::{Docker, Error, Result, found};
use crate::subnet::Subnet;

impl Docker {
    pub async fn network_id(&self, id: &LabId) -> Result<Option<String>> {
        let inspect = self.call("inspect the lab's network", |docker| async move {
            docker.inspect_network(&id.network_name(), None).await
        });
        let network = found(inspect.await)?.filter(|network| self.owns(network.labels.as_ref()));
        Ok(network.and_then(|network| network.id))
    }

    /// May be repeated. Docker 20.10 allows two networks of one name, but not of one subnet, so it
    /// refuses a second, and the first is then looked up.
    pub async fn create_network(&self, id: &LabId, subnet: Subnet) -> Result<String> {
        let addresses = IpamConfig {
            subnet: Some(subnet.to_string()),
            gateway: Some(subnet.gateway().to_string()),
            ..Default::default()
        };
        // Not `internal`: k3s exits without a default route.
        let request = NetworkCreateRequest {
            name: id.network_name(),
            driver: Some("bridge".into()),
            enable_ipv6: Some(false),
            ipam: Some(Ipam { config: Some(vec![addresses]), ..Default::default() }),
            options: Some(HashMap::from([
                ("com.docker.network.bridge.name".into(), id.bridge_name()),
                ("com.docker.network.bridge.enable_ip_masquerade".into(), "false".into()),
            ])),
            labels: Some(self.labels(id, subnet)),
            ..Default::default()
        };
        let create = self.call("create the lab's network", |docker| async move {
            docker.create_network(request).await
        });
        match self.tracked(create).await {
            Err(refusal @ Error::Refused { .. }) => self.network_id(id).await?.ok_or(refusal),
            created => Ok(created?.id),
        }
    }

    /// False if there was none.
    pub(super) async fn remove_network(&self, network_id: &str) -> Result<bool> {
        let remove = self.call("remove the lab's network", |docker| async move {
            docker.remove_network(network_id).await
        });
        Ok(found(remove.await)?.is_some())
    }
}
