//! Turns a spec into a container. Nothing of the agent's own environment goes into it.

use std::{
    collections::{BTreeMap, HashMap},
    time::SystemTime,
};

use bollard::{
    models::{
        ContainerCreateBody, EndpointIpamConfig, EndpointSettings, HostConfig,
        HostConfigCgroupnsModeEnum, HostConfigLogConfig, NetworkingConfig, RestartPolicy,
        RestartPolicyNameEnum,
    },
    query_parameters::{CreateContainerOptions, UploadToContainerOptions},
};
use rootnode_proto::{LabId, labhost::LabSpec, ports};

use super::{Docker, Engine, Error, Result, SPEC_LABEL, seccomp};
use crate::{
    cgroup,
    subnet::{K3S_RANGES, Subnet},
};

/// The node name that the RootNode image gives k3s. `kubectl logs` dials it.
const K3S_NODE: &str = "k8s-lab";
/// As `deploy/lab-host/nested.apparmor` names it.
pub const APPARMOR_PROFILE: &str = "rootnode-nested";

impl Docker {
    /// Where Docker may have a quota it is asked to hold `storage_mb` itself, and is asked again
    /// without that if it cannot.
    pub async fn create_container(
        &self,
        id: &LabId,
        spec: &LabSpec,
        subnet: Subnet,
        engine: &Engine,
    ) -> Result<()> {
        let quota = engine.offers_quota;
        let create = |quota| {
            let mut labels = self.labels(id, subnet);
            labels.extend(serde_json::to_string(spec).map(|json| (SPEC_LABEL.into(), json)));
            let body = ContainerCreateBody {
                labels: Some(labels),
                ..body(id, spec, subnet, engine, quota)
            };
            let name = Some(id.container_name());
            let options = CreateContainerOptions { name, ..Default::default() };
            self.tracked(self.call("create the container", |docker| async move {
                docker.create_container(Some(options), body).await
            }))
        };
        let created = match create(quota).await {
            Err(Error::Refused { message, .. }) if quota && message.contains("storage-opt") => {
                create(false).await
            }
            other => other,
        }?;
        // Docker drops a limit that the kernel cannot hold, and only warns. No swap limit is no
        // loss on a host without swap.
        let lost = |warning: &&String| warning.contains("discarded") && !warning.contains("swap");
        match created.warnings.iter().find(lost) {
            Some(warning) => {
                let action = "hold the lab's limits";
                Err(Error::Refused { action, status: 201, message: warning.clone() })
            }
            None => Ok(()),
        }
    }

    pub async fn put_files(&self, container: &str, spec: &LabSpec, subnet: Subnet) -> Result<()> {
        if spec.files.is_empty() {
            return Ok(());
        }
        let options = UploadToContainerOptions {
            path: "/".into(),
            no_overwrite_dir_non_dir: Some("true".into()),
            ..Default::default()
        };
        self.call("put the template's files in", |docker| async move {
            let archive = bollard::body_full(archive(spec, subnet)?.into());
            docker.upload_to_container(container, Some(options), archive).await
        })
        .await
    }
}

/// What the lab's root may do.
fn powers(spec: &LabSpec, engine: &Engine) -> HostConfig {
    if !spec.nested {
        return HostConfig {
            privileged: Some(spec.privileged),
            // Docker refuses a privileged container in a user namespace.
            userns_mode: (spec.privileged && engine.remap.is_some()).then(|| "host".into()),
            cap_add: Some(spec.cap_add.clone()),
            ..Default::default()
        };
    }
    let mut profiles = vec![format!("seccomp={}", seccomp::nested_profile())];
    profiles.extend(engine.apparmor.then(|| format!("apparmor={APPARMOR_PROFILE}")));
    HostConfig {
        cap_add: Some(vec!["ALL".into()]),
        security_opt: Some(profiles),
        // Kubernetes sets its own network's sysctls, and a lab that may mount could undo both lists.
        masked_paths: Some(Vec::new()),
        readonly_paths: Some(Vec::new()),
        ..Default::default()
    }
}

fn body(
    id: &LabId,
    spec: &LabSpec,
    subnet: Subnet,
    engine: &Engine,
    quota: bool,
) -> ContainerCreateBody {
    let memory = i64::from(spec.memory_mb) << 20;
    let host_config = HostConfig {
        runtime: Some(spec.runtime.clone()).filter(|runtime| !runtime.is_empty()),
        nano_cpus: Some(i64::from(spec.milli_cpus) * 1_000_000),
        memory: Some(memory),
        memory_swap: Some(memory),
        pids_limit: Some(spec.pids.into()),
        storage_opt: quota.then(|| [("size".into(), format!("{}m", spec.storage_mb))].into()),
        cgroupns_mode: cgroup::is_v2().then_some(HostConfigCgroupnsModeEnum::PRIVATE),
        network_mode: Some(id.network_name()),
        // With no `Dns` of its own, Docker forwards a lab's queries from the host's namespace.
        dns: Some(vec![subnet.gateway().to_string()]),
        dns_search: Some(vec![".".into()]),
        restart_policy: Some(RestartPolicy {
            name: Some(RestartPolicyNameEnum::NO),
            ..Default::default()
        }),
        log_config: Some(HostConfigLogConfig {
            typ: Some("json-file".into()),
            config: Some(
                [("max-size".into(), "5m".into()), ("max-file".into(), "2".into())].into(),
            ),
        }),
        ..powers(spec, engine)
    };
    // k3s does not restart on a changed address.
    let address = Some(subnet.address().to_string());
    let endpoint = EndpointSettings {
        ipam_config: Some(EndpointIpamConfig { ipv4_address: address, ..Default::default() }),
        ..Default::default()
    };
    ContainerCreateBody {
        image: Some(spec.image.clone()),
        hostname: Some(spec.hostname.clone()),
        env: Some(env(spec, subnet)),
        host_config: Some(host_config),
        networking_config: Some(NetworkingConfig {
            endpoints_config: Some(HashMap::from([(id.network_name(), endpoint)])),
        }),
        ..Default::default()
    }
}

/// Upper case only: curl honours a lower-case `http_proxy` but not the ranges in `NO_PROXY`, and
/// would send a student's requests for cluster addresses to the proxy.
fn env(spec: &LabSpec, subnet: Subnet) -> Vec<String> {
    let mut env = BTreeMap::new();
    if spec.proxy_env {
        let proxy = format!("http://{}:{}", subnet.gateway(), ports::PROXY.dialled);
        let ([pods, services], address, name) = (K3S_RANGES, subnet.address(), &spec.hostname);
        let direct = format!(
            "localhost,127.0.0.1,{pods},{services},{address},{subnet},{name},{K3S_NODE},.svc,.cluster.local"
        );
        env.extend([("HTTP_PROXY", proxy.clone()), ("HTTPS_PROXY", proxy), ("NO_PROXY", direct)]);
    }
    env.extend(spec.env.iter().map(|(name, value)| (name.as_str(), expand(value, subnet))));
    env.into_iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn expand(text: &str, subnet: Subnet) -> String {
    text.replace("${LAB_ADDRESS}", &subnet.address().to_string())
        .replace("${GATEWAY_ADDRESS}", &subnet.gateway().to_string())
}

fn archive(spec: &LabSpec, subnet: Subnet) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in &spec.files {
        let content = expand(content, subnet);
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(if content.starts_with("#!") { 0o755 } else { 0o644 });
        header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        archive.append_data(&mut header, path.trim_start_matches('/'), content.as_bytes())?;
    }
    archive.into_inner()
}
