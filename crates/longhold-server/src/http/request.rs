//! A request as the routes see it, whichever way it came in.

use std::borrow::Cow;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use longhold_protocol::{ApiError, ErrorCode, InvalidValue, quoted};
use percent_encoding::percent_decode_str;

use super::call::Route;
use super::forwarded::{Forwarded, is_trusted};
use crate::auth::Credentials;
use crate::hub::SharedSocket;
use crate::refusals::bad_request;
use crate::settings;

pub struct Request<'a> {
    /// The path that the gateway's routes are under, or nothing.
    pub mount: &'a str,
    pub query: &'a str,
    pub headers: Headers<'a>,
    pub body: &'a [u8],
    pub link: Link,
    /// How long its sign-in took, which counts against its hold.
    pub waited: Duration,
}

impl Request<'_> {
    /// The mount as the caller sees it.
    pub fn public_mount(&self) -> String {
        self.headers.forwarded.prefix().unwrap_or_default() + self.mount
    }
}

/// The connection that a request came on.
#[derive(Clone, Default)]
pub struct Link {
    pub peer: Option<IpAddr>,
    pub socket: Option<Arc<SharedSocket>>,
}

/// The headers that the routes read.
#[derive(Default)]
pub struct Headers<'a> {
    pub credentials: Credentials<'a>,
    /// Empty unless the peer is a trusted proxy.
    pub forwarded: Forwarded<'a>,
    pub content_encoding: Option<&'a [u8]>,
    pub content_type: Option<&'a [u8]>,
    pub idempotency_key: Option<&'a [u8]>,
    pub if_match: Vec<&'a [u8]>,
    pub if_none_match: Vec<&'a [u8]>,
    pub last_event_id: Option<&'a [u8]>,
    pub long_poll_timeout: Option<&'a [u8]>,
    pub prefer: Vec<&'a [u8]>,
    pub request_id: Option<&'a [u8]>,
    pub socket_key: Option<&'a [u8]>,
    pub socket_version: Option<&'a [u8]>,
    pub upgrade: Option<&'a [u8]>,
    pub user_agent: Option<&'a [u8]>,
    /// A header that came more than once, with different values.
    pub contradicted: Option<&'static str>,
}

/// The longest name that is read.
const NAME_BYTES_MAX: usize = "sec-websocket-version".len();

impl<'a> Headers<'a> {
    pub fn read(
        fields: impl Iterator<Item = (&'a str, &'a [u8])>,
        link: &Link,
        server: &settings::Server,
    ) -> Self {
        let mut headers = Self::default();
        let is_from_proxy = link.peer.is_some_and(|peer| is_trusted(peer, server));
        for (name, value) in fields {
            let mut lower = [0; NAME_BYTES_MAX];
            if let Some(lower) = lower.get_mut(..name.len()) {
                lower.copy_from_slice(name.as_bytes());
                lower.make_ascii_lowercase();
                headers.add(lower, value.trim_ascii(), is_from_proxy);
            }
        }
        headers.credentials.forwarded_host = headers.forwarded.host();
        headers
    }

    fn add(&mut self, name: &[u8], value: &'a [u8], is_from_proxy: bool) {
        let (name, slot) = match name {
            b"authorization" => ("Authorization", &mut self.credentials.authorization),
            b"host" => ("Host", &mut self.credentials.host),
            b"origin" => ("Origin", &mut self.credentials.origin),
            b"sec-fetch-site" => ("Sec-Fetch-Site", &mut self.credentials.fetch_site),
            b"content-encoding" => ("Content-Encoding", &mut self.content_encoding),
            b"idempotency-key" => ("Idempotency-Key", &mut self.idempotency_key),
            b"last-event-id" => ("Last-Event-ID", &mut self.last_event_id),
            b"x-long-poll-timeout" => ("X-Long-Poll-Timeout", &mut self.long_poll_timeout),
            b"x-request-id" => return self.request_id = Some(value),
            b"user-agent" => return self.user_agent = Some(value),
            b"content-type" => return self.content_type = Some(value),
            b"upgrade" => return self.upgrade = Some(value),
            b"sec-websocket-key" => return self.socket_key = Some(value),
            b"sec-websocket-version" => return self.socket_version = Some(value),
            b"if-match" => return self.if_match.push(value),
            b"if-none-match" => return self.if_none_match.push(value),
            b"cookie" => return self.credentials.cookies.push(value),
            b"prefer" => return self.prefer.push(value),
            b"x-forwarded-for" if is_from_proxy => return self.forwarded.x_for.push(value),
            b"x-forwarded-host" if is_from_proxy => return self.forwarded.x_host.push(value),
            b"x-forwarded-prefix" if is_from_proxy => return self.forwarded.x_prefix.push(value),
            b"forwarded" if is_from_proxy => return self.forwarded.standard.push(value),
            _ => return,
        };
        if slot.replace(value).is_some_and(|earlier| earlier != value) {
            // The least, so that the order of the headers makes no difference.
            self.contradicted = Some(self.contradicted.unwrap_or(name).min(name));
        }
    }

    /// A ticket has nothing in it that needs encoding.
    pub fn add_ticket(&mut self, route: Route, query: &'a str) {
        if route.takes_ticket() {
            self.credentials.ticket =
                query.split('&').find_map(|pair| pair.strip_prefix("ticket="));
        }
    }

    pub fn check(&self) -> Result<(), ApiError> {
        self.contradicted.map_or(Ok(()), |name| {
            Err(bad_request(format!("{name} is given twice, differently; send it once")))
        })
    }
}

pub fn header_text<'a>(name: &str, value: &'a [u8]) -> Result<&'a str, ApiError> {
    str::from_utf8(value).map_err(|_| bad_request(format!("{name} is not UTF-8; send plain text")))
}

/// Decodes part of a URL. A failure is reported under `code`.
pub fn unescape(text: &str, code: ErrorCode) -> Result<Cow<'_, str>, ApiError> {
    percent_decode_str(text).decode_utf8().map_err(|_| {
        ApiError::new(code, format!("{} is not percent-encoded UTF-8; encode it so", quoted(text)))
    })
}

/// Reads a channel or a pattern.
pub fn channel<T: FromStr<Err = InvalidValue>>(text: &str) -> Result<T, ApiError> {
    text.parse().map_err(|fault| ApiError::new(ErrorCode::BadChannel, format!("{fault}")))
}

/// `part` is `header` or `body`, as in the name of its setting.
pub fn too_slow(part: &str, limit: Duration) -> ApiError {
    let message = format!(
        "the request's {part} did not arrive whole within {limit:?} (server.{part}_timeout); \
         nothing was stored, so send it again"
    );
    ApiError::new(ErrorCode::RequestTimeout, message)
}
