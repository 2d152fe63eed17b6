//! Cohorts: classes whose environments are made, reset and ended together.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Environment, ErrorCode, Private, Text};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Cohort {
    pub name: String,
    pub template: String,
    /// Nothing is reaped before it, and everything is destroyed then.
    pub ends_at: Option<DateTime<Utc>>,
    pub created_at: DateTime<Utc>,
    pub counts: Counts,
    /// In the roster's order. Left out of a list of cohorts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub students: Option<Vec<Member>>,
}

/// How many students are in each state.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub pending: i64,
    pub starting: i64,
    pub ready: i64,
    pub suspended: i64,
    pub failed: i64,
    pub ending: i64,
    pub ended: i64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub student_id: String,
    pub state: MemberState,
    /// Why it failed.
    pub code: Option<ErrorCode>,
    /// Null for a `read` key.
    #[schema(value_type = Option<String>)]
    pub detail: Private,
    pub environment: Option<Environment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum MemberState {
    Pending,
    Starting,
    Ready,
    Suspended,
    Failed,
    Ending,
    Ended,
}

crate::name::named_as_in_json!(MemberState);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StateCohort {
    #[schema(min_items = 1, max_items = 10000)]
    pub student_ids: Vec<Text>,
    /// The default is the cohort's own, or for a new one the policy's `default_template`.
    pub template: Option<Text>,
    /// Left out, an end that is still ahead stays. Null takes it away.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<DateTime<Utc>>)]
    pub ends_at: Option<Option<DateTime<Utc>>>,
    /// Destroy the environments of students who are no longer listed.
    #[serde(default)]
    pub destroy_removed: bool,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct StateOptions {
    /// Change nothing, and say what would be done.
    pub dry_run: Option<bool>,
}

/// What stating a roster would do.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Forecast {
    pub template: String,
    /// Environments to make.
    pub create: usize,
    /// Environments that the cohort has, or that would join it.
    pub keep: usize,
    /// Students who would leave.
    pub remove: Vec<String>,
    /// Students whose environment is of another template or cohort.
    pub conflicts: Vec<String>,
    /// How many more labs of the template fit the fleet now.
    pub room: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Stated {
    Cohort(Cohort),
    DryRun(Forecast),
}
