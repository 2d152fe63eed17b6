//! The floor: the Docker calls that a lab with a network of its own cannot do without.

use bollard::{
    Docker,
    models::{ContainerCreateBody, HostConfig, Ipam, IpamConfig, NetworkCreateRequest},
    query_parameters::RemoveContainerOptions,
};
use rootnode_tests::{image, world::LabHost};
use tokio::runtime::Runtime;

pub struct Bare {
    runtime: Runtime,
    docker: Docker,
}

pub struct Made {
    network: String,
    container: String,
}

impl Bare {
    pub fn on(host: &LabHost) -> Self {
        let runtime = Runtime::new().expect("a runtime");
        let connect = async {
            let newest = bollard::API_DEFAULT_VERSION;
            Docker::connect_with_unix(&host.docker_host(), 240, newest)?.negotiate_version().await
        };
        let docker = runtime.block_on(connect).expect("Docker answers");
        Self { runtime, docker }
    }

    /// Network create, container create and start, with a lab's image and limits.
    pub fn create(&self, number: usize) -> Made {
        let create = async {
            let subnet = Some(format!("10.250.{number}.0/29"));
            let config = Some(vec![IpamConfig { subnet, ..Default::default() }]);
            let (name, ipam) = (format!("bare-{number}"), Ipam { config, ..Default::default() });
            let request = NetworkCreateRequest { name, ipam: Some(ipam), ..Default::default() };
            let network = self.docker.create_network(request).await?.id;
            let host_config = Some(HostConfig {
                network_mode: Some(network.clone()),
                nano_cpus: Some(1_000_000_000),
                memory: Some(256 << 20),
                memory_swap: Some(256 << 20),
                pids_limit: Some(4096),
                cap_add: Some(vec!["NET_ADMIN".into(), "NET_RAW".into()]),
                ..Default::default()
            });
            let image = Some(image::NAME.into());
            let body = ContainerCreateBody { image, host_config, ..Default::default() };
            let container = self.docker.create_container(None, body).await?.id;
            self.docker.start_container(&container, None).await?;
            anyhow::Ok(Made { network, container })
        };
        self.runtime.block_on(create).expect("Docker makes a container")
    }

    pub fn destroy(&self, Made { network, container }: &Made) {
        let destroy = async {
            self.docker.stop_container(container, None).await?;
            let options = RemoveContainerOptions { v: true, ..Default::default() };
            self.docker.remove_container(container, Some(options)).await?;
            self.docker.remove_network(network).await
        };
        self.runtime.block_on(destroy).expect("Docker removes a container");
    }
}
