//! What an agent says, made safe to store. A student may own the host, so nothing is believed
//! about its shape: every text is bounded and every id is checked.

use std::net::Ipv4Addr;

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use ipnet::Ipv4Net;
use rootnode_api::{EventDetail, EventType, MemoryLimit, Resources};
use rootnode_platform::text::{MAX_LINE, clean, line};
use rootnode_proto::{
    LabId, egress,
    labhost::{self, NoticeKind, Phase},
};

use crate::domain::Failure;

const MAX_DETAIL: usize = 4096;
/// The year 2286, well within what PostgreSQL can hold.
const MAX_UNIX_MS: i64 = 10_000_000_000_000;

fn word(text: String, what: &str) -> anyhow::Result<Option<String>> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    ensure!(plain && text.len() <= 64, "bad {what}");
    Ok(Some(text).filter(|text| !text.is_empty()))
}

/// Where a lab is and how it does.
#[derive(Clone, Debug, Default, PartialEq)]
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
    pub resources: Resources,
    /// Why its stop or removal keeps failing.
    pub blocked: Option<String>,
    pub deadline: Option<Deadline>,
}

/// When a lab's environment was to end, as of a request that moved that.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub set_at: DateTime<Utc>,
    /// `None` for never.
    pub at: Option<DateTime<Utc>>,
}

impl Deadline {
    fn new(raw: labhost::Deadline) -> Option<Self> {
        let time =
            |ms| DateTime::from_timestamp_millis(ms).filter(|_| (1..MAX_UNIX_MS).contains(&ms));
        Some(Self { set_at: time(raw.set_at_unix_ms)?, at: time(raw.at_unix_ms) })
    }
}

impl From<Deadline> for labhost::Deadline {
    fn from(Deadline { set_at, at }: Deadline) -> Self {
        let at_unix_ms = at.map_or(0, |at| at.timestamp_millis());
        Self { set_at_unix_ms: set_at.timestamp_millis(), at_unix_ms }
    }
}

impl TryFrom<labhost::LabReport> for Report {
    type Error = anyhow::Error;

    fn try_from(raw: labhost::LabReport) -> anyhow::Result<Self> {
        let phase = raw.phase();
        ensure!(phase != Phase::Unspecified, "no phase");
        let failure = if phase == Phase::Failed {
            let failure = raw.failure.context("no failure")?;
            let code = word(failure.code, "code")?.context("no code")?.parse()?;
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
            blocked: line(&raw.blocked),
            deadline: raw.deadline.and_then(Deadline::new),
            resources: Resources {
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
    Event { lab_id: LabId, event: EventType, detail: Box<EventDetail> },
}

impl Notice {
    pub fn new(raw: labhost::Notice) -> Option<Self> {
        let (event, limit) = match raw.kind() {
            NoticeKind::Unspecified => return None,
            NoticeKind::FirewallRepaired => return Some(Self::FirewallRepaired),
            NoticeKind::OomKill => (EventType::OomKill, Some(MemoryLimit::Lab)),
            NoticeKind::PodOomKill => (EventType::OomKill, Some(MemoryLimit::Pod)),
            NoticeKind::HostOomKill => (EventType::OomKill, Some(MemoryLimit::Host)),
            NoticeKind::StorageWarning => (EventType::StorageWarning, None),
        };
        let lab_id: LabId = raw.lab_id.try_into().ok()?;
        let reason = clean(&raw.detail, MAX_LINE).into();
        let detail = Box::new(EventDetail {
            lab_id: Some(lab_id.to_string()),
            reason,
            limit,
            ..Default::default()
        });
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
