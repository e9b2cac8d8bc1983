//! Every operation: its route, its handler and its description. The router and the OpenAPI
//! document are both made from this list.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodRouter, on};

use super::openapi::{self, Content};
use super::{events, operator, pages, probes};
use crate::engine::Engine;
use crate::http::call::Route;
use crate::http::params::names_for;
use crate::http::probe;
use crate::http::query::Names;
use crate::http::state::WRITE_PARAMETERS;

const CHANNEL_EVENTS: &str = "/v1/channels/{channel}/events";
const STATE: &str = "/v1/channels/{channel}/state/{key}";
const HOLD_HEADERS: &[&str] = &["Last-Event-ID", "X-Long-Poll-Timeout", "Prefer"];
const HOLD: &str = "X-Long-Poll-Timeout-Ms";
const DELAY: &str = "Longhold-Next-Poll-Delay-Ms";
const CONDITIONS: &[&str] = &["If-Match", "If-None-Match"];

pub struct Operation {
    pub id: &'static str,
    pub method: Method,
    pub path: &'static str,
    pub handler: MethodRouter<Arc<Engine>>,
    pub summary: &'static str,
    pub query: Vec<&'static str>,
    pub headers: &'static [&'static str],
    /// Those that a reply may have.
    pub reply_headers: &'static [&'static str],
    pub body: Option<Content>,
    pub replies: Vec<(u16, &'static str, Option<Content>)>,
    pub needs_token: bool,
}

pub fn operation<T: 'static>(
    id: &'static str,
    (method, path): (Method, &'static str),
    handler: impl Handler<T, Arc<Engine>>,
    summary: &'static str,
) -> Operation {
    let handler = on(method.clone().try_into().expect("a common method"), handler);
    let (query, replies) = (Vec::new(), Vec::new());
    Operation {
        id,
        method,
        path,
        handler,
        summary,
        query,
        headers: &[],
        reply_headers: &[],
        body: None,
        replies,
        needs_token: true,
    }
}

impl Operation {
    /// Other spellings of a name are accepted, and not advertised.
    fn query<T>(mut self, names: Names<T>) -> Self {
        let is_main = |name: &&str| !matches!(*name, "channels" | "next_page");
        self.query.extend(names.iter().map(|(name, _)| *name).filter(is_main));
        self
    }

    fn headers(self, headers: &'static [&'static str]) -> Self {
        Self { headers, ..self }
    }

    fn reply_headers(self, reply_headers: &'static [&'static str]) -> Self {
        Self { reply_headers, ..self }
    }

    fn body(self, body: Content) -> Self {
        Self { body: Some(body), ..self }
    }

    fn reply(
        mut self,
        status: u16,
        meaning: &'static str,
        content: impl Into<Option<Content>>,
    ) -> Self {
        self.replies.push((status, meaning, content.into()));
        self
    }

    fn open(self) -> Self {
        Self { needs_token: false, ..self }
    }

    fn pages(self) -> Self {
        self.headers(HOLD_HEADERS)
            .reply_headers(&[HOLD, DELAY, "Longhold-Cursor"])
            .reply(200, "Events, or none once the hold has ended", Content::Page)
            .reply(204, "With empty=204: no events. The cursor is in Longhold-Cursor", None)
    }

    fn writes_state(self) -> Self {
        self.query(WRITE_PARAMETERS)
            .headers(CONDITIONS)
            .reply_headers(&["ETag"])
            .body(Content::AnyJson)
            .reply(200, "The key had a value", Content::Written)
            .reply(201, "The key is new", Content::Written)
    }

    fn streams(mut self, route: Route) -> Self {
        self.query.push("ticket");
        self.query(names_for(route)).headers(&["Last-Event-ID"])
    }
}

pub fn checks() -> Vec<Operation> {
    vec![
        operation("health", (Method::GET, "/health"), operator::health, "Whether it is alive")
            .reply(200, "It is", Content::Status)
            .open(),
        operation("ready", (Method::GET, "/ready"), operator::ready, "Whether it can take polls")
            .reply(200, "It can", Content::Status)
            .open(),
    ]
}

pub fn all() -> Vec<Operation> {
    [for_events(), for_state(), for_streams(), for_doctors(), for_operators(), checks()]
        .into_iter()
        .flatten()
        .collect()
}

fn call(id: &'static str, line: (Method, &'static str), summary: &'static str) -> Operation {
    operation(id, line, events::call, summary)
}

