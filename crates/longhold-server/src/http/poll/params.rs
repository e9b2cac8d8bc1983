//! A poll's parameters, from its query, its body and its headers.
//!
//! An unknown name is ignored, since it may be a cache buster. But a likely slip of spelling is
//! read or refused: otherwise `chanel=a` would quietly read every channel.

use std::time::Duration;

use longhold_protocol::{After, ApiError, ErrorCode, Pattern, quoted};
use serde_json::value::RawValue;

use crate::http::json;
use crate::http::request::{Headers, Request, channel, header_text, unescape};
use crate::intake::{bad_request, too_large};
use crate::settings::Limits;

const LIMIT_DEFAULT: usize = 100;
const LIMIT_MAX: usize = 1000;
const HEARTBEAT_MIN: Duration = Duration::from_millis(100);
const BODY_SHAPE: &str = r#"{"channels":["…"],"after":"…","wait":25,"limit":100}"#;

#[derive(Clone, Copy)]
enum Name {
    Channel,
    After,
    Wait,
    Limit,
    Heartbeat,
    Empty,
}

const NAMES: [(&str, Name); 7] = [
    ("channel", Name::Channel),
    ("channels", Name::Channel),
    ("after", Name::After),
    ("wait", Name::Wait),
    ("limit", Name::Limit),
    ("heartbeat", Name::Heartbeat),
    ("empty", Name::Empty),
];

impl Name {
    fn find(text: &str) -> Result<Option<Self>, ApiError> {
        // Some libraries write lists as `channel[]` or `channel[0]`.
        let text = text.split('[').next().unwrap_or_default();
        if let Some((_, name)) = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(text)) {
            return Ok(Some(*name));
        }
        let lower = text.to_ascii_lowercase();
        let is_near = |known: &&str| {
            known.len().abs_diff(lower.len()) <= 1 && strsim::osa_distance(known, &lower) == 1
        };
        let meant = match lower.replace(['_', '-'], "").as_str() {
            "cursor" | "nextcursor" | "lasteventid" => Some("after"),
            _ => NAMES.iter().map(|(known, _)| *known).find(is_near),
        };
        meant.map_or(Ok(None), |meant| {
            Err(bad_request(format!("unknown parameter {}; did you mean `{meant}`?", quoted(text))))
        })
    }

    fn error_code(self) -> ErrorCode {
        match self {
            Self::Channel => ErrorCode::BadChannel,
            Self::After => ErrorCode::BadCursor,
            _ => ErrorCode::BadRequest,
        }
    }
}

#[derive(Default)]
pub struct Params {
    pub channels: Vec<Pattern>,
    /// The shortest of those given.
    pub wait: Option<Duration>,
    after: Option<After>,
    limit: Option<usize>,
    heartbeat: Option<Duration>,
    empty_status: Option<u16>,
    channels_max: usize,
}

impl Params {
    pub fn read(
        request: &Request,
        from_path: Option<Pattern>,
        by_post: bool,
        limits: &Limits,
    ) -> Result<Self, ApiError> {
        let mut params = Self { channels_max: limits.channels_per_poll, ..Self::default() };
        params.read_query(request.query)?;
        if by_post {
            params.read_body(&json::body_text(request)?)?;
        } else if !request.body.is_empty() {
            return Err(bad_request("a GET takes no body; use the query, or POST /v1/poll"));
        }
        params.read_headers(&request.headers)?;
        if let Some(pattern) = from_path {
            if params.channels.iter().any(|other| *other != pattern) {
                let message = "the path already names the channel; for several, use GET /v1/events";
                return Err(bad_request(message));
            }
            params.channels = vec![pattern];
        }
        if params.wants_204() && params.heartbeat().is_some() {
            return Err(bad_request("a heartbeat needs a body, and empty=204 has none; drop one"));
        }
        Ok(params)
    }

