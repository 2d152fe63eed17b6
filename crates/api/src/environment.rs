//! Environments, and what can be asked of one.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{ErrorCode, Private, Status, Text};

/// A student's environment. It outlives resets; the container and network fields describe its
/// current lab, and are null while it has none.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Environment {
    pub environment_id: Uuid,
    pub student_id: String,
    pub lab_host_id: String,
    pub status: Status,
    /// A secret that stays the same across resets. Null for a `read` key.
    #[schema(value_type = Option<String>, required)]
    pub routing_token: Private,
    pub container_id: Option<String>,
    pub container_name: Option<String>,
    pub network_id: Option<String>,
    pub network_name: Option<String>,
    pub network_subnet: Option<String>,
    pub image_ref: String,
    pub cpu_limit: f64,
    pub mem_limit_mb: i32,
    pub pids_limit: i32,
    pub storage_limit_mb: i32,
    /// Reachable from the lab's host only.
    pub internal_ip: Option<String>,
    pub internal_port: i32,
    pub created_at: DateTime<Utc>,
    /// When it last became `running`.
    pub started_at: Option<DateTime<Utc>>,
    pub last_active_at: Option<DateTime<Utc>>,
    /// When the reaper will destroy it, if nothing changes. Null for never.
    pub destroy_at: Option<DateTime<Utc>>,
    /// Null for a `read` key.
    #[schema(value_type = Option<String>)]
    pub error_reason: Private,
    pub template: String,
    pub cohort: Option<String>,
    /// Set while it is running.
    pub health: Option<LabHealth>,
    /// Why it is degraded. Null for a `read` key.
    #[schema(value_type = Option<String>)]
    pub health_detail: Private,
    pub error_code: Option<ErrorCode>,
    /// Since when a lab of its could not be stopped, saved or removed. That is still being tried.
    pub blocked_since: Option<DateTime<Utc>>,
    /// Why not. Null for a `read` key.
    #[schema(value_type = Option<String>)]
    #[serde(default)]
    pub blocked_reason: Private,
    /// How `storage_limit_mb` is held: `quota` or `watchdog`.
    pub storage_enforcement: Option<String>,
    /// The student's link. Null without a gateway, and for a `read` key.
    #[schema(value_type = Option<String>)]
    pub url: Private,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LabHealth {
    Healthy,
    Degraded,
}

crate::name::named_as_in_json!(LabHealth);

/// An environment whose operation is still under way.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Pending {
    #[serde(flatten)]
    pub environment: Environment,
    /// `TEARDOWN_PENDING` when the teardown budget ran out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateEnvironment {
    /// Your own id for the student. It is not checked against any roster.
    pub student_id: Text,
    /// A template of the resource policy. The default is its `default_template`.
    pub template: Option<Text>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ResetOptions {
    /// Save nothing, and delete the student's kept work of this template.
    pub clean: bool,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DestroyOptions {
    /// Do not save the lab's kept paths. An earlier archive stays.
    #[serde(default)]
    pub discard_work: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    /// From now, and at most a year.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String, example = "8h")]
    pub duration: Duration,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    #[param(inline)]
    pub student_id: Option<Text>,
    #[param(inline)]
    pub template: Option<Text>,
    #[param(inline)]
    pub cohort: Option<Text>,
    #[param(inline)]
    pub lab_host_id: Option<Text>,
    pub status: Option<Status>,
    /// Destroyed environments are left out unless this or `status` asks for them.
    pub include_destroyed: Option<bool>,
    /// Set by the `Link` header of the previous page.
    pub after: Option<Uuid>,
    #[param(minimum = 1, maximum = 1000, default = 500)]
    pub limit: Option<u32>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LogsQuery {
    /// How many lines.
    #[param(minimum = 1, maximum = 10000, default = 200)]
    pub tail: Option<u32>,
}

/// An archive of a student's kept work.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeptWork {
    pub template: String,
    pub bytes: i32,
    pub saved_at: DateTime<Utc>,
}
