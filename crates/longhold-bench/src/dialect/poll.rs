//! One reader's poll, whose request is built once and then only has its cursor replaced.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Context;
use http::HeaderValue;
use http::header::{AUTHORIZATION, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use memchr::memmem::{self, Finder};
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Dialect, ESCAPED, Refusal};
use crate::ledger::Delivery;
use crate::net::{Headers, Reply, Request};
use crate::payload::OPENING;

static DATA: LazyLock<Finder> = LazyLock::new(|| Finder::new(OPENING));

#[derive(Clone, Copy)]
pub enum Pace {
    /// Wait this long for an event.
    Hold(Duration),
    AtOnce,
    /// Take all that one reply may have.
    Bulk,
}

pub struct Poll {
    dialect: Dialect,
    is_post: bool,
    pub request: Request,
    /// Where the pace begins in the target or the body, and where the cursor does.
    pace_at: usize,
    cursor_at: usize,
    /// Nchan's, which comes last in the target.
    channel: String,
}

#[derive(Default, Deserialize)]
pub struct Page<'a> {
    #[serde(borrow)]
    events: Vec<Event<'a>>,
    pub more: bool,
    pub next_poll_delay_ms: u64,
}

#[derive(Deserialize)]
struct Event<'a> {
    id: &'a str,
    #[serde(borrow)]
    channel: Cow<'a, str>,
    data: &'a RawValue,
}

impl Poll {
    pub fn new(
        dialect: Dialect,
        is_post: bool,
        patterns: &[String],
        shared: Rc<Headers>,
        token: Option<HeaderValue>,
    ) -> Self {
        let escaped = patterns.iter().map(|it| utf8_percent_encode(it, ESCAPED).to_string());
        let listed = escaped.collect::<Vec<_>>().join(",");
        let (target, body, channel) = match dialect {
            Dialect::Nchan => (String::new(), String::new(), listed),
            Dialect::Longhold if is_post => {
                let body = format!(r#"{{"channels":{}"#, serde_json::json!(patterns));
                ("/v1/poll".into(), body, String::new())
            }
            Dialect::Longhold => {
                (format!("/v1/events?channel={listed}"), String::new(), String::new())
            }
        };
        let pace_at = if is_post { body.len() } else { target.len() };
        let own = token.map(|token| (AUTHORIZATION, token)).into_iter().collect();
        let request = Request { target, shared, own, body };
        Self { dialect, is_post, request, pace_at, cursor_at: pace_at, channel }
    }

    /// Keeps the cursor.
    pub fn set_pace(&mut self, pace: Pace) {
        let (wait, limit, route) = match pace {
            Pace::Hold(hold) => (hold.as_secs_f64(), 100, "wait"),
            Pace::AtOnce => (0.0, 100, "now"),
            // It asks only for events that exist, but another gateway may not have them yet.
            Pace::Bulk => (1.0, 1000, "all"),
        };
        let text = match self.dialect {
            Dialect::Nchan => format!("/{route}/{}", self.channel),
            Dialect::Longhold if self.is_post => {
                format!(r#","wait":{wait},"limit":{limit},"after":""#)
            }
            Dialect::Longhold => format!("&wait={wait}&limit={limit}&after="),
        };
        let old = self.pace_at..self.cursor_at;
        self.parameters().replace_range(old, &text);
        self.cursor_at = self.pace_at + text.len();
    }

    /// Nchan has none until its first reply.
    pub fn set_cursor(&mut self, cursor: &str) {
        let (cursor_at, closing) = (self.cursor_at, if self.is_post { r#""}"# } else { "" });
        let parameters = self.parameters();
        parameters.truncate(cursor_at);
        parameters.extend([cursor, closing]);
    }

    /// Moves the cursor past a reply, and returns its body, which it has not parsed.
    pub fn advance<'a>(&mut self, reply: &Reply, buffer: &'a [u8]) -> anyhow::Result<&'a [u8]> {
        let body = &buffer[reply.body.clone()];
        match (self.dialect, reply.status, &reply.validators) {
            (Dialect::Longhold, 200, _) => self.set_cursor(next_cursor(body).context(NO_PAGE)?),
            (Dialect::Nchan, 304 | 408, _) => return Ok(&[]),
            (Dialect::Nchan, 200, [Some(time), Some(tag)]) => {
                self.request.own.retain(|(name, _)| name == AUTHORIZATION);
                let cursor = [(IF_MODIFIED_SINCE, time.clone()), (IF_NONE_MATCH, tag.clone())];
                self.request.own.extend(cursor);
            }
            (_, status, _) => return Err(Refusal::new(status, body).into()),
        }
        Ok(body)
    }

    fn parameters(&mut self) -> &mut String {
        if self.is_post { &mut self.request.body } else { &mut self.request.target }
    }
}

const NO_PAGE: &str = "a poll's reply is not the gateway's JSON";

fn next_cursor(body: &[u8]) -> Option<&str> {
    const KEY: &[u8] = br#""next_cursor":""#;
    let rest = &body[memmem::rfind(body, KEY)? + KEY.len()..];
    let cursor = &rest[..memchr::memchr(b'"', rest)?];
    str::from_utf8(cursor).ok().filter(|_| cursor.iter().all(u8::is_ascii_graphic))
}

impl<'a> Page<'a> {
    /// Hands each event of `body` to `receive`.
    pub fn read(
        dialect: Dialect,
        body: &'a [u8],
        event_bytes: usize,
        mut receive: impl FnMut(&Delivery),
    ) -> anyhow::Result<Self> {
        if dialect == Dialect::Nchan {
            for start in DATA.find_iter(body) {
                let data = &body[start..body.len().min(start + event_bytes)];
                receive(&Delivery { id: None, channel: None, data });
            }
            return Ok(Self::default());
        }
        let page: Self =
            serde_json::from_str(str::from_utf8(body).context(NO_PAGE)?).context(NO_PAGE)?;
        for Event { id, channel, data } in &page.events {
            receive(&Delivery {
                id: Some(id),
                channel: Some(channel),
                data: data.get().as_bytes(),
            });
        }
        Ok(page)
    }

    /// Far cheaper than reading them.
    pub fn count_events(body: &[u8]) -> u64 {
        DATA.find_iter(body).count() as u64
    }

    /// Whether longhold says, at the end of `body`, that its log goes on.
    pub fn promises_more(body: &[u8]) -> bool {
        memmem::rfind(body, br#""more":true"#).is_some()
    }
}
