//! Cohorts: stating one, reading it, and asking something of all its students.
//!
//! A request only marks each member with an action, in one transaction. `members` carries them out.
//! A cohort's row is locked first, then its members, then their environments.
//!
//! PostgreSQL's statistics take a new cohort for empty. So a subquery for each student looks up a
//! primary key and nothing else, or it may be planned as a scan of the whole cohort.

use std::{collections::HashMap, time::Duration};

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::PgConnection;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    Caller, Environment, Error, Notification, Origin, Result, Store, notifications, one,
    with_deadline,
};
use crate::domain::cohort::Action;

pub struct Roster<'a> {
    pub name: &'a str,
    pub template: &'a str,
    /// Without repeats.
    pub student_ids: Vec<&'a str>,
    /// The outer `None` leaves an end that is still ahead as it is.
    pub ends_at: Option<Option<DateTime<Utc>>>,
    pub destroy_removed: bool,
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Cohort {
    name: String,
    pub template: String,
    /// Nothing is reaped before it, and everything is destroyed then.
    ends_at: Option<DateTime<Utc>>,
    created_at: DateTime<Utc>,
    #[sqlx(flatten)]
    pub counts: Counts,
    /// In the roster's order. Left out of a list of cohorts.
    #[sqlx(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    students: Option<Vec<Member>>,
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Counts {
    pub pending: i64,
    starting: i64,
    ready: i64,
    suspended: i64,
    failed: i64,
    ending: i64,
    ended: i64,
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Member {
    student_id: String,
    /// One of the names in `counts`.
    state: String,
    /// Why it failed.
    code: Option<String>,
    detail: Option<String>,
    #[serde(skip)]
    environment_id: Option<Uuid>,
    #[sqlx(skip)]
    environment: Option<Environment>,
}

/// What stating a roster would do.
#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Forecast {
    template: String,
    /// Environments to make.
    create: i64,
    /// Environments that the cohort has, or that would join it.
    keep: i64,
    /// Students who would leave.
    remove: Vec<String>,
    /// Students whose environment is of another template or cohort.
    conflicts: Vec<String>,
    /// How many more labs of the template fit the fleet now.
    room: i64,
}

impl Store {
    pub async fn state_cohort(&self, roster: &Roster<'_>, actor: &str) -> Result<()> {
        with_deadline(async {
            let mut tx = self.pool.begin().await?;
            let name = roster.name;
            let insert = sqlx::query("INSERT INTO cohorts (name, template) VALUES ($1, $2) ON CONFLICT DO NOTHING");
            insert.bind(name).bind(roster.template).execute(&mut *tx).await?;
            lock(&mut tx, name).await?;
            check_template(&mut tx, roster).await?;
            // A student who loses the cohort's end has been idle under its protection.
            let update = sqlx::query(
                "WITH old AS (SELECT ends_at FROM cohorts WHERE name = $1),
                 new AS (UPDATE cohorts SET template = $2,
                           ends_at = CASE WHEN $3 THEN $4 WHEN ends_at > now() THEN ends_at END
                         WHERE name = $1 RETURNING ends_at)
                 SELECT restart_clock(environment_id) FROM environments, old, new
                 WHERE cohort = $1 AND status <> 'destroyed' AND old.ends_at IS NOT NULL
                   AND (new.ends_at IS NULL OR student_id NOT IN (SELECT unnest($5::text[])))",
            );
            let update = update.bind(name).bind(roster.template).bind(roster.ends_at.is_some());
            update.bind(roster.ends_at.flatten()).bind(&roster.student_ids).execute(&mut *tx).await?;

            // Those who leave go first, so that their room is there for those who join.
            let members = sqlx::query(
                "WITH listed AS (SELECT * FROM unnest($2::text[]) WITH ORDINALITY AS l (student_id, position)),
                 dropped AS (
                   DELETE FROM cohort_members
                   WHERE cohort = $1 AND student_id NOT IN (SELECT student_id FROM listed)
                     AND NOT $4 AND action IS DISTINCT FROM 'remove'),
                 doomed AS (
                   UPDATE cohort_members SET action = 'remove', actor = $3, asked_at = now(),
                     not_before = now() - INTERVAL '1s', key_name = $5, request_id = $6
                   WHERE cohort = $1 AND student_id NOT IN (SELECT student_id FROM listed) AND $4),
                 freed AS (
                   UPDATE environments
                   SET cohort = CASE WHEN student_id IN (SELECT student_id FROM listed) THEN cohort END
                   WHERE cohort = $1 AND status <> 'destroyed')
                 INSERT INTO cohort_members AS m (cohort, student_id, position, action, actor, key_name, request_id)
                 SELECT $1, student_id, position, 'create', $3, $5, $6 FROM listed
                 ON CONFLICT (cohort, student_id) DO UPDATE
                 SET position = EXCLUDED.position, code = NULL, detail = NULL, asked_at = now(), not_before = now(),
                     actor = $3, key_name = $5, request_id = $6,
                     action = CASE WHEN m.action IN ('retry', 'reset', 'clean_reset') THEN m.action
                       WHEN (SELECT e.cohort = $1 AND e.status NOT IN ('destroying', 'destroyed')
                             FROM environments e WHERE e.environment_id = m.environment_id) IS NOT TRUE
                       THEN 'create' END",
            );
            let members = members.bind(name).bind(&roster.student_ids).bind(actor);
            let members = members.bind(roster.destroy_removed);
            members.bind(Origin::key_name()).bind(Origin::request_id()).execute(&mut *tx).await?;
            notifications::send(&mut tx, &[Notification::Cohorts]).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    pub async fn forecast(&self, roster: &Roster<'_>, room: i64) -> Result<Forecast> {
        with_deadline(async {
            let mut connection = self.pool.acquire().await?;
            check_template(&mut connection, roster).await?;
            let query = sqlx::query_as(
                "SELECT $2 AS template, $4 AS room, count(*) FILTER (WHERE fits IS NULL) AS create,
                        count(*) FILTER (WHERE fits) AS keep,
                        COALESCE(array_agg(student_id) FILTER (WHERE NOT fits), '{}') AS conflicts,
                        ARRAY(SELECT student_id FROM cohort_members WHERE cohort = $1
                                AND student_id NOT IN (SELECT unnest($3::text[])) ORDER BY position) AS remove
                 FROM unnest($3::text[]) AS student_id
                 LEFT JOIN (SELECT student_id, template = $2 AND COALESCE(cohort, $1) = $1 AS fits
                            FROM environments WHERE status NOT IN ('destroying', 'destroyed')) e USING (student_id)",
            );
            let query = query.bind(roster.name).bind(roster.template).bind(&roster.student_ids).bind(room);
            Ok(query.fetch_one(&mut *connection).await?)
        })
        .await
    }

    /// A retry is asked of the failed students, and anything else of all.
    pub async fn ask_cohort(&self, name: &str, action: Action, caller: &Caller) -> Result<()> {
        with_deadline(async {
            let mut tx = self.pool.begin().await?;
            lock(&mut tx, name).await?;
            if let (Action::Reset | Action::CleanReset, Some(key)) = (action, &caller.idempotency_key) {
                let remember = sqlx::query(
                    "UPDATE cohorts SET reset_key = $2 WHERE name = $1 AND reset_key IS DISTINCT FROM $2",
                );
                if remember.bind(name).bind(key).execute(&mut *tx).await?.rows_affected() == 0 {
                    return Ok(());
                }
            }
            // A reset does not displace what is still to be done, but an end does.
            let mark = sqlx::query(
                "UPDATE cohort_members m SET action = $2, actor = $3, code = NULL, detail = NULL,
                   asked_at = now(), not_before = now(), key_name = $4, request_id = $5
                 WHERE m.cohort = $1
                   AND CASE WHEN $2 = 'retry' THEN (SELECT state = 'failed' FROM member_states s
                                                    WHERE s.cohort = m.cohort AND s.student_id = m.student_id)
                            WHEN $2 IN ('destroy', 'discard') THEN m.action IS DISTINCT FROM 'remove'
                            ELSE m.action IS NULL AND m.environment_id IS NOT NULL END",
            );
            let mark = mark.bind(name).bind(action).bind(&caller.actor);
            mark.bind(Origin::key_name()).bind(Origin::request_id()).execute(&mut *tx).await?;
            notifications::send(&mut tx, &[Notification::Cohorts]).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    pub async fn extend_cohort(&self, name: &str, duration: Duration, actor: &str) -> Result<()> {
        with_deadline(async {
            let mut tx = self.pool.begin().await?;
            lock(&mut tx, name).await?;
            // Two statements, so that the trigger on environments sees the new end.
            let end = sqlx::query(
                "UPDATE cohorts SET ends_at = GREATEST(ends_at, now() + make_interval(secs => $2))
                 WHERE name = $1 AND ends_at IS NOT NULL",
            );
            end.bind(name).bind(duration.as_secs_f64()).execute(&mut *tx).await?;
            let each = sqlx::query(
                "WITH extended AS (
                   UPDATE environments SET extended_until = GREATEST(extended_until, now() + make_interval(secs => $2))
                   WHERE cohort = $1 AND status NOT IN ('destroying', 'destroyed')
                   RETURNING environment_id, extended_until)
                 INSERT INTO environment_events (environment_id, event_type, actor, detail, key_name, request_id)
                 SELECT environment_id, 'extended', $3, jsonb_build_object('until', extended_until), $4, $5
                 FROM extended",
            );
            let each = each.bind(name).bind(duration.as_secs_f64()).bind(actor);
            each.bind(Origin::key_name()).bind(Origin::request_id()).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    /// One cohort or all, without their students.
    pub async fn cohorts(&self, name: Option<&str>) -> Result<Vec<Cohort>> {
        let query = sqlx::query_as(
            "SELECT c.*, count(*) FILTER (WHERE state = 'pending') AS pending,
                    count(*) FILTER (WHERE state = 'starting') AS starting,
                    count(*) FILTER (WHERE state = 'ready') AS ready,
                    count(*) FILTER (WHERE state = 'suspended') AS suspended,
                    count(*) FILTER (WHERE state = 'failed') AS failed,
                    count(*) FILTER (WHERE state = 'ending') AS ending,
                    count(*) FILTER (WHERE state = 'ended') AS ended
             FROM cohorts c LEFT JOIN member_states s ON s.cohort = c.name AND ($1::text IS NULL OR s.cohort = $1)
             WHERE $1 IS NULL OR c.name = $1 GROUP BY c.name ORDER BY c.name",
        );
        one(query.bind(name).fetch_all(&self.pool)).await
    }

    /// Reads the counts first, so that a settled count implies settled students and environments.
    pub async fn cohort(&self, name: &str) -> Result<Cohort> {
        let mut cohort = self.cohorts(Some(name)).await?.pop().ok_or(Error::NoCohort)?;
        let query =
            sqlx::query_as("SELECT * FROM member_states WHERE cohort = $1 ORDER BY position");
        let mut students: Vec<Member> = one(query.bind(name).fetch_all(&self.pool)).await?;
        let ids: Vec<_> = students.iter().filter_map(|student| student.environment_id).collect();
        let environments = self.environments_with_ids(&ids).await?.into_iter();
        let mut by_id: HashMap<_, _> =
            environments.map(|each| (each.environment_id, each)).collect();
        for student in &mut students {
            student.environment = student.environment_id.and_then(|id| by_id.remove(&id));
        }
        cohort.students = Some(students);
        Ok(cohort)
    }
}

/// Also waits for any member that is being acted on.
async fn lock(connection: &mut PgConnection, name: &str) -> Result<()> {
    let cohort = sqlx::query("SELECT FROM cohorts WHERE name = $1 FOR NO KEY UPDATE");
    cohort.bind(name).fetch_optional(&mut *connection).await?.ok_or(Error::NoCohort)?;
    sqlx::query("SELECT FROM cohort_members WHERE cohort = $1 FOR UPDATE")
        .bind(name)
        .execute(connection)
        .await?;
    Ok(())
}

async fn check_template(connection: &mut PgConnection, roster: &Roster<'_>) -> Result<()> {
    let other = sqlx::query_scalar(
        "SELECT template FROM environments
         WHERE cohort = $1 AND template <> $2 AND status NOT IN ('destroying', 'destroyed') LIMIT 1",
    );
    let other = other.bind(roster.name).bind(roster.template).fetch_optional(connection).await?;
    other.map_or(Ok(()), |template| Err(Error::CohortHasTemplate(template)))
}
