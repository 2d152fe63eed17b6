//! Reads environments and their audit trail.

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::QueryBuilder;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Error, Result, Store, one};
use crate::domain::Status;

macro_rules! select_environments {
    ($rest:literal) => {
        concat!(
            "SELECT environment_id, student_id, lab_host_id, status, routing_token, container_id,
                    container_name, network_id, network_name, network_subnet::text, image_ref,
                    cpu_limit::float8, mem_limit_mb, pids_limit, storage_limit_mb, internal_ip,
                    internal_port, created_at, started_at, last_active_at, error_reason,
                    CASE WHEN spared_until > destroy_at THEN spared_until ELSE destroy_at END AS destroy_at,
                    template, cohort, health, health_detail, error_code, storage_enforcement
             FROM environments ",
            $rest
        )
    };
}

/// A student's environment. It outlives resets; the container and network fields describe its
/// current lab, and are null while it has none.
#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Environment {
    pub environment_id: Uuid,
    student_id: String,
    lab_host_id: String,
    pub status: Status,
    /// A secret that stays the same across resets. Null for a `read` key.
    #[schema(value_type = Option<String>, required)]
    routing_token: String,
    container_id: Option<String>,
    container_name: Option<String>,
    network_id: Option<String>,
    network_name: Option<String>,
    network_subnet: Option<String>,
    image_ref: String,
    cpu_limit: f64,
    mem_limit_mb: i32,
    pids_limit: i32,
    storage_limit_mb: i32,
    /// Reachable from the lab's host only.
    internal_ip: Option<String>,
    internal_port: i32,
    created_at: DateTime<Utc>,
    /// When it last became `running`.
    started_at: Option<DateTime<Utc>>,
    last_active_at: Option<DateTime<Utc>>,
    /// When the reaper will destroy it, if nothing changes. Null for never.
    destroy_at: Option<DateTime<Utc>>,
    error_reason: Option<String>,
    template: String,
    cohort: Option<String>,
    /// `healthy` or `degraded` while it is running.
    health: Option<String>,
    /// Why it is degraded.
    health_detail: Option<String>,
    error_code: Option<String>,
    /// How `storage_limit_mb` is held: `quota` or `watchdog`.
    storage_enforcement: Option<String>,
    /// The student's link. Null without a gateway, and for a `read` key.
    #[sqlx(skip)]
    url: Option<String>,
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Event {
    pub id: i64,
    environment_id: Uuid,
    event_type: String,
    /// What the caller said in `X-Actor`.
    actor: String,
    /// The API key of the request that wrote it. Null for what the platform did by itself.
    key_name: Option<String>,
    /// That request's `X-Request-Id`.
    request_id: Option<String>,
    /// Has `to`, and but for the first event `from`, when the status changed.
    #[schema(value_type = Option<Object>)]
    detail: Option<serde_json::Value>,
    created_at: DateTime<Utc>,
}

pub struct Filter<'a> {
    pub student_id: Option<&'a str>,
    pub template: Option<&'a str>,
    pub cohort: Option<&'a str>,
    pub lab_host_id: Option<&'a str>,
    pub status: Option<Status>,
    pub include_destroyed: bool,
    pub after: Option<Uuid>,
    pub limit: u32,
}

impl Store {
    fn linked(&self, environment: Environment) -> Environment {
        let url = self.gateway.as_ref().map(|gateway| gateway.link(&environment.routing_token));
        Environment { url, ..environment }
    }

    pub async fn environment(&self, id: Uuid) -> Result<Environment> {
        let query = sqlx::query_as(select_environments!("WHERE environment_id = $1"));
        let found = one(query.bind(id).fetch_optional(&self.pool)).await?;
        Ok(self.linked(found.ok_or(Error::NotFound)?))
    }

    /// Oldest first.
    pub async fn environments(&self, filter: &Filter<'_>) -> Result<Vec<Environment>> {
        let mut sql = QueryBuilder::new(select_environments!("WHERE true"));
        for (column, wanted) in [
            ("student_id", filter.student_id),
            ("template", filter.template),
            ("cohort", filter.cohort),
            ("lab_host_id", filter.lab_host_id),
        ] {
            if let Some(wanted) = wanted {
                sql.push(format_args!(" AND {column} = ")).push_bind(wanted);
            }
        }
        if let Some(status) = filter.status {
            sql.push(" AND status = ").push_bind(status);
        } else if !filter.include_destroyed {
            sql.push(" AND status <> 'destroyed'");
        }
        if let Some(after) = filter.after {
            sql.push(
                " AND (created_at, environment_id) >
                  (SELECT created_at, environment_id FROM environments WHERE environment_id = ",
            );
            sql.push_bind(after).push(")");
        }
        sql.push(" ORDER BY created_at, environment_id LIMIT ").push_bind(i64::from(filter.limit));
        let found = one(sql.build_query_as().fetch_all(&self.pool)).await?;
        Ok(found.into_iter().map(|environment| self.linked(environment)).collect())
    }

    pub(super) async fn environments_with_ids(&self, ids: &[Uuid]) -> Result<Vec<Environment>> {
        let query = sqlx::query_as(select_environments!("WHERE environment_id = ANY($1)"));
        let found = one(query.bind(ids).fetch_all(&self.pool)).await?;
        Ok(found.into_iter().map(|environment| self.linked(environment)).collect())
    }

    /// Oldest first.
    pub async fn events(&self, id: Uuid, after: i64, limit: u32) -> Result<Vec<Event>> {
        let query = sqlx::query_as(
            "SELECT * FROM environment_events WHERE environment_id = $1 AND id > $2 ORDER BY id LIMIT $3",
        );
        let events =
            one(query.bind(id).bind(after).bind(i64::from(limit)).fetch_all(&self.pool)).await?;
        if events.is_empty() {
            self.environment(id).await?;
        }
        Ok(events)
    }
}
