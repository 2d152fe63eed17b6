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
    Reset,
    Suspend,
    Resume,
    Destroy,
}

/// One audit event, and the status from then on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub event: &'static str,
    pub to: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// It is already so, or on its way.
    Nothing,
    /// Give the current lab a new goal.
    Want(Goal, Step),
    /// Point the environment at a new lab, and remove the old one.
    Replace(Step),
    Illegal,
}

/// `goal` is the current lab's, and `reusable` says that its container still exists.
pub fn plan(status: Status, goal: Goal, reusable: bool, request: Request) -> Plan {
    use Status::*;
    let step = |event, to| Step { event, to };
    match (request, status) {
        (Request::Destroy, Destroying | Destroyed) => Plan::Nothing,
        (Request::Destroy, _) => Plan::Want(Goal::Absent, step("destroy_requested", Destroying)),

        (Request::Reset, Running | Suspended | Error) => Plan::Replace(step("reset", Resetting)),

        (Request::Suspend, Suspended) if goal == Goal::Stopped => Plan::Nothing,
        (Request::Suspend, Running | Suspended) => {
            Plan::Want(Goal::Stopped, step("suspend", Suspended))
        }

        // It stays `suspended` until it is ready again.
        (Request::Resume, Suspended) if goal == Goal::Stopped => {
            Plan::Want(Goal::Running, step("resume", Suspended))
        }
        (Request::Resume, Error) if reusable => {
            Plan::Want(Goal::Running, step("resume", Provisioning))
        }
        (Request::Resume, Error) => Plan::Replace(step("resume", Provisioning)),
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
pub fn follow(mut status: Status, progress: Progress) -> Vec<Step> {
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
        let requests = select(vec![Request::Reset, Request::Suspend, Request::Resume]);
        prop_oneof![
            8 => (requests, any::<bool>()).prop_map(Ok),
            1 => Just(Ok((Request::Destroy, true))),
            8 => select(vec![Progress::Accepted, Progress::Ready, Progress::Failed]).prop_map(Err),
        ]
    }

    fn carry_out(plan: Plan, goal: &mut Goal) -> Vec<Step> {
        let (next, step) = match plan {
            Plan::Want(next, step) => (next, step),
            Plan::Replace(step) => (Goal::Running, step),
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
                    Ok((request, reusable)) => carry_out(plan(status, goal, reusable, request), &mut goal),
                    Err(Progress::Ready) if goal != Goal::Running => continue,
                    Err(progress) => follow(status, progress),
                };
                for step in steps {
                    prop_assert!(legal(status, step.to), "{status} to {}", step.to);
                    status = step.to;
                }
                let again = match input {
                    Ok((request, reusable)) => carry_out(plan(status, goal, reusable, request), &mut goal),
                    Err(progress) => follow(status, progress),
                };
                prop_assert_eq!(again, Vec::new());
                prop_assert_eq!(status == Destroying, goal == Goal::Absent);
            }
        }
    }
}
