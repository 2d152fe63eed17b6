//! An environment's state machine, as pure decisions. `store` carries them out.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Only `destroyed` is terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "environment_status", rename_all = "lowercase")]
pub enum Status {
    Requested,
    Provisioning,
    Running,
    Resetting,
    Suspended,
    Destroying,
    Destroyed,
    Error,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What a lab's host is asked to bring about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "lab_goal", rename_all = "lowercase")]
pub enum Goal {
    Running,
    Stopped,
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Reset { clean: bool },
    Suspend,
    Resume,
    Destroy { discard_work: bool },
}

/// One audit event, and the status from then on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step<'a> {
    pub event: &'a str,
    pub to: Status,
}

/// The environment's current lab.
#[derive(Clone, Copy, Debug)]
pub struct LabState {
    pub goal: Goal,
    /// It is stopped, and its container still exists.
    pub reusable: bool,
    /// Its work is being saved.
    pub saving: bool,
    /// Its host does not answer.
    pub stranded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Want(Goal),
    /// Point the environment at a new lab, and remove the old one.
    Replace,
    Remove {
        discard_work: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// It is already so, or on its way.
    Nothing,
    Do(Change, Step<'static>),
    Illegal,
}

pub fn plan(status: Status, lab: LabState, request: Request) -> Plan {
    use Status::*;
    let then = |change, event, to| Plan::Do(change, Step { event, to });
    match (request, status) {
        // A repeat matters only to a save: it tries a failed one again, or gives it up.
        (Request::Destroy { discard_work }, Destroying | Destroyed)
            if lab.goal == Goal::Absent || lab.saving && !discard_work =>
        {
            Plan::Nothing
        }
        (Request::Destroy { discard_work }, _) => {
            then(Change::Remove { discard_work }, "destroy_requested", Destroying)
        }

        (Request::Reset { .. }, Running | Suspended | Error) => {
            then(Change::Replace, "reset", Resetting)
        }

        (Request::Reset { .. }, Requested | Provisioning | Resetting) if lab.stranded => {
            then(Change::Replace, "reset", status)
        }

        (Request::Suspend, Suspended) if lab.goal == Goal::Stopped => Plan::Nothing,
        (Request::Suspend, Running | Suspended) => {
            then(Change::Want(Goal::Stopped), "suspend", Suspended)
        }

        // It stays `suspended` until it is ready again.
        (Request::Resume, Suspended) if lab.goal == Goal::Stopped => {
            then(Change::Want(Goal::Running), "resume", Suspended)
        }
        (Request::Resume, Error) if lab.reusable => {
            then(Change::Want(Goal::Running), "resume", Provisioning)
        }
        (Request::Resume, Error) => then(Change::Replace, "resume", Provisioning),
        (Request::Resume, Requested | Provisioning | Resetting | Running | Suspended) => {
            Plan::Nothing
        }

        _ => Plan::Illegal,
    }
}

/// What a host says of an environment's current lab, in its current generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Accepted,
    Ready,
    Failed,
}

/// The steps that `progress` causes. A quick host may skip a report, but no step is skipped.
pub fn follow(mut status: Status, progress: Progress) -> Vec<Step<'static>> {
    use Status::*;
    let mut steps = Vec::new();
    if status == Requested {
        status = Provisioning;
        steps.push(Step { event: "provisioned", to: status });
    }
    match (progress, status) {
        (Progress::Ready, Provisioning | Resetting | Suspended) => {
            steps.push(Step { event: "started", to: Running });
        }
        (Progress::Failed, Provisioning | Resetting | Suspended | Running) => {
            steps.push(Step { event: "error", to: Error });
        }
        _ => {}
    }
    steps
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::{Status::*, *};

    fn legal(from: Status, to: Status) -> bool {
        matches!(
            (from, to),
            (Requested | Error, Provisioning)
                | (Provisioning | Resetting | Suspended, Running)
                | (Provisioning | Resetting | Suspended | Running, Error)
                | (Running | Suspended | Error, Resetting)
                | (Running | Suspended, Suspended)
                | (Requested | Provisioning | Running | Resetting | Suspended | Error, Destroying)
        )
    }

    fn inputs() -> impl Strategy<Value = Result<(Request, bool), Progress>> {
        let requests =
            select(vec![Request::Reset { clean: false }, Request::Suspend, Request::Resume]);
        prop_oneof![
            8 => (requests, any::<bool>()).prop_map(Ok),
            1 => Just(Ok((Request::Destroy { discard_work: false }, true))),
            8 => select(vec![Progress::Accepted, Progress::Ready, Progress::Failed]).prop_map(Err),
        ]
    }

    fn carry_out(plan: Plan, goal: &mut Goal) -> Vec<Step<'static>> {
        let (next, step) = match plan {
            Plan::Do(Change::Want(next), step) => (next, step),
            Plan::Do(Change::Replace, step) => (Goal::Running, step),
            Plan::Do(Change::Remove { .. }, step) => (Goal::Absent, step),
            Plan::Nothing | Plan::Illegal => return Vec::new(),
        };
        *goal = next;
        vec![step]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn every_history_is_a_legal_path_and_a_repeat_does_nothing(
            history in prop::collection::vec(inputs(), 0..40),
        ) {
            let (mut status, mut goal) = (Requested, Goal::Running);
            for input in history {
                let steps = match input {
                    Ok((request, reusable)) => carry_out(plan(status, LabState { goal, reusable, saving: false, stranded: false }, request), &mut goal),
                    Err(Progress::Ready) if goal != Goal::Running => continue,
                    Err(progress) => follow(status, progress),
                };
                for step in steps {
                    prop_assert!(legal(status, step.to), "{status} to {}", step.to);
                    status = step.to;
                }
                let again = match input {
                    Ok((request, reusable)) => carry_out(plan(status, LabState { goal, reusable, saving: false, stranded: false }, request), &mut goal),
                    Err(progress) => follow(status, progress),
                };
                prop_assert_eq!(again, Vec::new());
                prop_assert_eq!(status == Destroying, goal == Goal::Absent);
            }
        }
    }
}
