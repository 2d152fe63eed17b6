//! Reads a request's parts, and refuses a bad one with a problem that names it.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, request::Parts},
};
use rootnode_api::{ErrorCode, Problem, Text};
use serde::de::DeserializeOwned;
use utoipa::IntoParams;
use uuid::Uuid;

use super::problem;
use crate::{error::Error, store::Caller};

const BODY_DEADLINE: Duration = Duration::from_secs(30);

/// A JSON object, whatever the `Content-Type` says, so that a bare `curl -d` works.
pub struct Body<T>(pub T);

/// A [`Body`] that may be left out.
pub struct OptionalBody<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        parse(&read(request).await?).map(Self)
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Default> FromRequest<S> for OptionalBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let bytes = read(request).await?;
        if matches!(bytes.trim_ascii(), b"" | b"null") { Ok(T::default()) } else { parse(&bytes) }
            .map(Self)
    }
}

async fn read(request: Request) -> Result<Bytes, Problem> {
    tokio::time::timeout(BODY_DEADLINE, Bytes::from_request(request, &()))
        .await
        .map_err(|_| problem::invalid("The body did not arrive within 30 s."))?
        .map_err(|error| match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                let detail = "A body is at most 64 KiB, or 4 MiB for a cohort.";
                Problem::new(error.status(), ErrorCode::BodyTooLarge, detail)
            }
            _ => problem::invalid(error),
        })
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    // serde would also take an array for a struct.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(problem::invalid("The body must be a JSON object."));
    }
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let bad = |error: &dyn std::fmt::Display| problem::invalid(format_args!("Bad body: {error}"));
    let body = serde_path_to_error::deserialize(&mut json).map_err(|error| bad(&error))?;
    json.end().map_err(|error| bad(&error))?;
    Ok(body)
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| problem::invalid(error.body_text()))
    }
}

/// The environment in the path. Text that is no UUID is an id that was never seen.
#[derive(IntoParams)]
#[into_params(names("id"), parameter_in = Path)]
pub struct Id(pub Uuid);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(id)| Self(id)).map_err(|_| Error::NotFound.into())
    }
}

/// The headers of a request that changes something.
#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Headers {
    /// Who asks, for the audit trail, such as `instructor:42`. The default is `system`.
    #[param(rename = "X-Actor", nullable = false, min_length = 1, max_length = 256)]
    actor: Option<String>,
    /// Makes a create or reset safe to repeat for 7 days. Other operations are safe without it.
    #[param(rename = "Idempotency-Key", nullable = false, min_length = 1, max_length = 256)]
    idempotency_key: Option<String>,
    /// `respond-async` answers 202 as soon as the request is recorded.
    #[param(rename = "Prefer", nullable = false, min_length = 1, max_length = 256)]
    prefer: Option<String>,
}

impl Headers {
    pub fn caller(&self) -> Caller {
        Caller::new(self.actor.clone(), self.idempotency_key.clone())
    }

    pub fn respond_async(&self) -> bool {
        let mut wishes = self.prefer.iter().flat_map(|prefer| prefer.split([',', ';']));
        wishes.any(|wish| wish.trim().eq_ignore_ascii_case("respond-async"))
    }
}

impl<S: Sync> FromRequestParts<S> for Headers {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let header = |name: &str| {
            let values: Vec<_> = parts.headers.get_all(name).iter().map(|v| v.as_bytes()).collect();
            if values.is_empty() {
                return Ok(None);
            }
            let text = String::from_utf8(values.join(&b',')).map_err(|_| "must be UTF-8");
            let text = text.and_then(Text::try_from);
            text.map(|text| Some(text.0)).map_err(|why| problem::invalid(format!("{name} {why}.")))
        };
        Ok(Self {
            actor: header("X-Actor")?,
            idempotency_key: header("Idempotency-Key")?,
            prefer: header("Prefer")?,
        })
    }
}
