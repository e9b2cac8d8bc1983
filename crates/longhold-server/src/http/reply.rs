//! A reply, before it is framed.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use hyper::body::{Frame, SizeHint};
use longhold_protocol::ApiError;

pub struct Reply {
    pub status: StatusCode,
    /// The one header that some replies have besides the common ones.
    extra: Option<(&'static str, u64)>,
    pub body: Body,
}

impl Reply {
    pub fn json(status: u16, json: impl AsRef<[u8]>) -> Self {
        let mut body = Body::default();
        body.write(json.as_ref());
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, extra: None, body }
    }

    pub fn page(body: Body, hold_ms: u64) -> Self {
        Self { status: StatusCode::OK, extra: Some(("x-long-poll-timeout-ms", hold_ms)), body }
    }

    /// Lists the headers, apart from those that belong to the framing.
    pub fn headers(&self, mut add: impl FnMut(&'static str, &str)) {
        add("content-type", "application/json");
        add("cache-control", "no-store");
        add("x-content-type-options", "nosniff");
        if self.status == StatusCode::UNAUTHORIZED {
            add("www-authenticate", "Bearer");
        }
        if let Some((name, number)) = self.extra {
            add(name, itoa::Buffer::new().format(number));
        }
    }
}

impl From<ApiError> for Reply {
    fn from(error: ApiError) -> Self {
        let json = serde_json::to_vec(&error).expect("an error is plain strings and numbers");
        let extra = error.retry_after_ms.map(|ms| ("retry-after", ms.div_ceil(1000)));
        Self { extra, ..Self::json(error.code.status(), json) }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        self.headers(|name, value| {
            let value = HeaderValue::from_str(value).expect("our header values are plain ASCII");
            response.headers_mut().insert(HeaderName::from_static(name), value);
        });
        response.map(|_| axum::body::Body::new(self.body))
    }
}

/// Bytes of the reply's own, with large shared pieces among them.
#[derive(Default)]
pub struct Body {
    pieces: VecDeque<Bytes>,
    /// Comes after the pieces. Most bodies have nothing else.
    last: BytesMut,
}

impl Body {
    pub fn with_capacity(own_bytes: usize) -> Self {
        Self { pieces: VecDeque::new(), last: BytesMut::with_capacity(own_bytes) }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.last.extend_from_slice(bytes);
    }

    pub fn share(&mut self, bytes: Bytes) {
        self.pieces.extend([self.last.split().freeze(), bytes]);
    }

    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &piece[..]).chain([&self.last[..]])
    }

    pub fn size(&self) -> usize {
        self.slices().map(<[u8]>::len).sum()
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = (!self.is_end_stream())
            .then(|| self.pieces.pop_front().unwrap_or_else(|| self.last.split().freeze()));
        Poll::Ready(next.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty() && self.last.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.size() as u64)
    }
}
