//! Which problem a caller gets for which error.

use axum::http::StatusCode;
use rootnode_api::{ErrorCode, Problem};
use rootnode_platform::text::clean;
use uuid::Uuid;

use crate::error::Error;

/// The message may quote the caller's input, so it is cut short.
pub fn invalid(detail: impl std::fmt::Display) -> Problem {
    Problem::new(
        StatusCode::BAD_REQUEST,
        ErrorCode::InvalidRequest,
        clean(&detail.to_string(), 500),
    )
}

pub fn not_found(detail: &str) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, ErrorCode::NotFound, detail)
}

pub fn unreachable(error: anyhow::Error) -> Problem {
    let detail = format!("The lab host did not answer ({error:#}). See GET /hosts.");
    Problem::new(StatusCode::GATEWAY_TIMEOUT, ErrorCode::HostUnreachable, detail)
}

/// For an error that concerns this environment.
pub fn of(environment: Uuid) -> impl Fn(Error) -> Problem {
    move |error| match error {
        Error::NotFound => error.into(),
        _ => Problem::from(error).about(environment),
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        use Error::*;
        let status = match error {
            NotFound | NoCohort | NoSuchHost => StatusCode::NOT_FOUND,
            HostRemoved(_) | HostHasLabs(_) | HostAnswers => StatusCode::CONFLICT,
            StudentHasOne(..) | Illegal(_) | CohortHasTemplate(_) => StatusCode::CONFLICT,
            UnknownTemplate { .. } | KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            NoHost(_) | FleetFull(_) | Database(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        let problem = Self::new(status, error.code(), error.to_string());
        match error {
            StudentHasOne(id, _) => problem.about(id),
            Database(cause) => {
                tracing::warn!("a request failed on PostgreSQL: {cause}");
                let detail = "PostgreSQL did not complete the request, which may or may not have \
                              taken effect. Repeat it, with the same Idempotency-Key.";
                Self { detail: detail.into(), ..problem }
            }
            _ => problem,
        }
    }
}
