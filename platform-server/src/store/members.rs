//! Carries out what a cohort's students are marked with, one student in each transaction.
//! Only a fleet with no room at all refuses the rest of a roster at once.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{
    Caller, Error, NewEnvironment, Origin, Result, Store, create, in_time,
    locked::{Locked, Tx},
    one,
};
use crate::{
    config::Policy,
    lifecycle::{Request, Status},
};

#[derive(Clone, Copy, PartialEq, sqlx::Type)]
#[sqlx(type_name = "member_action", rename_all = "snake_case")]
pub enum Action {
    Create,
    Retry,
    Reset,
    CleanReset,
    Destroy,
    Discard,
    /// Destroy, and take the student off the roster.
    Remove,
}

/// Puts off, or else refuses, the members that a condition picks.
macro_rules! refuse_members {
    ($which:literal) => {
        concat!(
            "UPDATE cohort_members SET not_before = now() + INTERVAL '500ms', action = CASE WHEN $3 THEN action END,
               code = CASE WHEN NOT $3 THEN $4 END, detail = CASE WHEN NOT $3 THEN $5 END
             WHERE ",
            $which
        )
    };
}

#[derive(sqlx::FromRow)]
struct Task {
    cohort: String,
    student_id: String,
    environment_id: Option<Uuid>,
    action: Action,
    actor: String,
    #[sqlx(flatten)]
    origin: Origin,
    asked_at: DateTime<Utc>,
    /// What stands in the way may be waited for a little longer.
    recent: bool,
}

impl Store {
    /// False when no student is due.
    pub async fn act_on_a_member(&self, policy: &Policy) -> Result<bool> {
        let next = async {
            let mut tx = self.pool.begin().await?;
            let next = sqlx::query_as(
                "SELECT *, asked_at > now() - INTERVAL '30s' AS recent FROM cohort_members
                 WHERE action IS NOT NULL AND not_before <= now()
                 ORDER BY not_before, position LIMIT 1 FOR UPDATE SKIP LOCKED",
            );
            let task: Option<Task> = next.fetch_optional(&mut *tx).await?;
            Ok(task.map(|task| (task, tx)))
        };
        let Some((task, tx)) = in_time(next).await? else { return Ok(false) };
        let work = task.origin.clone().causes(task.carry_out(tx, policy));
        match in_time(work).await {
            Ok(()) => {}
            Err(error @ Error::Database(_)) => return Err(error),
            Err(refusal) => self.refuse(&task, &refusal, policy).await?,
        }
        Ok(true)
    }

    async fn refuse(&self, task: &Task, refusal: &Error, policy: &Policy) -> Result<()> {
        // A host that is restarting, or an environment that is between states.
        let wait = task.recent && matches!(refusal, Error::NoHost(_) | Error::Illegal(_));
        let refuse = |sql: &'static str| {
            let query = sqlx::query(sql).bind(&task.cohort).bind(task.action).bind(wait);
            query.bind(refusal.code()).bind(refusal.to_string())
        };
        let own = refuse(refuse_members!("cohort = $1 AND action = $2 AND student_id = $6"));
        one(own.bind(&task.student_id).execute(&self.pool)).await?;

        if matches!(task.action, Action::Create | Action::Retry)
            && matches!(refusal, Error::NoHost(_) | Error::FleetFull(_))
            && self.has_no_lab_for(&task.cohort, policy).await?
        {
            // Everyone else in the same request who needs a new environment.
            let alike = refuse(refuse_members!(
                "ctid = ANY (ARRAY(
                   SELECT ctid FROM cohort_members m
                   WHERE cohort = $1 AND action = $2 AND asked_at = $6 AND NOT EXISTS
                     (SELECT FROM environments e WHERE e.student_id = m.student_id AND status <> 'destroyed')
                   FOR UPDATE SKIP LOCKED))"
            ));
            one(alike.bind(task.asked_at).execute(&self.pool)).await?;
        }
        Ok(())
    }

    /// One refusal does not show this: its student may have lost a race, or be unable to use a warm lab.
    async fn has_no_lab_for(&self, cohort: &str, policy: &Policy) -> Result<bool> {
        let template =
            in_time(async { template_of(&mut *self.pool.acquire().await?, cohort).await }).await?;
        let pools = self.pools(policy).await?;
        Ok(pools.iter().any(|pool| pool.template == template && pool.room == 0 && pool.ready == 0))
    }
}

