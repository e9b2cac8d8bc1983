//! The body of a poll's reply.

use std::sync::Arc;

use bytes::Bytes;

use crate::http::reply::{Body, Reply};
use crate::log::Page;
use crate::store::Record;

/// From this size an event is shared among its replies. Below it, copying is cheaper.
const SHARED_BYTES_MIN: usize = 4096;
const FRAME_BYTES: usize = 192;

struct SharedJson(Arc<Record>);

impl AsRef<[u8]> for SharedJson {
    fn as_ref(&self) -> &[u8] {
        self.0.json()
    }
}

pub fn reply(Page { scan, more }: Page, hold_ms: u64, now_ms: u64, delay_ms: u64) -> Reply {
    let is_timeout = scan.records.is_empty() && !more;
    let sizes = scan.records.iter().map(|record| record.json().len() + 1);
    let copied_bytes: usize = sizes.filter(|size| *size <= SHARED_BYTES_MIN).sum();

    let mut body = Body::with_capacity(copied_bytes + FRAME_BYTES);
    body.write(br#"{"events":["#);
    for (index, record) in scan.records.into_iter().enumerate() {
        if index > 0 {
            body.write(b",");
        }
        if record.json().len() < SHARED_BYTES_MIN {
            body.write(record.json());
        } else {
            body.share(Bytes::from_owner(SharedJson(record)));
        }
    }
    let flag = |is_set: bool| -> &[u8] { if is_set { b"true" } else { b"false" } };
    body.write(br#"],"next_cursor":""#);
    body.write(&scan.through.to_ascii());
    body.write(br#"","more":"#);
    body.write(flag(more));
    body.write(br#","timeout":"#);
    body.write(flag(is_timeout));
    body.write(br#","server_time_ms":"#);
    body.write(itoa::Buffer::new().format(now_ms).as_bytes());
    body.write(br#","next_poll_delay_ms":"#);
    body.write(itoa::Buffer::new().format(delay_ms).as_bytes());
    body.write(b"}");
    Reply::page(body, hold_ms)
}
