//! What an agent says, made safe to store. A student may own the host, so nothing is believed
//! about its shape: every text is bounded and every id is checked.

use std::net::Ipv4Addr;

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use ipnet::Ipv4Net;
use rootnode_proto::{
    LabId, egress,
    labhost::{self, NoticeKind, Phase},
};
use serde_json::json;

use crate::{domain::Failure, placement::Room};

const MAX_DETAIL: usize = 4096;
const MAX_LINE: usize = 300;

/// At most `max` characters, with no control character but line breaks and tabs.
pub fn clean(text: &str, max: usize) -> String {
    text.chars().filter(|c| !c.is_control() || "\n\t".contains(*c)).take(max).collect()
}

/// One short line, so that it forges none in a log. `None` for the empty text.
pub fn line(text: &str) -> Option<String> {
    Some(clean(text, MAX_LINE).replace('\n', " ")).filter(|line| !line.is_empty())
}

fn word(text: String, what: &str) -> anyhow::Result<Option<String>> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    ensure!(plain && text.len() <= 64, "bad {what}");
    Ok(Some(text).filter(|text| !text.is_empty()))
}

/// Where a lab is and how it does.
#[derive(Clone, Debug, Default, PartialEq, sqlx::FromRow)]
pub struct Facts {
    pub container_id: Option<String>,
    pub network_id: Option<String>,
    pub subnet: Option<String>,
    pub address: Option<String>,
    pub degraded: Option<String>,
    pub storage_enforcement: Option<String>,
}

pub struct Report {
    pub lab_id: LabId,
    pub generation: i64,
    pub phase: Phase,
    /// Present exactly when the phase is `Failed`.
    pub failure: Option<Failure>,
    pub facts: Facts,
    pub room: Room,
}

impl TryFrom<labhost::LabReport> for Report {
    type Error = anyhow::Error;

    fn try_from(raw: labhost::LabReport) -> anyhow::Result<Self> {
        let phase = raw.phase();
        ensure!(phase != Phase::Unspecified, "no phase");
        let failure = if phase == Phase::Failed {
            let failure = raw.failure.context("no failure")?;
            let code = word(failure.code, "code")?.context("no code")?;
            Some(Failure { code, detail: clean(&failure.detail, MAX_DETAIL) })
        } else {
            None
        };
        let subnet = line(&raw.subnet).map(|text| text.parse::<Ipv4Net>()).transpose()?;
        let address = line(&raw.address).map(|text| text.parse::<Ipv4Addr>()).transpose()?;
        Ok(Self {
            lab_id: raw.lab_id.try_into()?,
            // Leaves room to count on from it.
            generation: u32::try_from(raw.generation).context("absurd generation")?.into(),
            phase,
            failure,
            room: Room {
                memory_mb: raw.reserve_memory_mb.into(),
                milli_cpus: raw.reserve_milli_cpus.into(),
                labs: 1,
            },
            facts: Facts {
                container_id: word(raw.container_id, "container id")?,
                network_id: word(raw.network_id, "network id")?,
                subnet: subnet.map(|subnet| subnet.trunc().to_string()),
                address: address.map(|address| address.to_string()),
                degraded: line(&raw.degraded),
                storage_enforcement: word(raw.storage_enforcement, "storage enforcement")?,
            },
        })
    }
}

pub enum Notice {
    FirewallRepaired,
    Event { lab_id: LabId, event: &'static str, detail: serde_json::Value },
}

impl Notice {
    pub fn new(raw: labhost::Notice) -> Option<Self> {
        let (event, limit) = match raw.kind() {
            NoticeKind::Unspecified => return None,
            NoticeKind::FirewallRepaired => return Some(Self::FirewallRepaired),
            NoticeKind::OomKill => ("oom_kill", Some("lab")),
            NoticeKind::PodOomKill => ("oom_kill", Some("pod")),
            NoticeKind::HostOomKill => ("oom_kill", Some("host")),
            NoticeKind::StorageWarning => ("storage_warning", None),
        };
        let lab_id: LabId = raw.lab_id.try_into().ok()?;
        let mut detail = json!({ "lab_id": lab_id, "reason": clean(&raw.detail, MAX_LINE) });
        if let Some(limit) = limit {
            detail["limit"] = limit.into();
        }
        Some(Self::Event { lab_id, event, detail })
    }
}

#[derive(serde::Serialize)]
pub struct Refusal {
    lab_id: LabId,
    host: String,
    reason: String,
    count: u32,
    last_at: DateTime<Utc>,
}

impl Refusal {
    pub fn new(raw: egress::Refusal) -> Option<Self> {
        let last_at = DateTime::from_timestamp_millis(raw.last_unix_ms.max(0))?;
        Some(Self {
            lab_id: raw.lab_id.try_into().ok()?,
            host: raw.host.chars().filter(char::is_ascii_graphic).take(253).collect(),
            reason: word(raw.reason, "reason").ok()??,
            count: raw.count.try_into().ok()?,
            last_at: last_at.min(Utc::now()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_report_is_cut_down_or_refused() {
        let failure = labhost::Failure { code: "X".into(), detail: "\0\x1b[2Jé".repeat(9999) };
        let raw = labhost::LabReport {
            lab_id: LabId::random().to_string(),
            phase: Phase::Failed.into(),
            failure: Some(failure),
            subnet: "10.0.0.3/29".into(),
            degraded: "slow\r\nERROR forged".into(),
            ..Default::default()
        };
        let report = Report::try_from(raw.clone()).unwrap();
        let detail = report.failure.unwrap().detail;
        assert!(detail.chars().count() == MAX_DETAIL && !detail.contains(['\0', '\x1b']));
        assert_eq!(report.facts.subnet.unwrap(), "10.0.0.0/29");
        assert_eq!(report.facts.degraded.unwrap(), "slow ERROR forged");
        for bad in [
            labhost::LabReport { generation: u64::MAX, ..raw.clone() },
            labhost::LabReport { address: "evil.example".into(), ..raw.clone() },
            labhost::LabReport { container_id: "$(reboot)".into(), ..raw.clone() },
            labhost::LabReport { failure: None, ..raw.clone() },
        ] {
            assert!(Report::try_from(bad).is_err());
        }
    }
}