async fn template_of(connection: &mut sqlx::PgConnection, cohort: &str) -> Result<String> {
    let query = sqlx::query_scalar("SELECT template FROM cohorts WHERE name = $1");
    Ok(query.bind(cohort).fetch_one(connection).await?)
}

impl Task {
    async fn carry_out(&self, mut tx: Tx, policy: &Policy) -> Result<()> {
        let caller = Caller::new(Some(self.actor.clone()), None);
        let live = create::live_environment(&mut tx, &self.student_id).await?;
        let own =
            live.filter(|id| self.environment_id == Some(*id) && self.action != Action::Create);
        let mut locked = match (own, self.action) {
            (Some(id), _) => Locked::open(tx, id).await?,
            (None, Action::Create | Action::Retry) => self.enrol(tx, live, policy, &caller).await?,
            (None, _) => {
                self.finish(&mut tx, self.environment_id).await?;
                return Ok(tx.commit().await?);
            }
        };
        let request = match (self.action, locked.status) {
            (Action::Discard, _) => Some(Request::Destroy { discard_work: true }),
            (Action::Destroy | Action::Remove, _) | (Action::Retry, Status::Destroying) => {
                Some(Request::Destroy { discard_work: false })
            }
            (Action::Retry, Status::Error) => Some(Request::Resume),
            (Action::Create | Action::Retry, _) | (_, Status::Destroying) => None,
            (reset, _) => Some(Request::Reset { clean: reset == Action::CleanReset }),
        };
        if let Some(request) = request {
            locked.request(request, policy, &caller.actor).await?;
        }
        self.finish(&mut locked.tx, Some(locked.id)).await?;
        locked.commit().await
    }

    /// Makes the student's environment, or takes in the one that they have.
    async fn enrol(
        &self,
        mut tx: Tx,
        live: Option<Uuid>,
        policy: &Policy,
        caller: &Caller,
    ) -> Result<Locked> {
        let template = template_of(&mut tx, &self.cohort).await?;
        let mut locked = match live {
            Some(id) => Locked::open(tx, id).await?,
            None => {
                let new =
                    NewEnvironment { student_id: &self.student_id, template: Some(&template) };
                create::insert(tx, &new, policy, &caller.actor).await?
            }
        };
        if matches!(locked.status, Status::Destroying | Status::Destroyed) {
            return Err(Error::Illegal(locked.status));
        }
        let join = sqlx::query(
            "UPDATE environments SET cohort = $2
             WHERE environment_id = $1 AND template = $3 AND COALESCE(cohort, $2) = $2",
        );
        let joined =
            join.bind(locked.id).bind(&self.cohort).bind(template).execute(&mut *locked.tx).await?;
        if joined.rows_affected() == 0 {
            return Err(Error::StudentHasOne(locked.id));
        }
        Ok(locked)
    }

    async fn finish(&self, tx: &mut Tx, environment: Option<Uuid>) -> Result<()> {
        let finish = sqlx::query(
            "WITH removed AS (DELETE FROM cohort_members WHERE cohort = $1 AND student_id = $2 AND $4)
             UPDATE cohort_members SET action = NULL, environment_id = $3
             WHERE cohort = $1 AND student_id = $2 AND NOT $4",
        );
        let finish = finish.bind(&self.cohort).bind(&self.student_id).bind(environment);
        finish.bind(self.action == Action::Remove).execute(&mut **tx).await?;
        Ok(())
    }
}
