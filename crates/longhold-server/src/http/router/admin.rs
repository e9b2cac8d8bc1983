//! The operator's page: who may see what.

use std::sync::Arc;

use axum::Router;
use axum::extract::{self, State};
use axum::http::header::{ACCEPT, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use longhold_protocol::{ApiError, Tenant};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;

use super::incoming::{read_body, read_head, sign_in};
use super::operations::{Operation, operation};
use super::{pages, router_of};
use crate::auth::{self, Verdict};
use crate::engine::Engine;
use crate::http::admin::{browse, explain, figures};
use crate::http::json;
use crate::http::reply::Reply;
use crate::http::request::Request;
use crate::refusals::{bad_request, too_large};

const QUESTION_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Address {
    Public,
    /// `admin.listen`, which shows the figures without a token.
    Private,
}

/// A handler that reads a question, and answers it within the admin's tenant.
macro_rules! ask {
    ($answer:path) => {
        async |State(engine): State<Arc<Engine>>, request: extract::Request| {
            let (grants, question) = read_question(&engine, request).await?;
            // The question may be about what another gateway has just done.
            engine.log.catch_up().await?;
            let answer = $answer(&engine, &grants.tenant, question).await?;
            engine.auth.admit(grants)?;
            Ok::<_, Reply>(reply(&answer))
        }
    };
}

pub fn routes(address: Address) -> Router<Arc<Engine>> {
    router_of(operations(address)).merge(pages::files_of("admin"))
}

/// These come with the page, so `/openapi.json` leaves them out.
pub fn operations(address: Address) -> Vec<Operation> {
    let turn = Arc::new(Mutex::new(()));
    let page = move |engine, head| page(address, engine, head);
    let figures = move |engine, head| show_figures(address, Arc::clone(&turn), engine, head);
    let (get, post) = (|path| (Method::GET, path), |path| (Method::POST, path));
    vec![
        operation("page", get("/admin"), page, "The operator's page"),
        operation("figures", get("/admin/api/figures"), figures, "Live figures"),
        operation("events", post("/admin/api/events"), ask!(browse::events), "Browse events"),
        operation("state", post("/admin/api/state"), ask!(browse::state), "Browse state"),
        operation("explain", post("/admin/api/explain"), ask!(explain::explain), "Inspect"),
    ]
}

/// The page itself holds no data. With a refusal's status it is the form that asks for a token.
async fn page(address: Address, State(engine): State<Arc<Engine>>, head: Parts) -> Response {
    let mut response = pages::document(&pages::ADMIN);
    if let Err(error) = viewer(address, &engine, &read_head(&engine, &head)).await {
        let accepted = head.headers.get(ACCEPT).and_then(|types| types.to_str().ok());
        if !accepted.is_some_and(|types| types.contains("text/html")) {
            return Reply::from(error).into_response();
        }
        *response.status_mut() = StatusCode::UNAUTHORIZED;
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

async fn show_figures(
    address: Address,
    turn: Arc<Mutex<()>>,
    State(engine): State<Arc<Engine>>,
    head: Parts,
) -> Result<Reply, Reply> {
    let request = read_head(&engine, &head);
    auth::check_same_origin(&request.headers.credentials)?;
    let tenant = viewer(address, &engine, &request).await?;
    // Some milliseconds of sorting, which no poll should wait behind. However many ask, it takes
    // one thread.
    let turn = turn.lock_owned().await;
    let work = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        figures::figures(&engine, tenant.as_ref())
    });
    Ok(reply(&work.await.expect("only a bug stops it")))
}

/// The admin's tenant, or `None` for someone who may see the figures alone.
async fn viewer(
    address: Address,
    engine: &Engine,
    request: &Request<'_>,
) -> Result<Option<Tenant>, ApiError> {
    let credentials = &request.headers.credentials;
    let is_open = address == Address::Private
        && credentials.authorization.is_none()
        && auth::cannot_be_rebound(credentials);
    match admin(engine, request).await {
        Ok(grants) => Ok(Some(grants.tenant.clone())),
        Err(_) if is_open => Ok(None),
        Err(error) => Err(error),
    }
}

async fn admin(engine: &Engine, request: &Request<'_>) -> Verdict {
    let grants = sign_in(engine, request).await?;
    grants.check_admin().map(|()| grants)
}

async fn read_question<T: DeserializeOwned>(
    engine: &Engine,
    request: extract::Request,
) -> Result<(Arc<auth::Grants>, T), ApiError> {
    let (head, body) = request.into_parts();
    let request = read_head(engine, &head);
    auth::check_same_origin(&request.headers.credentials)?;
    let grants = admin(engine, &request).await?;
    let over = || too_large("the question is over 64 KiB; paste less");
    let body = read_body(engine, body, &engine.reader_uploads, (QUESTION_BYTES_MAX, over)).await?;
    let question = serde_json::from_str(&json::body_text(&Request { body: &body, ..request })?);
    let unreadable = |fault| bad_request(format!("bad question ({fault}); reload the page"));
    Ok((grants, question.map_err(unreadable)?))
}

fn reply(answer: &Value) -> Reply {
    Reply::json(200, answer.to_string())
}
