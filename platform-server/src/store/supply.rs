//! Finds an environment a lab: a warm one, or else room for a new one.

use rootnode_proto::{LabId, labhost::LabSpec};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{
    Error, Origin, Result, Wake,
    labs::{Lab, yielding_labs},
    room,
};
use crate::{
    lifecycle::Goal,
    placement::{self, Host, Refusal, Room},
};

/// The lab that an environment needs.
pub(super) struct Order<'a> {
    pub environment: Uuid,
    pub student_id: &'a str,
    pub template: &'a str,
    pub spec: &'a LabSpec,
    /// Kept work may go into a lab that is already running.
    pub opened_late: bool,
    /// Its room counts as free.
    pub replaces: Option<&'a Lab>,
}

impl Order<'_> {
    /// A refusal writes nothing that would harm, so its transaction may go on.
    pub async fn fill(&self, connection: &mut PgConnection, wakes: &mut Vec<Wake>) -> Result<Lab> {
        let mut work = None;
        if !self.spec.keep.is_empty() {
            let query = sqlx::query_scalar(
                "SELECT version FROM kept_work WHERE student_id = $1 AND template = $2",
            );
            work = query
                .bind(self.student_id)
                .bind(self.template)
                .fetch_optional(&mut *connection)
                .await?;
        }
        let warm = if work.is_none() || self.opened_late {
            self.claim(connection, work).await?
        } else {
            None
        };
        let lab = match warm {
            Some(lab) => lab,
            None => self.place(connection, work).await?,
        };
        // A plain claim reaches its host within a second, and costs the student nothing meanwhile.
        if !lab.was_used() {
            wakes.push(Wake::Host(lab.lab_host_id.clone()));
        }
        Ok(lab)
    }

    /// Raises the generation, so that the host can tell a restored database that the lab is used.
    async fn claim(&self, connection: &mut PgConnection, work: Option<i64>) -> Result<Option<Lab>> {
        let claim = sqlx::query_as(yielding_labs!(
            "UPDATE labs SET environment_id = $1, given_at = now(), work_version = $4, request_id = $5,
               generation = generation + 1, first_generation = generation + 1,
               ready_generation = CASE WHEN $4 IS NULL THEN generation + 1 ELSE ready_generation END
             WHERE lab_id = (
               SELECT lab_id FROM labs l
               WHERE environment_id IS NULL AND goal = 'running' AND template = $2 AND spec = $3
                 AND ready_generation = generation AND degraded IS NULL
                 AND (SELECT enabled AND problem IS NULL AND host_is_up(up_at)
                             AND NOT pg_try_advisory_xact_lock_shared(compared_lock(lab_host_id))
                      FROM lab_hosts h JOIN host_status USING (lab_host_id)
                      WHERE h.lab_host_id = l.lab_host_id)
               ORDER BY created_at LIMIT 1 FOR UPDATE OF l SKIP LOCKED)
             RETURNING",
            ""
        ));
        let claim =
            claim.bind(self.environment).bind(self.template).bind(Json(self.spec)).bind(work);
        Ok(claim.bind(Origin::request_id()).fetch_optional(connection).await?)
    }

    async fn place(&self, connection: &mut PgConnection, work: Option<i64>) -> Result<Lab> {
        let (mut hosts, need) = (room::lock(connection, None).await?, Room::of(self.spec));
        if let Some(old) = self.replaces.filter(|old| old.goal != Goal::Absent && !old.released)
            && let Some(host) = hosts.iter_mut().find(|host| host.lab_host_id == old.lab_host_id)
        {
            host.reserved = host.reserved - old.room;
        }
        let host = placement::for_student(&hosts, self.spec)?;
        let mut free = host.free();
        while let Some(lacking) = free.lacks(need) {
            let newest = sqlx::query_as(yielding_labs!(
                "SELECT",
                "FROM labs WHERE environment_id IS NULL AND goal = 'running' AND lab_host_id = $1
                 ORDER BY created_at DESC LIMIT 1 FOR UPDATE SKIP LOCKED"
            ));
            let warm: Option<Lab> =
                newest.bind(&host.lab_host_id).fetch_optional(&mut *connection).await?;
            // Other students have just claimed them.
            let mut warm = warm.ok_or_else(|| {
                Refusal::Full(format!("{} is out of {lacking}", host.lab_host_id))
            })?;
            warm.want(connection, Goal::Absent, false).await?;
            free = free + warm.room;
        }
        insert(connection, host, self.template, self.spec, Some(self.environment), work).await
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoHost(why) => Self::NoHost(why),
            Refusal::Full(what) => Self::FleetFull(what),
        }
    }
}

pub(super) async fn insert(
    connection: &mut PgConnection,
    host: &Host,
    template: &str,
    spec: &LabSpec,
    environment: Option<Uuid>,
    work: Option<i64>,
) -> Result<Lab> {
    let insert = sqlx::query_as(yielding_labs!(
        "INSERT INTO labs (lab_id, lab_host_id, template, spec, environment_id, work_version, admitted,
                           given_at, created_at, request_id)
         VALUES ($1, $2, $3, $4, $5, $6, $7, CASE WHEN $5 IS NOT NULL THEN now() END, clock_timestamp(), $8)
         RETURNING",
        ""
    ));
    let id = LabId::random();
    let insert = insert.bind(id.as_str()).bind(&host.lab_host_id).bind(template).bind(Json(spec));
    Ok(insert
        .bind(environment)
        .bind(work)
        .bind(host.admits(Room::of(spec)))
        .bind(Origin::request_id())
        .fetch_one(connection)
        .await?)
}
