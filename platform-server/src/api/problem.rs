//! Errors as `application/problem+json` (RFC 9457).

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{Content, OpenApi, Ref, ResponseBuilder},
};
use uuid::Uuid;

use crate::store;

const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    title: &'static str,
    status: u16,
    /// Stable, for programs to branch on.
    code: String,
    /// What happened and what to do about it.
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    environment_id: Option<Uuid>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        Self {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code: code.into(),
            detail: detail.into(),
            environment_id: None,
        }
    }

    pub fn about(self, environment: Uuid) -> Self {
        Self { environment_id: Some(environment), ..self }
    }

    /// The message may quote the caller's input, so it is cut short.
    pub fn invalid(detail: impl std::fmt::Display) -> Self {
        let detail = crate::hosts::report::clean(&detail.to_string(), 500);
        Self::new(StatusCode::BAD_REQUEST, "INVALID_REQUEST", detail)
    }

    pub fn not_found(detail: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NOT_FOUND", detail)
    }

    pub fn unreachable(error: anyhow::Error) -> Self {
        let detail = format!("The lab host did not answer ({error:#}). See GET /hosts.");
        Self::new(StatusCode::GATEWAY_TIMEOUT, "HOST_UNREACHABLE", detail)
    }

    /// A store error that concerns this environment.
    pub fn of(environment: Uuid) -> impl Fn(store::Error) -> Self {
        move |error| match error {
            store::Error::NotFound => error.into(),
            _ => Self::from(error).about(environment),
        }
    }
}

impl From<store::Error> for Problem {
    fn from(error: store::Error) -> Self {
        use store::Error::*;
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

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("5"));
        }
        response
    }
}

/// Any operation can end in a problem, so that is stated here once.
pub fn document_errors(mut document: OpenApi) -> OpenApi {
    let components = document.components.get_or_insert_default();
    components.schemas.insert("Problem".into(), Problem::schema());
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let response =
        ResponseBuilder::new().description("A problem").content(MEDIA_TYPE, content).build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.delete] {
            for class in ["4XX", "5XX"] {
                if let Some(operation) = operation {
                    operation.responses.responses.insert(class.into(), response.clone().into());
                }
            }
        }
    }
    document
}
