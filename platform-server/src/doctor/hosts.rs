//! One lab host as the platform sees it: the certificate to dial with, the agent, and its checks.
//!
//! What a host says of itself goes under `hosts/<id>/`, so it cannot pose as any other check.

use std::path::Path;

use rootnode_certs::Role;
use rootnode_doctor::{Check, Status, certificate};
use rootnode_platform::{dial::Endpoint, text::line};
use rootnode_proto::{HostId, labhost::DoctorRequest};

use super::{files, remote};
use crate::{config::Template, hosts::Address};

pub async fn checks(
    address: &Address,
    seed_file: &Path,
    needs: &DoctorRequest,
    canary: Option<&Template>,
) -> Vec<Check> {
    let (Ok(host), Ok(_), Ok(tls)) = (
        address.lab_host_id.parse::<HostId>(),
        address.endpoint.parse::<Endpoint>(),
        address.tls_files(),
    ) else {
        let id = format!("agent/{}", address.lab_host_id.escape_default());
        let detail = "its row of lab_hosts lacks a valid id, an https:// endpoint or a TLS path";
        let fix = format!("# The seed overwrites the row.\n{}", files::edit(seed_file, 1));
        return vec![Check::fail(&id, detail, fix)];
    };
    let own = certificate::check(&format!("certificate/{host}"), &tls, &Role::Controller);
    if own.status == Status::Fail {
        return vec![own];
    }
    let id = format!("agent/{host}");
    let mut found = match remote::examine(address, needs.clone()).await {
        Ok(found) => found,
        Err(error) => return vec![own, unanswered(&id, &host, &error)],
    };
    let mut checks = vec![own, Check::pass(&id, "it answers, and each end accepts the other")];
    if let Some(template) = canary {
        match remote::canary(address, template).await {
            Ok(results) => found.extend(results),
            Err(error) => checks.push(unanswered(&format!("canary/{host}"), &host, &error)),
        }
    }
    checks.extend(found.into_iter().map(|check| Check {
        id: format!("hosts/{host}/{}", check.id),
        fix: check.fix.map(|fix| format!("# On {host}, and nowhere else.\n{fix}")),
        ..check
    }));
    checks
}

/// Only the root cause, since the rest names the endpoint.
fn unanswered(id: &str, host: &HostId, error: &anyhow::Error) -> Check {
    let cause = line(&error.root_cause().to_string()).unwrap_or_default();
    let fix = if cause.contains("certificate") {
        format!(
            "# On {host}. If its certificate passes there, the two ends have different CAs.\nlabhost-agent doctor"
        )
    } else {
        format!(
            "# On {host}. If that does not help, check its endpoint and the way to it.\nsystemctl restart labhost-agent"
        )
    };
    Check::fail(id, format!("no usable answer: {cause}"), fix)
}
