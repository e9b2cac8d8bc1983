//! The poll loop.

use std::time::Duration;

use longhold_protocol::{After, Page, Pattern};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use crate::{Client, Error, retry};

const WAIT: Duration = Duration::from_secs(25);
/// Taken off each wait, so that followers that start together drift apart.
const WAIT_JITTER: Duration = Duration::from_secs(2);
const PAGE_EVENTS: usize = 1000;
/// Empty answers come no faster than this, whatever is answering.
const EMPTY_INTERVAL_MIN: Duration = Duration::from_millis(250);

pub(crate) fn usual_wait() -> Duration {
    WAIT - WAIT_JITTER.mul_f64(fastrand::f64())
}

/// Reads some channels page by page, in log order.
#[derive(Debug)]
pub struct Follower {
    client: Client,
    channels: Vec<Pattern>,
    after: After,
    not_before: Instant,
}

#[derive(Serialize)]
struct Poll<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    channels: &'a [Pattern],
    after: After,
    wait: f64,
    limit: usize,
}

impl Follower {
    pub(crate) fn new(client: Client, channels: Vec<Pattern>, after: After) -> Self {
        Self { client, channels, after, not_before: Instant::now() }
    }

    /// Waits for events. After a quiet hold the page is empty, and its cursor is still worth
    /// saving. Dropping the future loses nothing.
    pub async fn next_page(&mut self) -> Result<Page, Error> {
        self.poll(usual_wait()).await
    }

    /// Like [`Self::next_page`], but does not wait for events.
    pub async fn ready_page(&mut self) -> Result<Page, Error> {
        self.poll(Duration::ZERO).await
    }

    async fn poll(&mut self, wait: Duration) -> Result<Page, Error> {
        // A retried "now" would be a later now, and skip what came between.
        if self.after == After::Now {
            self.after = self.client.cursor().await?.into();
        }
        sleep_until(self.not_before).await;
        let began = Instant::now();
        let (channels, after, wait) = (&self.channels, self.after, wait.as_secs_f64());
        let request =
            self.client.post("poll", &Poll { channels, after, wait, limit: PAGE_EVENTS })?;
        let page: Page = self.client.call(request).await?;

        let asked = Duration::from_millis(page.next_poll_delay_ms).min(retry::ASKED_MAX);
        self.not_before = Instant::now() + asked;
        if page.events.is_empty() && (!page.more || after == page.next_cursor.into()) {
            self.not_before = self.not_before.max(began + EMPTY_INTERVAL_MIN);
        }
        self.after = page.next_cursor.into();
        Ok(page)
    }
}
