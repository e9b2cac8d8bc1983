//! Deciding what to do with the bytes read so far.

use std::mem::MaybeUninit;

use axum::http::StatusCode;
use httparse::{Header, Status};

use super::frame::Framing;
use super::wire::Wire;
use crate::engine::Engine;
use crate::http::call::{Call, Route};
use crate::http::reply::Reply;
use crate::http::request::Request;
use crate::intake::{bad_request, too_large};

/// A body up to this size is read before its token is checked. Larger ones go to hyper.
pub const SMALL_BODY_BYTES: usize = 64 << 10;
/// hyper's limit too.
const HEADERS_MAX: usize = 100;
/// hyper refuses a longer target.
const TARGET_BYTES_MAX: usize = u16::MAX as usize - 1;

pub enum Inspection {
    PartialHead,
    PartialBody { total: usize },
    Complete(Work),
}

pub enum Work {
    Call(Call, Framing),
    Refuse(Box<Reply>, Framing),
    /// The request is still on the wire, untouched.
    ForHyper,
}

/// Takes the request off the wire if it is complete and plain.
pub fn inspect<S>(wire: &mut Wire<S>, engine: &Engine) -> Inspection {
    let limits = &engine.settings.limits;
    let bytes = wire.unread();
    let mut slots = [const { MaybeUninit::uninit() }; HEADERS_MAX];
    let mut head = httparse::Request::new(&mut []);
    let allowed = &bytes[..bytes.len().min(limits.header_bytes)];
    let head_bytes = match head.parse_with_uninit_headers(allowed, &mut slots) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) if bytes.len() < limits.header_bytes => return Inspection::PartialHead,
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return last(head_too_large(limits.header_bytes));
        }
        Err(fault) => return last(malformed(fault)),
    };

    let (Some(method), Some(target)) = (head.method, head.path) else {
        return Inspection::Complete(Work::ForHyper);
    };
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let route = Route::find(method, path).filter(|_| is_plain_target(target));
    let Some((route, (framing, body_bytes))) = route.zip(plain_framing(&head)) else {
        return Inspection::Complete(Work::ForHyper);
    };
    if body_bytes > route.body_limit(limits).min(SMALL_BODY_BYTES) {
        return Inspection::Complete(Work::ForHyper);
    }
    let total = head_bytes + body_bytes;
    let Some(body) = bytes.get(head_bytes..total) else {
        return Inspection::PartialBody { total };
    };

    let headers = head.headers.iter().map(|header| (header.name, header.value)).collect();
    let work = match Call::prepare(engine, route, &Request { mount: "", query, headers, body }) {
        Ok(call) => Work::Call(call, framing),
        Err(error) => Work::Refuse(Box::new(error.into()), framing),
    };
    wire.consume(total);
    Inspection::Complete(work)
}

/// Only characters that hyper is sure to accept and to pass on as they are.
fn is_plain_target(target: &str) -> bool {
    let is_plain = |byte: u8| matches!(byte, b'!' | b'$'..=b';' | b'=' | b'?'..=b'[' | b']' | b'_' | b'a'..=b'z' | b'~');
    target.len() <= TARGET_BYTES_MAX && target.bytes().all(is_plain)
}

/// The reply's framing and the body's length, unless there is any subtlety to either.
fn plain_framing(head: &httparse::Request) -> Option<(Framing, usize)> {
    // nginx speaks HTTP/1.0 to its upstream unless told otherwise.
    let is_http_10 = head.version == Some(0);
    let (mut length, mut connection) = (None, None);
    for Header { name, value } in head.headers.iter() {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
        if is("transfer-encoding")
            || is("expect")
            || is("upgrade")
            || (is("content-length") && length.replace(*value).is_some())
            || (is("connection") && connection.replace(*value).is_some())
        {
            return None;
        }
    }
    let close = match connection {
        None => is_http_10,
        Some(value) if value.eq_ignore_ascii_case(b"close") => true,
        Some(value) if value.eq_ignore_ascii_case(b"keep-alive") && !is_http_10 => false,
        Some(_) => return None,
    };
    let digits = Some(length.unwrap_or(b"0")).filter(|it| it.iter().all(u8::is_ascii_digit))?;
    Some((Framing { is_http_10, close }, str::from_utf8(digits).ok()?.parse().ok()?))
}

fn last(reply: Reply) -> Inspection {
    Inspection::Complete(Work::Refuse(Box::new(reply), Framing::LAST))
}

fn head_too_large(limit: usize) -> Reply {
    let mut reply = Reply::from(too_large(format!(
        "the URL and headers are over {limit} bytes (limits.header_bytes) or {HEADERS_MAX} \
         fields; send fewer cookies, or put a long list of channels in POST /v1/poll"
    )));
    reply.status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
    reply
}

fn malformed(fault: httparse::Error) -> Reply {
    bad_request(format!(
        "this is not an HTTP/1.1 request ({fault}); use http://, and percent-encode the URL"
    ))
    .into()
}
