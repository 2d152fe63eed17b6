//! What the OpenAPI document says beyond each route's own part: the key, roles, tags and errors.

use rootnode_api::{KEY_HEADER, Problem};
use serde_json::{Value, json};
use utoipa::{
    Modify, OpenApi as _,
    openapi::{
        Content, OpenApi, Ref, ResponseBuilder,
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
pub fn complete(routes: OpenApi) -> Value {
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
            for class in ["4XX", "5XX"] {
                operation.responses.responses.insert(class.into(), problem.clone().into());
            }
        }
    }
    without_nullable_bodies(json!(document))
}

/// utoipa describes a body that may be left out as one of null and an object, and a client that is
/// generated from that cannot leave it out. This says the same of it without a union.
fn without_nullable_bodies(mut document: Value) -> Value {
    let paths = document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    let bodies = paths
        .filter_map(|path| path.pointer_mut("/post/requestBody/content/application~1json/schema"));
    let mut nullable = Vec::new();
    for body in bodies {
        let mut either = body.get("oneOf").and_then(Value::as_array).into_iter().flatten();
        if let Some(object) = either.find_map(|each| each["$ref"].as_str()).map(String::from) {
            *body = json!({ "$ref": object });
            nullable.push(object);
        }
    }
    for reference in nullable {
        if let Some(Value::Object(schema)) = document.pointer_mut(reference.trim_start_matches('#'))
        {
            schema.remove("type");
            schema
                .insert("not".into(), json!({ "type": ["array", "boolean", "number", "string"] }));
        }
    }
    document
}
