//! What a cohort's order means for one of its students.

use super::environment::{Request, Status};

/// What is still to be done for a student.
#[derive(Clone, Copy, Debug, PartialEq)]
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

impl Action {
    /// Whether a student who has no environment in the cohort is to get one.
    pub fn enrols(self) -> bool {
        matches!(self, Self::Create | Self::Retry)
    }

    pub fn request(self, status: Status) -> Option<Request> {
        match (self, status) {
            (Self::Discard, _) => Some(Request::Destroy { discard_work: true }),
            (Self::Destroy | Self::Remove, _) | (Self::Retry, Status::Destroying) => {
                Some(Request::Destroy { discard_work: false })
            }
            (Self::Retry, Status::Error) => Some(Request::Resume),
            (Self::Create | Self::Retry, _) | (_, Status::Destroying) => None,
            (Self::Reset, _) => Some(Request::Reset { clean: false }),
            (Self::CleanReset, _) => Some(Request::Reset { clean: true }),
        }
    }
}
