//! `GET /openapi.json`, made from the list of operations, the protocol's types and the settings.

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
                let (schema, meaning) = self.parameter(place, name);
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
            described["requestBody"] = json!({"required": true, "content": self.content(body)});
        }
        if operation.method == Method::PATCH {
            described["requestBody"]["content"]["application/merge-patch+json"] =
                json!({"schema": {}});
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

    fn parameter(&self, place: &str, name: &str) -> (Value, &'static str) {
        let (text, seconds) = (json!({"type": "string"}), json!({"type": "number", "minimum": 0}));
        match name {
            "channel" | "key" if place == "path" => (short_text(), "Up to 255 bytes, without `/`"),
            "channel" => {
                let most = self.settings.limits.channels_per_poll;
                let list = json!({"type": "array", "items": short_text(), "minItems": 1, "maxItems": most});
                (list, "A final `*` matches a prefix. Left out: all that the token may read")
            }
            "after" => (text, "A cursor, `start` (the default) or `now`"),
            "Last-Event-ID" => (text, "A cursor, which wins over `after`"),
            "wait" | "X-Long-Poll-Timeout" => (seconds, "The longest hold accepted, in seconds"),
            "Prefer" => (text, "`wait=SECONDS` says the same as `wait`"),
            "limit" => {
                (json!({"type": "integer", "minimum": 1}), "The most in one reply, up to 1,000")
            }
            "heartbeat" => (seconds, "Seconds between signs of life, from 0.1"),
            "empty" => (json!({"enum": [200, 204]}), "The status of a hold with no events"),
            "id" => (json!({"type": "string", "pattern": "^[\\w.:-]{1,64}$"}), "Names a probe"),
            "page" => (text, "The last reply's `next_page`"),
            "ticket" => (text, "From POST /v1/tickets, in place of a token"),
            "ttl" => (seconds, "Seconds until the key is removed; 0 for never"),
            "lease" => (seconds, "Seconds without a write until it turns `stalled`; 0 for never"),
            "final" => (json!({"type": "boolean"}), "Refuse later writes"),
            "Idempotency-Key" => (short_text(), "Makes a repeat within 24 hours store nothing"),
            "If-Match" | "If-None-Match" => (text, "ETags, compared weakly, or `*`"),
            _ => unreachable!("the parameter {name} has no description"),
        }
    }

    fn content(&mut self, content: Content) -> Value {
        let text = json!({"type": "string"});
        let schema = match content {
            Content::EventStream => return json!({"text/event-stream": {"schema": text}}),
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
            Content::NewEvent => with_type(object(json!({"data": {}}))),
            Content::NewEvents => {
                let event = with_type(object(json!({"channel": short_text(), "data": {}})));
                let most = self.settings.limits.batch_events;
                object(
                    json!({"events": {"type": "array", "items": event, "minItems": 1, "maxItems": most}}),
                )
            }
            Content::Poll => {
                let mut fields = json!({"channels": self.parameter("body", "channel").0});
                for name in ["after", "wait", "limit", "heartbeat", "empty"] {
                    fields[name] = self.parameter("body", name).0;
                }
                json!({"type": "object", "properties": fields})
            }
            Content::Revocation => {
                json!({"oneOf": [object(json!({"sub": text})), object(json!({"jti": text}))]})
            }
        };
        json!({"application/json": {"schema": schema}})
    }
}

fn headers(names: &[&str]) -> Value {
    names.iter().map(|name| (*name, json!({"schema": {"type": "string"}}))).collect()
}

fn short_text() -> Value {
    json!({"type": "string", "minLength": 1, "maxLength": 255})
}

/// With every one of its properties required.
fn object(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().into_iter().flat_map(|all| all.keys()).collect();
    json!({"type": "object", "required": required, "properties": properties})
}

fn with_type(mut event: Value) -> Value {
    event["properties"]["type"] = short_text();
    event["additionalProperties"] = false.into();
    event
}
