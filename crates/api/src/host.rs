//! Lab hosts.

use std::ops::{Add, Sub};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{Private, Text};

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub lab_host_id: String,
    pub display_name: String,
    pub endpoint: String,
    /// Takes new labs. A disabled host's labs are still looked after.
    pub enabled: bool,
    /// Disabled, and without warm labs.
    pub draining: bool,
    /// Its agent and Docker answered in the last 15 seconds.
    pub reachable: bool,
    pub last_seen_at: Option<DateTime<Utc>>,
    pub agent_version: Option<String>,
    /// Its agent lacks template keys that this server has, and gets no lab that uses one.
    #[serde(default)]
    pub needs_upgrade: bool,
    /// Why it cannot start labs now.
    pub problem: Option<String>,
    /// Warm labs, orphans and those being removed included.
    pub labs: i64,
    pub orphans: i64,
    pub capacity: Resources,
    /// By the labs that are to stay.
    pub reserved: Resources,
    /// The part of `reserved` that warm labs would give up.
    pub warm: Resources,
    /// The labs that it cannot stop or remove, oldest first, and at most 20.
    #[serde(default)]
    pub blocked: Vec<BlockedLab>,
    pub free_disk_mb: i64,
    /// The templates' images that it has.
    pub images: Vec<String>,
    /// Why another could not be pulled.
    pub image_problem: Option<String>,
    /// Labs that are booting or queued.
    pub starting: i64,
    /// Its Docker gives containers a user namespace, so it can run nested labs.
    #[serde(default)]
    pub remaps_users: bool,
    /// How often the agent found its firewall table changed, and put it back.
    pub firewall_repairs: i64,
    pub last_firewall_repair_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BlockedLab {
    /// Its container is `rootnode-lab-<lab_id>`.
    pub lab_id: String,
    /// Null for a warm lab.
    pub environment_id: Option<Uuid>,
    pub since: DateTime<Utc>,
    /// Null for a `read` key.
    #[schema(value_type = Option<String>)]
    pub reason: Private,
}

/// What labs take up on a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    pub memory_mb: i64,
    pub milli_cpus: i64,
    /// Each takes a subnet.
    pub labs: i64,
}

impl Resources {
    fn each(self, other: Self, operation: fn(i64, i64) -> i64) -> Self {
        Self {
            memory_mb: operation(self.memory_mb, other.memory_mb),
            milli_cpus: operation(self.milli_cpus, other.milli_cpus),
            labs: operation(self.labs, other.labs),
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.each(other, i64::add)
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.each(other, i64::sub)
    }
}

/// What is left out stays as it is. A new host's memory and cores are those that it first reports.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StateHost {
    /// The agent's address. A new host needs it.
    #[schema(example = "https://lab1.example.org:7443")]
    pub endpoint: Option<Text>,
    pub display_name: Option<Text>,
    /// The most that its labs may reserve.
    #[schema(format = Int64, maximum = 4294967295u32)]
    pub memory_mb: Option<u32>,
    #[schema(maximum = 65535)]
    pub cpus: Option<u16>,
    #[schema(maximum = 65535)]
    pub max_labs: Option<u16>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct WriteOffOptions {
    /// Even though the host answers, as when a student has taken it over.
    #[serde(default)]
    pub force: bool,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DoctorQuery {
    /// How many labs the host is meant to run at once.
    #[param(minimum = 1, maximum = 8192, default = 30)]
    pub planned_labs: Option<u32>,
}
