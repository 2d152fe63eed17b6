//! Reads environments as the API shows them.

use rootnode_api::{Environment, ErrorCode, LabHealth, ListQuery, Status, Text};
use uuid::Uuid;

use super::{
    clocks::clock,
    handle::{Store, one},
};
use crate::error::{Error, Result};

macro_rules! select_environments {
    ($store:ident, $first:literal $(+ $rest:literal)*, $($argument:tt)*) => {
        sqlx::query!(
            r#"SELECT environment_id, student_id, lab_host_id, status AS "status: Status", routing_token,
                      container_id, container_name, network_id, network_name, network_subnet::text, image_ref,
                      cpu_limit::float8 AS "cpu_limit!", mem_limit_mb, pids_limit, storage_limit_mb, internal_ip,
                      internal_port, created_at, started_at, last_active_at, error_reason, template, cohort,
                      health AS "health: LabHealth", health_detail, error_code AS "error_code: ErrorCode",
                      storage_enforcement, blocked_since, blocked_reason, idle_after, abandoned_after,
                      max_lifetime, outage, idle_warned, extended_until, spared_until,
                      CASE WHEN cohort IS NOT NULL THEN (SELECT ends_at FROM cohorts WHERE name = cohort) END
                        AS cohort_end
               FROM environments "# + $first $(+ $rest)*,
            $($argument)*
        )
        .map(|row| Environment {
            destroy_at: clock!(row, row.cohort_end).destroy_at(row.status),
            url: $store.gateway.as_ref().map(|gateway| gateway.link(&row.routing_token)).into(),
            routing_token: row.routing_token.into(),
            error_reason: row.error_reason.into(),
            health_detail: row.health_detail.into(),
            blocked_reason: row.blocked_reason.into(),
            environment_id: row.environment_id,
            student_id: row.student_id,
            lab_host_id: row.lab_host_id,
            status: row.status,
            container_id: row.container_id,
            container_name: row.container_name,
            network_id: row.network_id,
            network_name: row.network_name,
            network_subnet: row.network_subnet,
            image_ref: row.image_ref,
            cpu_limit: row.cpu_limit,
            mem_limit_mb: row.mem_limit_mb,
            pids_limit: row.pids_limit,
            storage_limit_mb: row.storage_limit_mb,
            internal_ip: row.internal_ip,
            internal_port: row.internal_port,
            created_at: row.created_at,
            started_at: row.started_at,
            last_active_at: row.last_active_at,
            template: row.template,
            cohort: row.cohort,
            health: row.health,
            error_code: row.error_code,
            blocked_since: row.blocked_since,
            storage_enforcement: row.storage_enforcement,
        })
    };
}

/// An environment that is not ending, as far as a roster is concerned.
pub struct Enrolment {
    pub student_id: String,
    pub template: String,
    pub cohort: Option<String>,
}

impl Store {
    pub async fn environment(&self, id: Uuid) -> Result<Environment> {
        let query = select_environments!(self, "WHERE environment_id = $1", id);
        one(query.fetch_optional(self.pool())).await?.ok_or(Error::NotFound)
    }

    /// Oldest first.
    pub async fn environments(&self, filter: &ListQuery, limit: u32) -> Result<Vec<Environment>> {
        macro_rules! page {
            ($indexed:literal) => {
                one(select_environments!(
                    self,
                    "WHERE " + $indexed + " AND ($2::text IS NULL OR template = $2) AND ($3::text IS NULL OR cohort = $3)
                       AND ($5::environment_status IS NULL OR status = $5) AND ($6 OR status <> 'destroyed')
                       AND ($7::uuid IS NULL OR (created_at, environment_id) >
                            (SELECT created_at, environment_id FROM environments WHERE environment_id = $7))
                     ORDER BY created_at, environment_id LIMIT $8",
                    filter.student_id.as_ref().map(Text::as_str),
                    filter.template.as_ref().map(Text::as_str),
                    filter.cohort.as_ref().map(Text::as_str),
                    filter.lab_host_id.as_ref().map(Text::as_str),
                    filter.status as Option<Status>,
                    filter.status.is_some() || filter.include_destroyed == Some(true),
                    filter.after,
                    i64::from(limit)
                )
                .fetch_all(self.pool()))
                .await
            };
        }
        // The first two have one plan that is always good. On a large table, PostgreSQL plans the last
        // anew for the filters that are given.
        match (&filter.student_id, &filter.lab_host_id) {
            (Some(_), _) => page!("student_id = $1 AND ($4::text IS NULL OR lab_host_id = $4)"),
            (None, Some(_)) => page!("$1::text IS NULL AND lab_host_id = $4"),
            (None, None) => page!("$1::text IS NULL AND $4::text IS NULL"),
        }
    }

    pub(super) async fn environments_with_ids(&self, ids: &[Uuid]) -> Result<Vec<Environment>> {
        let query = select_environments!(self, "WHERE environment_id = ANY($1)", ids);
        one(query.fetch_all(self.pool())).await
    }

    pub async fn enrolments(&self, student_ids: &[&str]) -> Result<Vec<Enrolment>> {
        let query = sqlx::query_as!(
            Enrolment,
            "SELECT student_id, template, cohort FROM environments
             WHERE student_id IN (SELECT unnest($1::text[])) AND status NOT IN ('destroying', 'destroyed')",
            student_ids as _
        );
        one(query.fetch_all(self.pool())).await
    }
}
