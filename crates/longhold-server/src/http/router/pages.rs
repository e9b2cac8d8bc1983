//! What the gateway serves to browsers.
//!
//! A page names its files and routes by relative URLs, so it works under any prefix. Each has its
//! files under its own path, so that a proxy can shut `/admin` off and leave `/doctor` whole.

use axum::Router;
use axum::http::HeaderMap;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_FRAME_OPTIONS,
};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use crate::http::asset::{Asset, asset};
use crate::http::cors::ForAnyOrigin;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

static CLIENT: Asset = asset!("client.js");
pub static ADMIN: Asset = asset!("pages/admin/index.html");
static DOCTOR: Asset = asset!("pages/doctor/index.html");

static FILES: [Asset; 21] = [
    asset!("pages/admin/browse.js"),
    asset!("pages/admin/charts.js"),
    asset!("pages/admin/explain.js"),
    asset!("pages/admin/findings.js"),
    asset!("pages/admin/live.js"),
    asset!("pages/admin/main.js"),
    asset!("pages/admin/outcomes.js"),
    asset!("pages/admin/session.js"),
    asset!("pages/admin/style.css"),
    asset!("pages/doctor/checks.js"),
    asset!("pages/doctor/cut.js"),
    asset!("pages/doctor/examine.js"),
    asset!("pages/doctor/main.js"),
    asset!("pages/doctor/probe.js"),
    asset!("pages/doctor/report.js"),
    asset!("pages/doctor/style.css"),
    asset!("pages/shared/base.css"),
    asset!("pages/shared/icon.svg"),
    asset!("pages/shared/page.js"),
    asset!("pages/shared/platforms.js"),
    asset!("pages/shared/platforms.json"),
];

pub async fn client(headers: HeaderMap) -> Response {
    let mut response = CLIENT.answer(&headers);
    response.extensions_mut().insert(ForAnyOrigin);
    response
}

pub fn doctor<S: Clone + Send + Sync + 'static>() -> Router<S> {
    files_of("doctor").route("/doctor", get(async || document(&DOCTOR)))
}

/// The files that `/{page}` loads, which hold no data and need no token.
pub fn files_of<S: Clone + Send + Sync + 'static>(page: &'static str) -> Router<S> {
    let without_slash = get(async move || Redirect::temporary(&format!("../{page}")));
    let mut router = Router::new().route(&format!("/{page}/"), without_slash);
    for file in &FILES {
        let path = file.path.trim_start_matches("pages/");
        if path.starts_with(page) || path.starts_with("shared") {
            let answer = get(async move |headers: HeaderMap| file.answer(&headers));
            router = router.route(&format!("/{page}/files/{path}"), answer);
        }
    }
    router
}

pub fn document(page: &Asset) -> Response {
    let guards = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (guards, page.answer(&HeaderMap::new())).into_response()
}
