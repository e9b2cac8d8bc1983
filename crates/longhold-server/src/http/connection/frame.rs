//! Writing a reply as HTTP/1.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::time::{SystemTime, UNIX_EPOCH};

use httpdate::HttpDate;
use tokio::io::AsyncWriteExt;

use super::wire::{Socket, Wire};
use crate::http::reply::{Body, Reply};

const HEAD_BYTES: usize = 256;
/// A body up to this size is copied behind its head: a plain write beats a vectored one.
const JOINED_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy)]
pub struct Framing {
    pub is_http_10: bool,
    pub close: bool,
}

impl Framing {
    /// For a request whose end cannot be found.
    pub const LAST: Self = Self { is_http_10: false, close: true };
}

pub fn send<S: Socket>(
    wire: &mut Wire<S>,
    reply: Reply,
    framing: Framing,
) -> impl Future<Output = io::Result<()>> {
    let size = reply.body.size();
    let is_joined = size <= JOINED_BYTES_MAX;
    let mut front = Vec::with_capacity(HEAD_BYTES + if is_joined { size } else { 0 });
    write_head(&reply, size, framing, &mut front);
    if is_joined {
        reply.body.slices().for_each(|slice| front.extend_from_slice(slice));
    }
    let rest = (!is_joined).then(|| Box::new(reply.body));
    async move {
        match rest {
            None => wire.write_all(&front).await?,
            Some(body) => write_vectored(wire, &front, &body).await?,
        }
        wire.flush().await
    }
}

async fn write_vectored(wire: &mut Wire<impl Socket>, head: &[u8], body: &Body) -> io::Result<()> {
    let mut slices: Vec<_> = [head].into_iter().chain(body.slices()).map(IoSlice::new).collect();
    let mut unsent = &mut slices[..];
    while !unsent.is_empty() {
        match wire.write_vectored(unsent).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent => IoSlice::advance_slices(&mut unsent, sent),
        }
    }
    Ok(())
}

fn write_head(reply: &Reply, body_bytes: usize, framing: Framing, out: &mut Vec<u8>) {
    let version = if framing.is_http_10 { "HTTP/1.0 " } else { "HTTP/1.1 " };
    let reason = reply.status.canonical_reason().unwrap_or_default();
    let mut line = |parts: [&str; 4]| {
        parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        out.extend_from_slice(b"\r\n");
    };
    line([version, reply.status.as_str(), " ", reason]);
    let mut header = |name: &str, value: &str| line([name, ": ", value, ""]);
    reply.headers(&mut header);
    header("content-length", itoa::Buffer::new().format(body_bytes));
    if framing.close {
        header("connection", "close");
    }
    with_date(|date| header("date", date));
    out.extend_from_slice(b"\r\n");
}

/// Formats the date once a second on each thread.
fn with_date(use_date: impl FnOnce(&str)) {
    thread_local!(static LATEST: RefCell<(u64, String)> = RefCell::default());
    let now = SystemTime::now();
    let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    LATEST.with_borrow_mut(|latest| {
        if latest.0 != second {
            *latest = (second, HttpDate::from(now).to_string());
        }
        use_date(&latest.1);
    });
}
