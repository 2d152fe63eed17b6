//! Carries out what a cohort's students are marked with, one student in each transaction.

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

#[derive(sqlx::FromRow)]
struct Task {
    cohort: String,
    student_id: String,
    environment_id: Option<Uuid>,
    action: Action,
    actor: String,
    #[sqlx(flatten)]
    origin: Origin,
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
        let refusal = match in_time(work).await {
            Ok(()) => return Ok(true),
            Err(error @ Error::Database(_)) => return Err(error),
            Err(refusal) => refusal,
        };
        // A host that is restarting, or an environment that is between states.
        let wait = task.recent && matches!(refusal, Error::NoHost(_) | Error::Illegal(_));
        let note = sqlx::query(
            "UPDATE cohort_members SET not_before = now() + INTERVAL '500ms', action = CASE WHEN $4 THEN action END,
               code = CASE WHEN NOT $4 THEN $5 END, detail = CASE WHEN NOT $4 THEN $6 END
             WHERE cohort = $1 AND student_id = $2 AND action = $3",
        );
        let note = note.bind(&task.cohort).bind(&task.student_id).bind(task.action).bind(wait);
        one(note.bind(refusal.code()).bind(refusal.to_string()).execute(&self.pool)).await?;
        Ok(true)
    }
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
        let query = sqlx::query_scalar("SELECT template FROM cohorts WHERE name = $1");
        let template: String = query.bind(&self.cohort).fetch_one(&mut *tx).await?;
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
