//! Every route, as an axum router.

mod admin;
mod events;
mod incoming;
mod openapi;
mod operations;
mod operator;
mod pages;
mod probes;
mod streams;

use std::sync::Arc;

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::Method;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use longhold_protocol::{ApiError, ErrorCode, Missing, quoted};

use admin::Address;
pub use events::call_under;
use operations::Operation;

use super::cors;
use super::reply::Reply;
use crate::engine::Engine;

/// For an application to mount where it likes.
pub fn mountable<S>(engine: Arc<Engine>) -> Router<S> {
    finish(routes(), engine)
}

/// For the gateway's own listener: under `server.prefix`, with the health checks also at the root.
pub fn public(engine: Arc<Engine>) -> Router {
    let prefix = engine.settings.server.prefix.clone();
    if prefix.is_empty() {
        return mountable(engine);
    }
    let hint = format!("this gateway's routes are under {prefix} (server.prefix)");
    let root = checks().fallback(async move |OriginalUri(uri)| no_route(uri.path(), &hint));
    finish(root.nest(&prefix, routes()), engine)
}

/// For `admin.listen`, where only events and state need a token.
pub fn admin(engine: Arc<Engine>) -> Router {
    let hint = "this address (admin.listen) serves /admin, /metrics, /health and /ready";
    checks()
        .route("/metrics", get(operator::open_metrics))
        .merge(admin::routes(Address::Private))
        .method_not_allowed_fallback(wrong_method)
        .fallback(async move |OriginalUri(uri)| no_route(uri.path(), hint))
        .with_state(engine)
}

/// All but the pages' files and `/doctor`, which hold no data.
#[cfg(test)]
pub fn every_route() -> impl Iterator<Item = (Method, &'static str)> {
    let all = operations::all().into_iter().chain(admin::operations(Address::Public));
    all.map(|operation| (operation.method, operation.path))
}

fn checks() -> Router<Arc<Engine>> {
    router_of(operations::checks())
}

fn routes() -> Router<Arc<Engine>> {
    let pages = admin::routes(Address::Public).merge(pages::doctor());
    // A channel with a slash in it is a bad channel, and no unknown route.
    router_of(operations::all()).merge(pages).fallback(events::call)
}

fn router_of(operations: Vec<Operation>) -> Router<Arc<Engine>> {
    operations.into_iter().fold(Router::new(), |router, it| router.route(it.path, it.handler))
}

fn finish<S>(routes: Router<Arc<Engine>>, engine: Arc<Engine>) -> Router<S> {
    routes
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(Arc::clone(&engine), cors::layer))
        .with_state(engine)
}

async fn wrong_method(method: Method, OriginalUri(uri): OriginalUri) -> Reply {
    let (path, method) = (quoted(uri.path()), quoted(method.as_str()));
    let message = format!("{path} does not take {method}; the Allow header lists what it takes");
    ApiError::new(ErrorCode::MethodNotAllowed, message).into()
}

fn no_route(path: &str, hint: &str) -> Reply {
    let message = format!("there is no route {}; {hint}", quoted(path));
    ApiError::for_lack_of(Missing::Route, message).into()
}
