//! What the OpenAPI document says beyond each route's own part: the key, roles, tags and errors.

use rootnode_api::{KEY_HEADER, Problem};
use utoipa::{
    Modify, OpenApi as _,
    openapi::{
        Content, OpenApi, Ref, RefOr, ResponseBuilder, Schema,
        security::{ApiKey, ApiKeyValue, SecurityRequirement, SecurityScheme},
    },
};

use super::access;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "RootNode Provisioner", description = "Gives each student a disposable, contained lab."),
    components(schemas(Problem)),
    modifiers(&KeyHeader),
    security(("key" = [])),
    tags(
        (name = "environments", description = "One student's lab, and its audit trail"),
        (name = "cohorts", description = "A whole class at once"),
        (name = "work", description = "Students' kept work"),
        (name = "fleet", description = "Health, warm pools, orphans and refusals"),
        (name = "hosts", description = "Lab hosts"),
        (name = "keys", description = "Named API keys"),
    )
)]
struct Document;

struct KeyHeader;

impl Modify for KeyHeader {
    fn modify(&self, document: &mut OpenApi) {
        let scheme = SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new(KEY_HEADER)));
        document.components.get_or_insert_default().add_security_scheme("key", scheme);
    }
}

/// Each operation names its role in its security requirement, and can end in a problem.
pub fn complete(routes: OpenApi) -> OpenApi {
    let mut document = Document::openapi().merge_from(routes);
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new()
        .description("A problem")
        .content(Problem::MEDIA_TYPE, content)
        .build();
    for (route, path) in &mut document.paths.paths {
        let operations = [&mut path.get, &mut path.post, &mut path.put, &mut path.delete];
        for (method, operation) in ["GET", "POST", "PUT", "DELETE"].into_iter().zip(operations) {
            let Some(operation) = operation else { continue };
            let role = access::needed(method, route).to_string();
            operation.security = Some(vec![SecurityRequirement::new("key", [role])]);
            if let Some(RefOr::T(body)) = &mut operation.request_body {
                body.content.values_mut().for_each(drop_null);
            }
            for class in ["4XX", "5XX"] {
                operation.responses.responses.insert(class.into(), problem.clone().into());
            }
        }
    }
    document
}

/// utoipa describes a body that may be left out as one that may be null too. A client that is
/// generated from that cannot leave it out.
fn drop_null(body: &mut RefOr<Content>) {
    if let RefOr::T(body) = body
        && let Some(RefOr::T(Schema::OneOf(either))) = &body.schema
    {
        body.schema = either.items.iter().find(|item| matches!(item, RefOr::Ref(_))).cloned();
    }
}
