//! The audit events that an environment's decisions write.

use rootnode_api::{EventDetail, EventType, Status};

use super::{expiry::Expiry, lab::Failure};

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
    /// A new lab turned out to be of no use, and the student gets another.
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
    pub fn into_record(self) -> (EventType, EventDetail) {
        let none = EventDetail::default;
        let because = |reason: String| EventDetail { reason: reason.into(), ..none() };
        let cause = |Failure { code, detail }| EventDetail { code: Some(code), ..because(detail) };
        match self {
            Self::ProvisionRequested { template } => (
                EventType::ProvisionRequested,
                EventDetail { to: Some(Status::Requested), template: Some(template), ..none() },
            ),
            Self::Provisioned => (EventType::Provisioned, none()),
            Self::Started => (EventType::Started, none()),
            Self::Reset { clean } => {
                (EventType::Reset, EventDetail { clean: clean.then_some(true), ..none() })
            }
            Self::Evacuated { host } => {
                (EventType::Reset, EventDetail { left_host: Some(host), ..none() })
            }
            Self::Replaced(failure) => (EventType::Replaced, cause(failure)),
            Self::Suspend => (EventType::Suspend, none()),
            Self::Resume => (EventType::Resume, none()),
            Self::Error(failure) => (EventType::Error, cause(failure)),
            Self::Degraded { reason } => (EventType::Degraded, because(reason)),
            Self::Recovered => (EventType::Recovered, none()),
            Self::SaveFailed { reason } => (EventType::SaveFailed, because(reason)),
            Self::DestroyRequested { discard_work } => (
                EventType::DestroyRequested,
                EventDetail { discard_work: Some(discard_work), ..none() },
            ),
            Self::Expired(Expiry::Idle) => (EventType::ReapedIdle, none()),
            Self::Expired(Expiry::MaxLifetime) => (EventType::ReapedMaxLifetime, none()),
            Self::Expired(Expiry::CohortEnded) => (EventType::CohortEnded, none()),
            Self::Destroyed => (EventType::Destroyed, none()),
        }
    }
}
