//! The audit events that an environment's decisions write.

use serde_json::{Value, json};

use super::lab::Failure;

/// Why the reaper ends an environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Idle,
    MaxLifetime,
    CohortEnded,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    ProvisionRequested {
        template: String,
    },
    Provisioned,
    Started,
    Reset {
        clean: bool,
    },
    /// A reset that moves the student off a host that does not answer.
    Evacuated {
        host: String,
    },
    /// A warm lab turned out to be dead, and the student gets another.
    Replaced(Failure),
    Suspend,
    Resume,
    Error(Failure),
    Degraded {
        reason: String,
    },
    Recovered,
    SaveFailed {
        reason: String,
    },
    DestroyRequested {
        discard_work: bool,
    },
    Expired(Expiry),
    Destroyed,
}

impl Event {
    /// Its `event_type`, and its `detail` as an object.
    pub fn to_record(&self) -> (&'static str, Value) {
        let cause = |Failure { code, detail }: &_| json!({ "code": code, "reason": detail });
        match self {
            Self::ProvisionRequested { template } => {
                ("provision_requested", json!({ "to": "requested", "template": template }))
            }
            Self::Provisioned => ("provisioned", json!({})),
            Self::Started => ("started", json!({})),
            Self::Reset { clean: false } => ("reset", json!({})),
            Self::Reset { clean: true } => ("reset", json!({ "clean": true })),
            Self::Evacuated { host } => ("reset", json!({ "left_host": host })),
            Self::Replaced(failure) => ("replaced", cause(failure)),
            Self::Suspend => ("suspend", json!({})),
            Self::Resume => ("resume", json!({})),
            Self::Error(failure) => ("error", cause(failure)),
            Self::Degraded { reason } => ("degraded", json!({ "reason": reason })),
            Self::Recovered => ("recovered", json!({})),
            Self::SaveFailed { reason } => ("save_failed", json!({ "reason": reason })),
            Self::DestroyRequested { discard_work } => {
                ("destroy_requested", json!({ "discard_work": discard_work }))
            }
            Self::Expired(Expiry::Idle) => ("reaped_idle", json!({})),
            Self::Expired(Expiry::MaxLifetime) => ("reaped_max_lifetime", json!({})),
            Self::Expired(Expiry::CohortEnded) => ("cohort_ended", json!({})),
            Self::Destroyed => ("destroyed", json!({})),
        }
    }
}
