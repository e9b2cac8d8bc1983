//! Keeping out web pages that borrow a browser's cookies, or its place on this machine.

use longhold_protocol::host::{address, is_loopback};
use longhold_protocol::{ApiError, ErrorCode, quoted};

use super::Credentials;
use crate::settings::Cors;

/// With auth off. A page of another origin gives itself away with `Origin`. One that has pointed
/// its own name at this machine gives itself away with `Host`.
pub fn check_local(credentials: &Credentials, cors: &Cors) -> Result<(), ApiError> {
    let refusal = |header: &str, value: &[u8], remedy: &str| {
        Err(forbidden(format!(
            "without auth the gateway serves only localhost and its own origin, and this request \
             has {header} {}; {remedy}, or turn auth on",
            quoted(&String::from_utf8_lossy(value))
        )))
    };
    match (credentials.host, credentials.origin) {
        (Some(host), _) if !is_loopback(&String::from_utf8_lossy(host)) => {
            refusal("Host", host, "call it as localhost")
        }
        (host, Some(origin)) if !is_listed(origin, cors) && !is_origin_of(origin, host) => {
            refusal("Origin", origin, "list that in cors.origins")
        }
        _ => Ok(()),
    }
}

/// Browsers name the page behind every write and WebSocket. A caller that names none is no browser.
pub fn check_own_page(credentials: &Credentials, cors: &Cors, what: &str) -> Result<(), ApiError> {
    let origin = credentials.origin;
    if origin.is_some_and(|origin| is_listed(origin, cors)) || is_same_origin(credentials) {
        return Ok(());
    }
    Err(forbidden(format!(
        "{what} must come from the gateway's own origin, and this has Origin {}; \
         list that in cors.origins",
        quoted(&String::from_utf8_lossy(origin.unwrap_or_default()))
    )))
}

/// For the operator's page. An application's pages may be listed, but not to borrow an admin.
pub fn check_same_origin(credentials: &Credentials) -> Result<(), ApiError> {
    if is_same_origin(credentials) {
        return Ok(());
    }
    Err(forbidden(
        "only the operator's own page may ask this; behind a proxy, pass the Host header on, or \
         send X-Forwarded-Host and set server.trusted_proxies"
            .into(),
    ))
}

/// A page can point its own name at the gateway, but cannot pass for an address or `localhost`.
pub fn cannot_be_rebound(credentials: &Credentials) -> bool {
    let host = String::from_utf8_lossy(credentials.host.unwrap_or_default());
    is_loopback(&host) || address(&host).is_some()
}

fn is_same_origin(credentials: &Credentials) -> bool {
    let Credentials { origin, fetch_site, host, forwarded_host, .. } = *credentials;
    match (origin, fetch_site) {
        // The browser's own verdict also holds behind a proxy that rewrites `Host`.
        (_, Some(site)) => site == b"same-origin",
        (Some(origin), None) => is_origin_of(origin, forwarded_host.or(host)),
        (None, None) => true,
    }
}

/// `*` in the list does not count.
fn is_listed(origin: &[u8], cors: &Cors) -> bool {
    cors.origins.iter().any(|listed| listed != "*" && listed.as_bytes() == origin)
}

fn is_origin_of(origin: &[u8], host: Option<&[u8]>) -> bool {
    let page = origin.strip_prefix(b"https://").or_else(|| origin.strip_prefix(b"http://"));
    page.zip(host).is_some_and(|(page, host)| page.eq_ignore_ascii_case(host))
}

fn forbidden(message: String) -> ApiError {
    ApiError::new(ErrorCode::Forbidden, message)
}
