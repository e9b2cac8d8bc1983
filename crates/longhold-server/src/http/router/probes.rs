//! The routes that a doctor calls.

use std::sync::Arc;

use axum::extract::{self, State};
use axum::http::request::Parts;
use axum::response::Response;

use super::incoming::{read_body, read_head, sign_in};
use crate::engine::Engine;
use crate::http::probe::{Probe, ProbeSightings, read_id};
use crate::http::reply::Reply;
use crate::refusals::too_large;

const BODY_BYTES_MAX: usize = 4096;

pub async fn probe(
    State(engine): State<Arc<Engine>>,
    request: extract::Request,
) -> Result<Response, Reply> {
    let (head, body) = request.into_parts();
    let request = read_head(&engine, &head);
    let grants = sign_in(&engine, &request).await?;
    // The body means nothing, but until it is read hyper would not notice a disconnect.
    let over = || too_large("a probe's body is over 4 KiB; send none");
    read_body(&engine, body, &engine.reader_uploads, (BODY_BYTES_MAX, over)).await?;
    Ok(Probe::begin(engine, grants, (&head, &request))?.answer().await)
}

pub async fn sightings(State(engine): State<Arc<Engine>>, head: Parts) -> Result<Reply, Reply> {
    let grants = sign_in(&engine, &read_head(&engine, &head)).await?;
    let id = read_id(head.uri.path().rsplit('/').next().unwrap_or_default())?;
    let attempts = engine.telemetry.attempts.of(grants.holder(), &id);
    let sightings = ProbeSightings { id, instance: engine.telemetry.instance.clone(), attempts };
    Ok(Reply::json(200, serde_json::to_vec(&sightings).expect("sightings are plain data")))
}
