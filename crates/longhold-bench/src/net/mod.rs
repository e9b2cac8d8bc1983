//! An HTTP client that does little, so that it costs less than the server that it measures.

mod endpoint;
mod http1;
mod http2;

use std::ops::Range;
use std::rc::Rc;

use http::header::{ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderName, HeaderValue};

pub use endpoint::Endpoint;
pub use http2::Multiplexed;

const REPLY_BYTES_MAX: usize = 256 << 20;

/// Headers that many requests share, ready for either protocol.
pub struct Headers {
    map: HeaderMap,
    lines: Vec<u8>,
}

impl Headers {
    pub fn new(headers: &[(&'static str, &str)]) -> anyhow::Result<Rc<Self>> {
        let (mut map, mut lines) = (HeaderMap::new(), Vec::new());
        for &(name, value) in headers {
            let value = HeaderValue::from_str(value)?;
            http1::write_header(&mut lines, name, value.as_bytes());
            // HTTP/2 forbids this one.
            if name != "Connection" {
                map.append(name.parse::<HeaderName>()?, value);
            }
        }
        Ok(Rc::new(Self { map, lines }))
    }
}

/// Built once, and then changed in place for each sending.
pub struct Request {
    /// The path and query, without the endpoint's prefix.
    pub target: String,
    pub shared: Rc<Headers>,
    pub own: Vec<(HeaderName, HeaderValue)>,
    /// With one the method is `POST`, and without, `GET`.
    pub body: String,
}

pub struct Reply {
    pub status: u16,
    /// Within the buffer that the exchange was given.
    pub body: Range<usize>,
    /// `Last-Modified` and `ETag`, which are Nchan's cursor.
    pub validators: [Option<HeaderValue>; 2],
}

const VALIDATORS: [HeaderName; 2] = [LAST_MODIFIED, ETAG];

/// One client's way to the server. It connects when it has to.
pub enum Link {
    Http1(http1::Connection),
    Http2(Rc<Multiplexed>),
}

impl Link {
    pub fn http1(endpoint: &Rc<Endpoint>) -> Self {
        Self::Http1(http1::Connection::new(Rc::clone(endpoint)))
    }

    /// Appends the reply to `buffer`.
    pub async fn send(&mut self, request: &Request, buffer: &mut Vec<u8>) -> anyhow::Result<Reply> {
        match self {
            Self::Http1(connection) => connection.send(request, buffer).await,
            Self::Http2(connection) => Box::pin(connection.send(request, buffer)).await,
        }
    }

    /// Resets the connection, for all who share it.
    pub fn cut(&mut self) {
        match self {
            Self::Http1(connection) => connection.cut(),
            Self::Http2(connection) => connection.cut(),
        }
    }
}
