//! A student's kept work.

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use rootnode_api::{KeptWork, Problem, Text};
use utoipa::ToSchema;

use super::{
    app::{Answer, Shared},
    problem,
};

type Named<T> = Result<Path<T>, PathRejection>;

const OCTET_STREAM: &str = "application/octet-stream";

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct Archive(Vec<u8>);

fn no_archive() -> Problem {
    let detail = "This student has no archive of this template. GET /students/{student_id}/work lists theirs.";
    problem::not_found(detail)
}

/// List a student's archives
#[utoipa::path(get, path = "/students/{student_id}/work", tag = "work", operation_id = "list_work",
    params(("student_id" = String, Path)),
    responses((status = 200, description = "One for each template", body = Vec<KeptWork>)),
)]
pub async fn list(State(app): Shared, path: Named<Text>) -> Answer<Json<Vec<KeptWork>>> {
    let Path(student) = path.map_err(|error| problem::invalid(error.body_text()))?;
    Ok(Json(app.store.kept_work(&student.0).await?))
}

/// Download an archive
#[utoipa::path(get, path = "/students/{student_id}/work/{template}", tag = "work", operation_id = "download_work",
    params(("student_id" = String, Path), ("template" = String, Path)),
    responses((status = 200, description = "A tar, with paths from the lab's root",
        content((inline(Archive) = "application/x-tar"), (inline(Archive) = "application/octet-stream")),
    )),
)]
pub async fn download(State(app): Shared, headers: HeaderMap, path: Named<(Text, Text)>) -> Answer {
    let Path((student, template)) = path.map_err(|_| no_archive())?;
    let archive =
        app.store.archive(&student.0, &template.0).await?.map(Archive).ok_or_else(no_archive)?;
    // Client generators know only this type for a file.
    let asked = headers.get(header::ACCEPT).is_some_and(|accept| accept == OCTET_STREAM);
    Ok((
        [(header::CONTENT_TYPE, if asked { OCTET_STREAM } else { "application/x-tar" })],
        archive.0,
    )
        .into_response())
}

/// Delete an archive
///
/// A lab that the student still has is saved anew when it ends.
#[utoipa::path(delete, path = "/students/{student_id}/work/{template}", tag = "work", operation_id = "delete_work",
    params(("student_id" = String, Path), ("template" = String, Path)),
    responses((status = 204, description = "It is deleted")),
)]
pub async fn delete(State(app): Shared, path: Named<(Text, Text)>) -> Answer<StatusCode> {
    let Path((student, template)) = path.map_err(|_| no_archive())?;
    let deleted = app.store.delete_archive(&student.0, &template.0).await?;
    deleted.then_some(StatusCode::NO_CONTENT).ok_or_else(no_archive)
}