fn for_events() -> Vec<Operation> {
    let mut one_channel =
        call("pollChannel", (Method::GET, CHANNEL_EVENTS), "Wait for one channel");
    one_channel = one_channel.query(names_for(Route::Poll)).pages();
    one_channel.query.retain(|name| *name != "channel");
    vec![
        call("publish", (Method::POST, CHANNEL_EVENTS), "Publish one event")
            .headers(&["Idempotency-Key"])
            .body(Content::NewEvent)
            .reply(201, "It is on disk", Content::Id),
        call("publishBatch", (Method::POST, "/v1/events"), "Publish events, all or none")
            .headers(&["Idempotency-Key"])
            .body(Content::NewEvents)
            .reply(201, "They are on disk", Content::Ids),
        call("poll", (Method::GET, "/v1/events"), "Wait for events")
            .query(names_for(Route::Poll))
            .pages(),
        one_channel,
        call("pollByPost", (Method::POST, "/v1/poll"), "Wait for events, at a fixed URL")
            .body(Content::Poll)
            .pages(),
        operation("cursor", (Method::GET, "/v1/cursor"), events::cursor, "The head of the log")
            .reply(200, "Follow from this", Content::Cursor),
    ]
}

fn for_state() -> Vec<Operation> {
    vec![
        call("getState", (Method::GET, STATE), "Read a key, or wait for it to change")
            .query(names_for(Route::ReadState { channel: "", key: "" }))
            .headers(CONDITIONS)
            .reply_headers(&["ETag", HOLD, DELAY])
            .reply(200, "The bare value, with its ETag", Content::AnyJson)
            .reply(304, "It still has that ETag", None),
        call("putState", (Method::PUT, STATE), "Set a key").writes_state(),
        call("patchState", (Method::PATCH, STATE), "Merge into a key (RFC 7396)").writes_state(),
        call("deleteState", (Method::DELETE, STATE), "Remove a key").headers(CONDITIONS).reply(
            200,
            "It is gone",
            Content::Written,
        ),
        call("snapshot", (Method::GET, "/v1/snapshot"), "List state, with a cursor to follow from")
            .query(names_for(Route::Snapshot))
            .reply(200, "One page", Content::Snapshot),
    ]
}

fn for_streams() -> Vec<Operation> {
    vec![
        call("stream", (Method::GET, "/v1/stream"), "Follow events as Server-Sent Events")
            .streams(Route::Stream)
            .reply(200, "Events, heartbeats, and at the end an error", Content::EventStream),
        call("socket", (Method::GET, "/v1/socket"), "Follow and publish over a WebSocket")
            .streams(Route::Socket)
            .reply(101, "The socket is open", None),
        operation("ticket", (Method::POST, "/v1/tickets"), events::ticket, "Get a stream's ticket")
            .reply(201, "Pass it as `ticket`", Content::Ticket),
    ]
}

fn for_doctors() -> Vec<Operation> {
    let hold = |id, method| {
        operation(id, (method, "/v1/probe"), probes::probe, "Hold, to test the path")
            .query(probe::PARAMETERS)
            .reply_headers(&["ETag", "Retry-After", HOLD, DELAY, "Longhold-Cursor"])
            .reply(200, "What the gateway saw and sent", Content::ProbeReport)
    };
    let sightings = (Method::GET, "/v1/probes/{id}");
    vec![
        hold("probe", Method::GET),
        hold("probeByPost", Method::POST),
        operation("probeAttempts", sightings, probes::sightings, "How your probes ended").reply(
            200,
            "Each that came with this id",
            Content::ProbeSightings,
        ),
    ]
}

fn for_operators() -> Vec<Operation> {
    let revoke = (Method::POST, "/v1/revocations");
    vec![
        operation("revoke", revoke, operator::revoke, "Revoke a user or a token, as an admin")
            .body(Content::Revocation)
            .reply(201, "It is on disk", Content::Revoked),
        operation("metrics", (Method::GET, "/metrics"), operator::metrics, "Metrics, as an admin")
            .reply(200, "In Prometheus's text format", Content::Text),
        operation("describe", (Method::GET, "/openapi.json"), openapi::serve, "This description")
            .reply(200, "OpenAPI 3.1", Content::AnyJson)
            .open(),
        operation("client", (Method::GET, "/client.js"), pages::client, "The browser client")
            .headers(&["If-None-Match"])
            .reply_headers(&["ETag"])
            .reply(200, "An ES module", Content::Script)
            .reply(304, "It still has that ETag", None)
            .open(),
    ]
}
