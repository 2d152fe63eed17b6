//! The state of the whole installation.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Host;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub status: HealthStatus,
    pub postgres: bool,
    /// Docker answers on a host that takes labs.
    pub docker: bool,
    /// What is wrong with resource-policy.yaml. The last good version stays in force.
    pub policy_error: Option<String>,
    pub hosts: Vec<Host>,
}

/// `degraded` when a host or the policy file has a problem, or no host can run a template.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum HealthStatus {
    Ok,
    Degraded,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub template: String,
    /// It is the policy's `default_template`.
    pub default: bool,
    /// How many warm labs the template asks for.
    pub warm: i64,
    pub ready: i64,
    pub starting: i64,
    /// How many more students' labs of this template fit the fleet now, the warm ones included.
    pub room: i64,
    /// Warm labs that failed in a row.
    pub failures: i32,
    pub last_error: Option<String>,
    /// The pool starts no lab before this.
    pub retry_at: Option<DateTime<Utc>>,
}

/// A lab on a host that the database does not steer.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Orphan {
    pub lab_host_id: String,
    /// Its container is `rootnode-lab-<lab_id>`.
    pub lab_id: String,
    /// Whose it was, where the database knows.
    pub environment_id: Option<Uuid>,
    pub running: bool,
    pub subnet: Option<String>,
    pub first_seen_at: DateTime<Utc>,
    pub removing: bool,
}

/// How often the proxy or the resolver refused a name, for one reason.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RefusalCount {
    /// The name that the lab asked for. A student chose this text.
    pub host: String,
    pub reason: String,
    pub count: i64,
    pub last_at: DateTime<Utc>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FleetRefusal {
    #[serde(flatten)]
    pub total: RefusalCount,
    /// How many environments were refused this.
    pub environments: i64,
}
