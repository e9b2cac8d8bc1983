//! A request as the routes see it, whichever way it came in.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use longhold_protocol::{ApiError, ErrorCode, InvalidValue, quoted};
use percent_encoding::percent_decode_str;

use crate::auth::Credentials;
use crate::intake::bad_request;

pub struct Request<'a> {
    /// The path that an application has mounted the gateway under, or nothing.
    pub mount: &'a str,
    pub query: &'a str,
    pub headers: Headers<'a>,
    pub body: &'a [u8],
}

/// The headers that the routes read.
#[derive(Default)]
pub struct Headers<'a> {
    pub credentials: Credentials<'a>,
    pub content_encoding: Option<&'a [u8]>,
    pub idempotency_key: Option<&'a [u8]>,
    pub last_event_id: Option<&'a [u8]>,
    pub long_poll_timeout: Option<&'a [u8]>,
    pub prefer: Vec<&'a [u8]>,
    /// A header that came more than once, with different values.
    pub contradicted: Option<&'static str>,
}

impl<'a> FromIterator<(&'a str, &'a [u8])> for Headers<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a [u8])>>(fields: I) -> Self {
        let mut headers = Self::default();
        for (name, value) in fields {
            let known = [
                ("Authorization", &mut headers.credentials.authorization),
                ("Host", &mut headers.credentials.host),
                ("Origin", &mut headers.credentials.origin),
                ("Content-Encoding", &mut headers.content_encoding),
                ("Idempotency-Key", &mut headers.idempotency_key),
                ("Last-Event-ID", &mut headers.last_event_id),
                ("X-Long-Poll-Timeout", &mut headers.long_poll_timeout),
            ];
            let value = value.trim_ascii();
            match known.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
                Some((name, slot)) => {
                    let earlier = slot.replace(value);
                    if earlier.is_some_and(|earlier| earlier != value) {
                        // The least, so that the order of the headers makes no difference.
                        headers.contradicted = Some(headers.contradicted.unwrap_or(name).min(name));
                    }
                }
                None if name.eq_ignore_ascii_case("Prefer") => headers.prefer.push(value),
                None => {}
            }
        }
        headers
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
