//! The requests and replies of longhold, and of Nchan for comparison.
//!
//! Nchan is expected to publish at `/publish/NAME`, and to poll at `/wait/NAME` (one message),
//! `/all/NAME` (all that are pending, as multipart) and `/now/NAME` (with no hold).

mod headers;
mod page;
mod poll;
mod refusal;

use std::time::Instant;

use clap::ValueEnum;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::ledger::Ledger;
use crate::net::Request;

pub use headers::{browser_headers, program_headers};
pub use page::Page;
pub use poll::{Pace, Poll};
pub use refusal::Refusal;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b':').remove(b'-').remove(b'*');

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Dialect {
    Longhold,
    Nchan,
}

impl Dialect {
    /// Makes `request` publish the channel's next event.
    pub fn publish(self, request: &mut Request, ledger: &mut Ledger, channel: usize, due: Instant) {
        let [route, route_end, opening, closing] = match self {
            Self::Longhold => ["/v1/channels/", "/events", r#"{"data":"#, "}"],
            Self::Nchan => ["/publish/", "", "", ""],
        };
        route.clone_into(&mut request.target);
        request.target.extend(utf8_percent_encode(ledger.name(channel), ESCAPED));
        request.target.push_str(route_end);
        opening.clone_into(&mut request.body);
        ledger.write_event(channel, due, &mut request.body);
        request.body.push_str(closing);
    }
}

/// Makes `request` publish the next event of each of these channels, to longhold.
pub fn publish_batch(request: &mut Request, ledger: &mut Ledger, channels: &[usize]) {
    let now = Instant::now();
    "/v1/events".clone_into(&mut request.target);
    let body = &mut request.body;
    r#"{"events":["#.clone_into(body);
    for (index, &channel) in channels.iter().enumerate() {
        let name = serde_json::Value::from(ledger.name(channel)).to_string();
        body.extend([if index == 0 { "" } else { "," }, r#"{"channel":"#, &name, r#","data":"#]);
        ledger.write_event(channel, now, body);
        body.push('}');
    }
    body.push_str("]}");
}
