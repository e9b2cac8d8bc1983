//! What the gateway serves to browsers.

use axum::http::HeaderMap;
use axum::response::Response;

use crate::http::asset::{Asset, asset};
use crate::http::cors::ForAnyOrigin;

static CLIENT: Asset = asset!("client.js");

pub async fn client(headers: HeaderMap) -> Response {
    let mut response = CLIENT.answer(&headers);
    response.extensions_mut().insert(ForAnyOrigin);
    response
}
