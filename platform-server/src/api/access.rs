//! What each role may call and see. A route that is not listed here needs `admin`.

use axum::{
    Extension,
    body::Body,
    extract::{MatchedPath, Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde_json::Value;
use utoipa::openapi::{OpenApi, security::SecurityRequirement};

use super::{Answer, KEY_HEADER, Problem, Shared};
use crate::store::{Origin, Role};

/// Each answers JSON, which [`withhold`] goes through.
const READ: &[(&str, &str)] = &[
    ("GET", "/cohorts"),
    ("GET", "/cohorts/{name}"),
    ("GET", "/egress"),
    ("GET", "/environments"),
    ("GET", "/environments/{id}"),
    ("GET", "/environments/{id}/events"),
    ("GET", "/health"),
    ("GET", "/hosts"),
    ("GET", "/openapi.json"),
    ("GET", "/orphans"),
    ("GET", "/pools"),
    ("GET", "/students/{student_id}/work"),
];

const MANAGE: &[(&str, &str)] = &[
    ("PUT", "/cohorts/{name}"),
    ("DELETE", "/cohorts/{name}"),
    ("POST", "/cohorts/{name}/extend"),
    ("POST", "/cohorts/{name}/reset"),
    ("POST", "/cohorts/{name}/retry"),
    ("POST", "/environments"),
    ("DELETE", "/environments/{id}"),
    ("POST", "/environments/{id}/activity"),
    ("GET", "/environments/{id}/egress"),
    ("POST", "/environments/{id}/extend"),
    ("GET", "/environments/{id}/logs"),
    ("POST", "/environments/{id}/probe"),
    ("POST", "/environments/{id}/reset"),
    ("POST", "/environments/{id}/resume"),
    ("POST", "/environments/{id}/rotate-token"),
    ("POST", "/environments/{id}/suspend"),
    ("GET", "/hosts/{id}/doctor"),
    ("GET", "/students/{student_id}/work/{template}"),
    ("DELETE", "/students/{student_id}/work/{template}"),
];

/// The first two open a lab. The others can quote its output or name its files.
const WITHHELD: [&str; 5] = ["routing_token", "url", "error_reason", "health_detail", "detail"];

fn needed(method: &str, route: &str) -> Role {
    match (if method == "HEAD" { "GET" } else { method }, route) {
        call if READ.contains(&call) => Role::Read,
        call if MANAGE.contains(&call) => Role::Manage,
        _ => Role::Admin,
    }
}

pub async fn guard(
    State(app): Shared,
    Extension(origin): Extension<Origin>,
    mut request: Request,
    next: Next,
) -> Answer {
    let shown = request.headers().get(KEY_HEADER).map(|key| key.as_bytes()).unwrap_or_default();
    let holder = app.keys.holder(shown).await?.ok_or_else(|| {
        let detail = format!("Send a current API key in the {KEY_HEADER} header.");
        Problem::new(StatusCode::UNAUTHORIZED, "UNAUTHORIZED", detail)
    })?;
    // With no route there is only a 404 to give.
    let route = request.extensions().get::<MatchedPath>();
    let role = route.map_or(Role::Read, |route| needed(request.method().as_str(), route.as_str()));
    let response = if holder.role < role {
        let (name, has, needs) = (&holder.name, holder.role.name(), role.name());
        let detail = format!("The key {name} has the role {has}, and this needs {needs}.");
        Problem::new(StatusCode::FORBIDDEN, "FORBIDDEN", detail).into_response()
    } else {
        let origin = Origin { key_name: Some(holder.name.clone()), ..origin };
        request.extensions_mut().insert(origin.clone());
        let response = origin.causes(next.run(request)).await;
        if holder.role == Role::Read && response.status().is_success() {
            for_reader(response).await?
        } else {
            response
        }
    };
    Ok((Extension(holder), response).into_response())
}

async fn for_reader(response: Response) -> Answer {
    let (mut parts, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let mut document = serde_json::from_slice(&bytes).map_err(|_| {
        Problem::new(StatusCode::FORBIDDEN, "FORBIDDEN", "A read key is shown only JSON.")
    })?;
    withhold(&mut document);
    parts.headers.remove(header::CONTENT_LENGTH);
    Ok(Response::from_parts(parts, Body::from(document.to_string())))
}

/// By name and at any depth, so that it holds wherever an environment comes to be embedded.
fn withhold(document: &mut Value) {
    match document {
        Value::Array(items) => items.iter_mut().for_each(withhold),
        Value::Object(fields) => {
            for (name, value) in fields {
                match value {
                    Value::String(_) if WITHHELD.contains(&name.as_str()) => *value = Value::Null,
                    Value::Object(event) if name == "detail" => drop(event.remove("reason")),
                    _ => {}
                }
                withhold(value);
            }
        }
        _ => {}
    }
}

/// Names each operation's role in its security requirement.
pub fn document_roles(mut document: OpenApi) -> OpenApi {
    for (route, path) in &mut document.paths.paths {
        let operations = [&mut path.get, &mut path.post, &mut path.put, &mut path.delete];
        for (method, operation) in ["GET", "POST", "PUT", "DELETE"].into_iter().zip(operations) {
            if let Some(operation) = operation {
                let role = needed(method, route).name();
                operation.security = Some(vec![SecurityRequirement::new("key", [role])]);
            }
        }
    }
    document
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_that_nobody_listed_needs_admin() {
        for (method, route) in [("GET", "/new"), ("PATCH", "/environments/{id}"), ("HEAD", "/keys")]
        {
            assert_eq!(needed(method, route), Role::Admin);
        }
    }
}
