//! What each role may call. A route that is not listed here needs `admin`. A `read` key sees no field
//! of the type [`rootnode_api::Private`].

use axum::{
    Extension,
    extract::{MatchedPath, Request, State},
    http::StatusCode,
    middleware::Next,
    response::IntoResponse,
};
use rootnode_api::{ErrorCode, KEY_HEADER, Problem, Role, revealing};

use super::app::{Answer, Shared};
use crate::{keys::Holder, store::Origin};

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

pub fn needed(method: &str, route: &str) -> Role {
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
        Problem::new(StatusCode::UNAUTHORIZED, ErrorCode::Unauthorized, detail)
    })?;
    // With no route there is only a 404 to give.
    let route = request.extensions().get::<MatchedPath>();
    let role = route.map_or(Role::Read, |route| needed(request.method().as_str(), route.as_str()));
    let response = if holder.role < role {
        let Holder { name, role: has } = &holder;
        let detail = format!("The key {name} has the role {has}, and this needs {role}.");
        Problem::new(StatusCode::FORBIDDEN, ErrorCode::Forbidden, detail).into_response()
    } else {
        let origin = Origin { key_name: Some(holder.name.clone()), ..origin };
        request.extensions_mut().insert(origin.clone());
        let response = origin.causes(next.run(request));
        if holder.role == Role::Read { response.await } else { revealing(response).await }
    };
    Ok((Extension(holder), response).into_response())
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