    pub fn after(&self) -> After {
        self.after.unwrap_or_default()
    }

    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(LIMIT_DEFAULT)
    }

    pub fn heartbeat(&self) -> Option<Duration> {
        self.heartbeat.filter(|every| !every.is_zero())
    }

    pub fn wants_204(&self) -> bool {
        self.empty_status == Some(204)
    }

    fn read_query(&mut self, query: &str) -> Result<(), ApiError> {
        for pair in query.split('&') {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = unescape(name, ErrorCode::BadRequest).unwrap_or_default();
            let Some(name) = Name::find(&name)? else { continue };
            if matches!(name, Name::Channel) && value.contains('+') {
                let message = "in a query '+' means a space; write a channel's own '+' as %2B";
                return Err(ApiError::new(ErrorCode::BadChannel, message));
            }
            self.set(name, &unescape(value, name.error_code())?)?;
        }
        Ok(())
    }

    fn read_body(&mut self, body: &str) -> Result<(), ApiError> {
        if body.trim().is_empty() {
            return Ok(());
        }
        for (field, value) in json::object(body, BODY_SHAPE)? {
            match Name::find(&field)? {
                Some(_) if json::is_null(value) => {}
                Some(Name::Channel) => self.read_channel_list(value)?,
                Some(name) => match json::string(&field, value) {
                    Ok(text) => self.set(name, &text)?,
                    Err(_) => self.set(name, value.get())?,
                },
                None => {}
            }
        }
        Ok(())
    }

    fn read_channel_list(&mut self, value: &RawValue) -> Result<(), ApiError> {
        let items = json::array(value, self.channels_max + 1).unwrap_or_else(|| vec![value]);
        if items.is_empty() {
            let message = "`channels` is empty; name one, or leave it out to read all that you may";
            return Err(ApiError::new(ErrorCode::BadChannel, message));
        }
        items.iter().try_for_each(|item| self.set(Name::Channel, &json::string("channels", item)?))
    }

    fn read_headers(&mut self, headers: &Headers) -> Result<(), ApiError> {
        if let Some(id) = headers.last_event_id.filter(|id| !id.is_empty()) {
            self.after = Some(after("Last-Event-ID", &String::from_utf8_lossy(id))?);
        }
        if let Some(seconds) = headers.long_poll_timeout {
            self.cap_wait("X-Long-Poll-Timeout", &String::from_utf8_lossy(seconds))?;
        }
        for header in &headers.prefer {
            for preference in header_text("Prefer", header)?.split(',') {
                let preference = preference.split(';').next().unwrap_or_default();
                if let Some((name, seconds)) = preference.split_once('=')
                    && name.trim().eq_ignore_ascii_case("wait")
                {
                    self.cap_wait("Prefer: wait", seconds.trim().trim_matches('"'))?;
                }
            }
        }
        Ok(())
    }

    fn set(&mut self, name: Name, text: &str) -> Result<(), ApiError> {
        match name {
            Name::Channel => text.split(',').try_for_each(|one| self.add_channel(one)),
            Name::After => once("after", &mut self.after, after("`after`", text)?),
            Name::Wait => self.cap_wait("`wait`", text),
            Name::Limit => once("limit", &mut self.limit, limit(text)?),
            Name::Heartbeat => once("heartbeat", &mut self.heartbeat, heartbeat(text)?),
            Name::Empty => once("empty", &mut self.empty_status, empty_status(text)?),
        }
    }

    fn add_channel(&mut self, text: &str) -> Result<(), ApiError> {
        if self.channels.len() == self.channels_max {
            return Err(too_large(format!(
                "the poll names more than {} channels (limits.channels_per_poll); use a prefix",
                self.channels_max
            )));
        }
        self.channels.push(channel(text.trim_matches(' '))?);
        Ok(())
    }

    fn cap_wait(&mut self, source: &str, text: &str) -> Result<(), ApiError> {
        let wait = seconds(source, text)?;
        self.wait = Some(self.wait.map_or(wait, |earlier| earlier.min(wait)));
        Ok(())
    }
}

fn once<T: Copy + PartialEq>(name: &str, slot: &mut Option<T>, value: T) -> Result<(), ApiError> {
    if slot.replace(value).is_some_and(|earlier| earlier != value) {
        return Err(bad_request(format!("`{name}` is given twice, differently; send it once")));
    }
    Ok(())
}

fn seconds(source: &str, text: &str) -> Result<Duration, ApiError> {
    let seconds = text.trim().parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
    let seconds = seconds.ok_or_else(|| {
        bad_request(format!(
            "{source} is {}; give a number of seconds from 0 up, such as 25 or 0.5",
            quoted(text)
        ))
    })?;
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn heartbeat(text: &str) -> Result<Duration, ApiError> {
    let every = seconds("`heartbeat`", text)?;
    if !every.is_zero() && every < HEARTBEAT_MIN {
        return Err(bad_request("`heartbeat` is under 0.1 seconds; give more, or 0 for none"));
    }
    Ok(every)
}

fn empty_status(text: &str) -> Result<u16, ApiError> {
    let status = text.trim().parse().ok().filter(|status| matches!(status, 200 | 204));
    status.ok_or_else(|| bad_request(format!("`empty` is {}; give 204 or 200", quoted(text))))
}

fn after(source: &str, text: &str) -> Result<After, ApiError> {
    text.parse().map_err(|fault| ApiError::new(ErrorCode::BadCursor, format!("{source}: {fault}")))
}

/// More than the maximum is no error: the reply says `more`.
fn limit(text: &str) -> Result<usize, ApiError> {
    match text.trim().parse::<f64>() {
        Ok(limit) if limit >= 1.0 && limit.fract() == 0.0 => Ok((limit as usize).min(LIMIT_MAX)),
        _ => Err(bad_request(format!(
            "`limit` is {}; give a whole number from 1 to {LIMIT_MAX}",
            quoted(text)
        ))),
    }
}
