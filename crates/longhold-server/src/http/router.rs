//! Every route, as an axum router.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{self, State};
use axum::http::request::Parts;
use axum::http::{Method, Uri};
use axum::routing::{get, post};
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use longhold_protocol::{ApiError, ErrorCode, quoted};
use tokio::time::timeout;

use super::call::{Call, Route};
use super::connection::SMALL_BODY_BYTES;
use super::poll::draining;
use super::reply::Reply;
use super::request::{Headers, Request, too_slow};
use crate::engine::Engine;
use crate::intake::bad_request;
use crate::policy::retry;

pub fn router<S>(engine: Arc<Engine>) -> Router<S> {
    Router::new()
        .route("/v1/events", get(events).post(events))
        .route("/v1/channels/{channel}/events", get(events).post(events))
        .route("/v1/poll", post(events))
        .route("/v1/cursor", get(cursor))
        .route("/health", get(async || Reply::json(200, r#"{"status":"ok"}"#)))
        .route("/ready", get(ready))
        .method_not_allowed_fallback(wrong_method)
        // A channel with a slash in it is a bad channel, and no unknown route.
        .fallback(events)
        .with_state(engine)
}

async fn events(State(engine): State<Arc<Engine>>, request: extract::Request) -> Reply {
    match prepare(&engine, request).await {
        Ok(call) => call.run(&engine).await,
        Err(error) => error.into(),
    }
}

async fn prepare(engine: &Engine, request: extract::Request) -> Result<Call, ApiError> {
    let (head, body) = request.into_parts();
    let method = if head.method == Method::HEAD { "GET" } else { head.method.as_str() };
    let route = Route::find(method, head.uri.path()).ok_or_else(|| no_route(&head.uri))?;
    let headers = headers(&head);
    // Nobody gets to fill memory without a token.
    if body.size_hint().upper().is_none_or(|bytes| bytes > SMALL_BODY_BYTES as u64) {
        engine.auth.check(headers.credentials, engine.clock.now_ms())?;
    }
    let body = read_body(engine, route, body).await?;
    let query = head.uri.query().unwrap_or_default();
    Call::prepare(engine, route, &Request { mount: mount(&head), query, headers, body: &body })
}

async fn read_body(engine: &Engine, route: Route<'_>, body: Body) -> Result<Bytes, ApiError> {
    let settings = &engine.settings;
    let limit = route.body_limit(&settings.limits);
    if body.size_hint().lower() > limit as u64 {
        return Err(route.body_too_large(&settings.limits));
    }
    match timeout(settings.server.body_timeout, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(fault)) if fault.is::<LengthLimitError>() => {
            Err(route.body_too_large(&settings.limits))
        }
        Ok(Err(_)) => Err(bad_request("the body was cut short or badly framed; send it again")),
        Err(_) => Err(too_slow("body", settings.server.body_timeout)),
    }
}

async fn cursor(State(engine): State<Arc<Engine>>, head: Parts) -> Reply {
    match engine.auth.check(headers(&head).credentials, engine.clock.now_ms()) {
        Ok(_) => Reply::json(200, format!(r#"{{"cursor":"{}"}}"#, engine.log.head())),
        Err(error) => error.into(),
    }
}

async fn ready(State(engine): State<Arc<Engine>>) -> Reply {
    if engine.is_draining() {
        draining().into()
    } else if engine.log.store_answers() {
        Reply::json(200, r#"{"status":"ready"}"#)
    } else {
        let message = "the store cannot be read; the gateway's own log says why";
        retry::later(ErrorCode::StoreUnavailable, message, retry::SOON).into()
    }
}

async fn wrong_method(method: Method, uri: Uri) -> Reply {
    let (path, method) = (quoted(uri.path()), quoted(method.as_str()));
    let message = format!("{path} does not take {method}; the Allow header lists what it takes");
    ApiError::new(ErrorCode::MethodNotAllowed, message).into()
}

fn no_route(uri: &Uri) -> ApiError {
    let message = format!(
        "there is no route {}; poll with GET /v1/events, \
         and publish with POST /v1/channels/{{channel}}/events",
        quoted(uri.path())
    );
    ApiError::new(ErrorCode::NotFound, message)
}

fn headers(head: &Parts) -> Headers<'_> {
    let mut headers: Headers =
        head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
    // HTTP/2, in an application's own server, names the host in the URI.
    if let Some(host) = head.uri.authority() {
        headers.credentials.host = Some(host.as_str().as_bytes());
    }
    headers
}

fn mount(head: &Parts) -> &str {
    let whole = head.extensions.get::<extract::OriginalUri>();
    whole.and_then(|whole| whole.path().strip_suffix(head.uri.path())).unwrap_or_default()
}
