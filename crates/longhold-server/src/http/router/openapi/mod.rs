//! `GET /openapi.json`, made from the list of operations, the protocol's types and the settings.

mod inputs;

use std::sync::Arc;

use axum::extract::State;
use axum::http::Method;
use axum::http::request::Parts;
use longhold_protocol::{ApiError, Page, Snapshot};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::incoming::read_head;
use super::operations::{self, Operation};
use crate::Settings;
use crate::engine::Engine;
use crate::http::probe::{ProbeReport, ProbeSightings};
use crate::http::reply::Reply;

/// What a body holds.
#[derive(Clone, Copy)]
pub enum Content {
    AnyJson,
    Cursor,
    Error,
    EventStream,
    Id,
    Ids,
    NewEvent,
    NewEvents,
    Page,
    Poll,
    ProbeReport,
    ProbeSightings,
    Revocation,
    Revoked,
    Script,
    Snapshot,
    Status,
    Text,
    Ticket,
    Written,
}

pub async fn serve(State(engine): State<Arc<Engine>>, head: Parts) -> Reply {
    let mount = read_head(&engine, &head).public_mount();
    Reply::json(200, document(&engine.settings, &mount).to_string())
}

fn document(settings: &Settings, mount: &str) -> Value {
    let mut schemas = SchemaSettings::draft2020_12();
    schemas.definitions_path = "/components/schemas".into();
    let mut author = Author { settings, schemas: schemas.into_generator() };
    let mut paths = json!({});
    for operation in operations::all() {
        paths[operation.path][operation.method.as_str().to_lowercase()] =
            author.describe(&operation);
    }
    let mut schemes = json!({"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}});
    schemes["ticket"] = json!({"type": "apiKey", "in": "query", "name": "ticket"});
    if let Some(name) = &settings.auth.cookie {
        schemes["cookie"] = json!({"type": "apiKey", "in": "cookie", "name": name});
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "longhold", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": if mount.is_empty() { "/" } else { mount }}],
        "security": author.security(),
        "paths": paths,
        "components": {"schemas": author.schemas.take_definitions(true), "securitySchemes": schemes},
    })
}

struct Author<'a> {
    settings: &'a Settings,
    schemas: SchemaGenerator,
}

impl Author<'_> {
    fn describe(&mut self, operation: &Operation) -> Value {
        let in_path =
            operation.path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
        let parameters: Vec<_> = (in_path.map(|name| ("path", name)))
            .chain(operation.query.iter().map(|name| ("query", *name)))
            .chain(operation.headers.iter().map(|name| ("header", *name)))
            .map(|(place, name)| {
                let (schema, meaning) = inputs::parameter(self.settings, operation.id, (place, name));
                let required = place == "path";
                json!({"in": place, "name": name, "required": required, "description": meaning, "schema": schema})
            })
            .collect();
        let mut refusal =
            json!({"description": "A refusal", "content": self.content(Content::Error)});
        refusal["headers"] = headers(&["Retry-After"]);
        let mut described = json!({
            "operationId": operation.id,
            "summary": operation.summary,
            "parameters": parameters,
            "responses": {"4XX": refusal, "503": refusal},
        });
        for (status, meaning, content) in &operation.replies {
            let reply = &mut described["responses"][status.to_string()];
            reply["description"] = json!(meaning);
            reply["headers"] = headers(operation.reply_headers);
            if let Some(content) = content {
                reply["content"] = self.content(*content);
            }
        }
        if let Some(body) = operation.body {
            let is_required = !matches!(body, Content::Poll);
            described["requestBody"] =
                json!({"required": is_required, "content": self.content(body)});
        }
        if operation.method == Method::PATCH {
            described["requestBody"]["content"] = json!({
                "application/json": {"schema": {"type": "object"}},
                "application/merge-patch+json": {"schema": {}},
            });
        }
        if operation.query.contains(&"ticket") {
            described["security"] = [self.security(), vec![json!({"ticket": []})]].concat().into();
        }
        if !operation.needs_token {
            described["security"] = json!([]);
        }
        described
    }

    fn security(&self) -> Vec<Value> {
        let cookie = self.settings.auth.cookie.as_ref().map(|_| json!({"cookie": []}));
        [json!({"token": []})].into_iter().chain(cookie).collect()
    }

    fn content(&mut self, content: Content) -> Value {
        let text = json!({"type": "string"});
        let schema = match content {
            // Tools differ on whether a schema here is of the stream or of each message.
            Content::EventStream => return json!({"text/event-stream": {}}),
            Content::Script => return json!({"text/javascript": {"schema": text}}),
            Content::Text => return json!({"text/plain": {"schema": text}}),
            Content::AnyJson => json!({}),
            Content::Error => self.schemas.subschema_for::<ApiError>().into(),
            Content::Page => self.schemas.subschema_for::<Page>().into(),
            Content::ProbeReport => self.schemas.subschema_for::<ProbeReport>().into(),
            Content::ProbeSightings => self.schemas.subschema_for::<ProbeSightings>().into(),
            Content::Snapshot => self.schemas.subschema_for::<Snapshot>().into(),
            Content::Cursor => object(json!({"cursor": text})),
            Content::Id => object(json!({"id": text})),
            Content::Ids => object(json!({"ids": {"type": "array", "items": text}})),
            Content::Revoked => object(json!({"revoked_at": text})),
            Content::Status => {
                let mut status = object(json!({"status": text}));
                status["properties"]["warnings"] = json!({"type": "array", "items": text});
                status
            }
            Content::Ticket => {
                object(json!({"ticket": text, "expires_at_ms": {"type": "integer"}}))
            }
            Content::Written => object(json!({"id": text, "changed": {"type": "boolean"}})),
            Content::NewEvent => inputs::new_event(),
            Content::NewEvents => inputs::new_events(self.settings),
            Content::Poll => inputs::poll(self.settings),
            Content::Revocation => inputs::revocation(),
        };
        json!({"application/json": {"schema": schema}})
    }
}

fn headers(names: &[&str]) -> Value {
    names.iter().map(|name| (*name, json!({"schema": {"type": "string"}}))).collect()
}

/// With every one of its properties required.
fn object(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().into_iter().flat_map(|all| all.keys()).collect();
    json!({"type": "object", "required": required, "properties": properties})
}
