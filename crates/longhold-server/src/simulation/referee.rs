//! Judges each reply as it leaves a gateway, before the network can harm it.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Request, Response};
use bytes::Bytes;
use longhold_protocol::{ApiError, Cursor, ErrorCode, ExpiryReason, Page};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};

use super::ledger::Audience;
use super::link::{Condition, Link};
use super::story::Verdict;
use super::world::World;

/// How late a reply may be, once it is due and the store answers.
const GRACE: Duration = Duration::from_secs(1);

pub struct Referee<'a> {
    world: &'a World,
    audience: Audience,
    path: &'a str,
    /// `None` for the start of the log, and for all but polls.
    after: Option<Cursor>,
    began: Instant,
    wait: Duration,
    link: Arc<Link>,
}

#[derive(Default, Deserialize)]
struct Poll {
    after: String,
    wait: f64,
}

#[derive(Deserialize)]
struct Receipt {
    ids: Vec<Cursor>,
}

impl<'a> Referee<'a> {
    pub fn new(
        world: &'a World,
        audience: Audience,
        request: &'a Request<Bytes>,
        link: Arc<Link>,
    ) -> Self {
        let path = request.uri().path();
        let Poll { after, wait } = match path {
            "/v1/poll" => serde_json::from_slice(request.body()).unwrap(),
            _ => Poll::default(),
        };
        let (began, wait) = (Instant::now(), Duration::from_secs_f64(wait));
        Self { world, audience, path, after: after.parse().ok(), began, wait, link }
    }

    pub async fn watch(
        self,
        reply: impl Future<Output = Option<Response<Bytes>>>,
    ) -> Option<Response<Bytes>> {
        let (story, path) = (&self.world.story, self.path);
        let reply = tokio::select! {
            biased;
            reply = reply => reply,
            () = self.overdue() => {
                story.check(Err(format!("promise 4: {path} got no answer in time")));
                return None;
            }
        };
        story.check(match &reply {
            Some(reply) => self.judge(reply),
            None if self.link.condition.lock().is_dead => Ok(()),
            None => Err(format!("promise 4: {path} was closed without an answer")),
        });
        reply
    }

    async fn overdue(&self) {
        let due = self.began + self.wait;
        let limit = || due.max(self.link.condition.lock().stalled_until) + GRACE;
        while Instant::now() < limit() {
            sleep_until(limit()).await;
        }
    }

    /// Or a wake that was lost could hide behind the end of the hold.
    fn check_prompt(&self, committed: Instant) -> Verdict {
        let Some(calm) = self.world.story.calm_since.get() else { return Ok(()) };
        let Condition { away_until, stalled_until, .. } = *self.link.condition.lock();
        let ready = committed.max(self.began).max(*calm).max(away_until).max(stalled_until);
        match ready.elapsed() {
            late if late > GRACE => {
                Err(format!("promise 2: a parked poll was woken {late:?} late"))
            }
            _ => Ok(()),
        }
    }

    fn judge(&self, reply: &Response<Bytes>) -> Verdict {
        let (World { story, disk, .. }, Self { audience, path, after, .. }) = (self.world, self);
        let (status, body) = (reply.status().as_u16(), reply.body());
        story.tell(format_args!("{audience:?} {path} after {after:?}: {status} {body:?}"));
        match (status, *path) {
            (200, "/v1/poll") => {
                let page: Page = parse(body)?;
                story.count(if page.timeout { "hold timed out" } else { "page" });
                let ledger = disk.ledger.lock();
                ledger.check_step(*audience, (*after, page.next_cursor), &page.events)?;
                page.events.first().map_or(Ok(()), |it| self.check_prompt(ledger.time_of(it.id)))
            }
            (200 | 201, "/v1/events") => {
                let (Receipt { ids }, ledger) = (parse(body)?, disk.ledger.lock());
                ids.into_iter().try_for_each(|id| ledger.check_committed(id, "acknowledged"))
            }
            (200, "/v1/cursor") => Ok(()),
            _ => judge_refusal(self.world, *after, &parse(body)?),
        }
    }
}

pub fn judge_refusal(world: &World, after: Option<Cursor>, error: &ApiError) -> Verdict {
    match (error.code, error.reason) {
        (ErrorCode::CursorExpired, Some(reason)) => {
            world.story.count(match reason {
                ExpiryReason::Retention => "410 for retention",
                _ => "410 for an unknown log",
            });
            world.disk.ledger.lock().check_expiry(after, reason)
        }
        // Clocks that disagree make good tokens seem bad.
        (code, _) if code.status() == 401 => Ok(()),
        (code, _) if matches!(code.status(), 429 | 503) && error.retry_after_ms.is_some() => Ok(()),
        _ => Err(format!("promise 4: a good request was refused with {error:?}")),
    }
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Verdict<T> {
    let fault = |fault| format!("promise 4: {fault} in {}", String::from_utf8_lossy(body));
    serde_json::from_slice(body).map_err(fault)
}
