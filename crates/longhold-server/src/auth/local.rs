//! With auth off, keeping out the web pages that this machine's browser visits.

use std::net::IpAddr;

use longhold_protocol::{ApiError, ErrorCode, quoted};

/// A page of another origin gives itself away with `Origin`. One that has pointed its own name
/// at this machine gives itself away with `Host`.
pub fn check(host: Option<&[u8]>, origin: Option<&[u8]>) -> Result<(), ApiError> {
    let host = host.map(String::from_utf8_lossy);
    if let Some(host) = &host
        && !is_loopback(host)
    {
        return Err(refusal("Host", host));
    }
    let Some(origin) = origin.map(String::from_utf8_lossy) else { return Ok(()) };
    match (origin.split_once("://"), host) {
        (Some(("http" | "https", page)), Some(host)) if page.eq_ignore_ascii_case(&host) => Ok(()),
        _ => Err(refusal("Origin", &origin)),
    }
}

fn is_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    let address = name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    name.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

fn refusal(header: &str, value: &str) -> ApiError {
    let message = format!(
        "without auth the gateway serves only localhost and its own origin, and this request \
         has {header} {}; call it as localhost, or turn auth on",
        quoted(value)
    );
    ApiError::new(ErrorCode::Forbidden, message)
}
