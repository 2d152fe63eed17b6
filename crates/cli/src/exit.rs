//! The exit codes, and which error gives which. Scripts depend on the numbers.

use rootnode_api::ErrorCode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Failed = 1,
    /// The same as clap's own.
    BadInput = 2,
    NotFound = 3,
    Conflict = 4,
    WrongKey = 5,
    Unavailable = 6,
    NoRoom = 7,
    NotConfirmed = 8,
    StillGoing = 9,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Stop {
    exit: Exit,
    message: String,
}

impl Exit {
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Stop { exit: self, message: message.into() }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Stop>().map_or(Self::Failed, |stop| stop.exit)
    }

    /// For one of the API's problem documents.
    pub fn of_problem(status: u16, code: ErrorCode) -> Self {
        match (status, code) {
            (_, ErrorCode::FleetFull) => Self::NoRoom,
            (_, ErrorCode::StartPending) => Self::StillGoing,
            (
                _,
                ErrorCode::NoHostAvailable
                | ErrorCode::DatabaseUnavailable
                | ErrorCode::HostUnreachable,
            ) => Self::Unavailable,
            (400 | 413 | 422, _) => Self::BadInput,
            (401 | 403, _) => Self::WrongKey,
            (404, ErrorCode::NotFound) => Self::NotFound,
            (409, _) => Self::Conflict,
            _ => Self::Failed,
        }
    }
}
