//! Why an operation was refused, in words for the caller.

use rootnode_api::ErrorCode;
use uuid::Uuid;

use crate::domain::{Environment, placement::Refusal};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("No environment has this id. GET /environments lists them.")]
    NotFound,
    #[error("No cohort has this name. GET /cohorts lists them.")]
    NoCohort,
    #[error("No lab host has this id. GET /hosts lists them.")]
    NoSuchHost,
    #[error("The host {0} was removed, and its id is never trusted again. Use a new id.")]
    HostRemoved(String),
    #[error(
        "The host still has {0} labs, orphans included. Drain it, or write it off if it is lost."
    )]
    HostHasLabs(i64),
    #[error(
        "The host answers, and its students would lose their labs. Drain it, or add ?force=true."
    )]
    HostAnswers,
    #[error("There is no template {name:?}. Choose one of: {known}.")]
    UnknownTemplate { name: String, known: String },
    #[error("This student already has an environment, which is {}. {}", .1.status, .1.advice())]
    StudentHasOne(Uuid, Environment),
    #[error("This is not possible while the environment is {}. {}", .0.status, .0.advice())]
    Illegal(Environment),
    #[error(
        "This cohort has environments of the template {0:?}. End it first, or use another name."
    )]
    CohortHasTemplate(String),
    #[error("No lab host can take a lab ({0}). See GET /hosts.")]
    NoHost(String),
    #[error("The fleet is full: {0}. End some environments, reserve less, or add a host.")]
    FleetFull(String),
    #[error("This Idempotency-Key was used for a different request. Send a new one.")]
    KeyReused,
    #[error("PostgreSQL: {0}")]
    Database(sqlx::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoHost(why) => Self::NoHost(why),
            Refusal::Full(what) => Self::FleetFull(what),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl Error {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::NotFound | Self::NoCohort | Self::NoSuchHost => ErrorCode::NotFound,
            Self::HostRemoved(_) => ErrorCode::HostRemoved,
            Self::HostHasLabs(_) | Self::HostAnswers => ErrorCode::HostInUse,
            Self::UnknownTemplate { .. } => ErrorCode::UnknownTemplate,
            Self::StudentHasOne(..) => ErrorCode::EnvironmentExists,
            Self::Illegal(_) => ErrorCode::IllegalTransition,
            Self::CohortHasTemplate(_) => ErrorCode::CohortTemplateDiffers,
            Self::NoHost(_) => ErrorCode::NoHostAvailable,
            Self::FleetFull(_) => ErrorCode::FleetFull,
            Self::KeyReused => ErrorCode::IdempotencyKeyReused,
            Self::Database(_) => ErrorCode::DatabaseUnavailable,
        }
    }
}
