//! An environment's state, what can happen to it, and what can be done about that.

use rootnode_api::Status;

use super::{
    event::Event,
    expiry::Expiry,
    lab::{DesiredState, Failure, Lab, LabState},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Environment {
    pub status: Status,
    /// The lab that it points at now.
    pub lab: Lab,
}

impl Environment {
    /// Nothing more happens to it until someone asks. A destroy whose save failed is such a state.
    pub fn has_failed(self) -> bool {
        let at_rest = matches!(self.lab.state, LabState::Stopped | LabState::Missing);
        self.status == Status::Error || self.status == Status::Destroying && at_rest
    }

    /// What a caller who was refused can do. It names only requests that would be accepted.
    pub fn advice(self) -> &'static str {
        match self.status {
            _ if self.has_failed() => "You can resume, reset or destroy it.",
            Status::Suspended => "You can resume, reset or destroy it.",
            Status::Running => "You can use, reset or destroy it.",
            Status::Requested | Status::Provisioning | Status::Resetting => {
                "Wait until it is running, or destroy it."
            }
            Status::Destroying | Status::Error => "Wait until it is gone.",
            Status::Destroyed => "Create a new one.",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Reset { clean: bool },
    Suspend,
    Resume,
    Destroy { discard_work: bool },
}

/// Why an environment is given another lab.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// A caller asked, who hears of a refusal. The event and the status that follow success.
    Requested(Event, Status),
    /// A reset has saved the old lab.
    AfterSave,
    /// The lab that it was given turned out to be of no use, before the student had it.
    Unusable(Failure),
}

/// What becomes of the lab that an environment leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposal {
    Remove,
    /// It is already on its way out.
    Leave,
    /// Save it beside the student's kept work once its host is back, and then remove it.
    SetAside,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// The environment has just been made, with its first lab.
    Created {
        template: String,
    },
    /// `silent_host` names the lab's host if that has stopped answering.
    Request {
        request: Request,
        silent_host: Option<String>,
    },
    Expired(Expiry),

    // What the host says of the current lab, in its current generation.
    Accepted,
    Ready,
    /// `None` when a running lab is healthy again.
    HealthChanged(Option<String>),
    /// With `untouched`, this is the host's first word on a warm lab's claim, and the student has done
    /// nothing since.
    Failed {
        failure: Failure,
        untouched: bool,
    },
    /// The lab is beyond our reach for good: its host was written off, or is ahead of the database.
    Lost(Failure),
    /// The lab has not started, and waits for room that will not be freed.
    Stranded(Failure),

    Saved,
    SaveFailed(String),
    /// The outcomes of [`Effect::Replace`].
    Replaced(Replacement),
    NoRoom(Replacement, Failure),
    /// No lab of the environment's is left on a host that answers.
    LabsGone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Give the current lab this desired state, in a new generation.
    Want(DesiredState),
    /// Stop the current lab and save its work, which ends in `Saved` or `SaveFailed`.
    Save,
    /// Find another lab, which ends in `Replaced` or `NoRoom`. No effect follows this one.
    Replace(Replacement, Disposal),
    /// End the current lab's generation in a failure, which whoever waits for it hears of.
    Fail(Failure),
    /// Write the audit event, and have this status from then on.
    Record(Event, Status),
    DeleteKeptWork,
    RestartIdleClock,
    /// Keep the reaper away for a while, even if the environment is past its end.
    PostponeExpiry,
}
