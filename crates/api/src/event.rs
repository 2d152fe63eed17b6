//! An environment's audit trail.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{ErrorCode, Private, Status};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub id: i64,
    pub environment_id: Uuid,
    pub event_type: EventType,
    /// What the caller said in `X-Actor`.
    pub actor: String,
    /// The API key of the request that wrote it. Null for what the platform did by itself.
    pub key_name: Option<String>,
    /// That request's `X-Request-Id`.
    pub request_id: Option<String>,
    pub detail: Option<EventDetail>,
    pub created_at: DateTime<Utc>,
}

/// A later version may add events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventType {
    ProvisionRequested,
    Provisioned,
    Started,
    Reset,
    Replaced,
    Suspend,
    Resume,
    Error,
    DestroyRequested,
    ReapedIdle,
    ReapedMaxLifetime,
    CohortEnded,
    Destroyed,
    Degraded,
    Recovered,
    Blocked,
    IdleWarning,
    Extended,
    TokenRotated,
    WorkSaved,
    SaveFailed,
    WorkSetAside,
    HostWrittenOff,
    StorageWarning,
    OomKill,
    /// Stands for an event that this version does not know.
    #[serde(other)]
    Unknown,
}

crate::name::named_as_in_json!(EventType);

/// Each event has only the fields that concern it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct EventDetail {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lab_id: Option<String>,
    /// The status before the event, where it changed one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clean: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discard_work: Option<bool>,
    /// The silent host that a reset moved the student off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lab_host_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<MemoryLimit>,
    /// How long an extension lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destroy_at: Option<DateTime<Utc>>,
    /// The size of the work that was saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The name under which work was set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<String>,
    /// Left out for a `read` key.
    #[serde(skip_serializing_if = "Private::is_blank")]
    #[schema(value_type = Option<String>)]
    pub reason: Private,
}

/// Whose memory limit a process was killed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum MemoryLimit {
    Lab,
    Pod,
    Host,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct EventsQuery {
    /// Only events with a higher `id`.
    pub after: Option<i64>,
    #[param(minimum = 1, maximum = 1000, default = 500)]
    pub limit: Option<u32>,
}
