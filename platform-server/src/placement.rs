//! Which host gets a new lab.

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Default, Serialize, ToSchema, sqlx::FromRow)]
pub struct Host {
    pub lab_host_id: String,
    display_name: String,
    endpoint: String,
    /// Takes new labs. A disabled host's labs are still looked after.
    pub enabled: bool,
    /// Its agent and Docker answered in the last 15 seconds.
    reachable: bool,
    last_seen_at: Option<DateTime<Utc>>,
    agent_version: Option<String>,
    /// Why it cannot start labs now.
    problem: Option<String>,
    /// Orphans included.
    labs: i64,
    orphans: i64,
    /// How often the agent found its firewall table changed, and put it back.
    firewall_repairs: i64,
    last_firewall_repair_at: Option<DateTime<Utc>>,
}

impl Host {
    /// Why it cannot take a lab.
    pub fn obstacle(&self) -> Option<&str> {
        match &self.problem {
            _ if !self.enabled => Some("disabled"),
            Some(problem) => Some(problem),
            None => (!self.reachable).then_some("not heard from"),
        }
    }
}

/// The usable host with the fewest labs, or what stands in the way.
pub fn choose(hosts: &[Host]) -> Result<&str, String> {
    /// Keeps the error short on a large fleet.
    const NAMED: usize = 3;
    let usable = hosts.iter().filter(|host| host.obstacle().is_none());
    if let Some(host) = usable.min_by_key(|host| host.labs) {
        return Ok(&host.lab_host_id);
    }
    let reason = |host: &Host| Some(format!("{}: {}", host.lab_host_id, host.obstacle()?));
    let reasons: Vec<_> = hosts.iter().filter_map(reason).take(NAMED).collect();
    Err(if hosts.is_empty() { "lab_hosts is empty".into() } else { reasons.join("; ") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_emptiest_usable_host_wins_and_a_refusal_says_why() {
        let host = |id: &str, labs, enabled| Host {
            lab_host_id: id.into(),
            labs,
            enabled,
            reachable: true,
            ..Host::default()
        };
        let hosts = [host("a", 0, false), host("b", 7, true), host("c", 3, true)];
        assert_eq!(choose(&hosts), Ok("c"));
        assert_eq!(choose(&hosts[..1]), Err("a: disabled".into()));
    }
}
