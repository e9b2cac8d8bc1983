//! Holds of many lengths, sent at the same time.

use std::time::Duration;

use anyhow::bail;
use futures_util::future::join_all;
use longhold_protocol::printable;
use reqwest::Method;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::contact::Contact;
use super::exchange::{Exchange, Failure};
use super::probe::{Attempt, Probe};
use super::progress::Progress;
use crate::time::millis;

const SILENT_STEPS: u32 = 12;
const BEATING_STEPS: u32 = 4;
const HEARTBEAT: Duration = Duration::from_millis(200);
/// How long past the longest hold a reply is waited for.
const GRACE: Duration = Duration::from_secs(5);
/// nginx shuns a server that it has given up on for 10 s.
const RECOVERY_MAX: Duration = Duration::from_secs(13);
/// A hold that reaches the gateway later than this has stood in a queue.
const ARRIVAL_MAX_MS: i64 = 3000;
const RECOVERY_STEP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Rung {
    pub wait: Duration,
    pub beats: bool,
    /// Proxies repeat a GET and seldom a POST, so the two together show retries.
    pub by_post: bool,
    /// A timer cuts late holds at the same age as the rest, and an outage at the same moment.
    pub is_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Answered,
    /// A whole reply that is not the gateway's.
    Status,
    Reset,
    Truncation,
    Silence,
    /// It failed or stood in a queue on its way in, and so tested nothing.
    TurnedAway,
}

pub struct Hold {
    pub rung: Rung,
    pub ending: Ending,
    /// Without the time that connecting and the network take.
    pub age: Duration,
    pub reply: Exchange,
    /// What the gateway saw of a hold that failed. Empty if that is not known.
    pub attempts: Vec<Attempt>,
}

pub struct Ladder {
    top: Duration,
    hold_max: Duration,
    sends_gets: bool,
    /// The range of the silent rungs.
    span: (Duration, Duration),
}

#[derive(Default)]
pub struct Climb {
    pub top: Duration,
    pub holds: Vec<Hold>,
    /// How long, after the holds, the path took to reach the gateway again.
    pub shunned_for: Option<Duration>,
    pub is_unreachable: bool,
}

/// How much later the late rungs start.
pub fn lateness(top: Duration) -> Duration {
    (top / 20).clamp(Duration::from_millis(800), Duration::from_secs(4))
}

impl Ladder {
    pub fn new(top: Duration, hold_max: Duration, sends_gets: bool) -> Self {
        Self { top, hold_max, sends_gets, span: (top / SILENT_STEPS, top) }
    }

    pub fn longest_run(top: Duration) -> Duration {
        top + lateness(top) + GRACE + RECOVERY_MAX
    }

    pub fn focus(&mut self, span: Option<(Duration, Duration)>) {
        self.span = span.unwrap_or(self.span);
    }

    /// Longest first, so that those get through a proxy that takes only a few at once.
    pub fn rungs(&self, sends_posts: bool) -> Vec<Rung> {
        let rung = |wait: Duration, beats, by_post: bool, is_late| Rung {
            wait: Duration::from_millis(millis(wait)),
            beats,
            by_post: sends_posts && (by_post || !self.sends_gets),
            is_late,
        };
        let mut rungs = Vec::new();
        for is_late in [false, true] {
            let kinds = [(false, true), (false, false), (true, true)];
            rungs.extend(kinds.map(|(beats, by_post)| rung(self.top, beats, by_post, is_late)));
        }
        let (low, high) = self.span;
        let silent = (0..SILENT_STEPS).map(|step| low + (high - low) * step / (SILENT_STEPS - 1));
        let silent = silent.chain([self.hold_max]).filter(|wait| *wait < self.top);
        rungs.extend(silent.map(|wait| rung(wait, false, false, false)));
        let beating = (1..BEATING_STEPS).map(|step| self.top * step / BEATING_STEPS);
        rungs.extend(beating.map(|wait| rung(wait, true, false, false)));
        rungs.sort_by_key(|rung| std::cmp::Reverse(rung.wait));
        rungs
    }

    pub async fn climb(&self, contact: &Contact) -> anyhow::Result<Climb> {
        let rungs = self.rungs(contact.method == Method::POST);
        let progress = Progress::new(self.top + lateness(self.top), rungs.len());
        let holds = join_all(rungs.into_iter().map(async |rung| {
            let held = self.hold(rung, contact).await;
            progress.count(held.as_ref().is_ok_and(|(_, hold)| hold.ending == Ending::Answered));
            held
        }));
        let held = tokio::select! {
            held = holds => held.into_iter().collect::<anyhow::Result<Vec<_>>>()?,
            never = progress.run() => never,
        };
        drop(progress);

        let mut climb = Climb { top: self.top, ..Climb::default() };
        if held.iter().any(|(_, hold)| hold.ending != Ending::Answered) {
            climb.await_recovery(contact).await;
        }
        let mut trails = Vec::new();
        for (probe, hold) in &held {
            let is_wanted = hold.ending != Ending::Answered && !climb.is_unreachable;
            trails.push(if is_wanted { contact.trail(probe).await } else { None });
        }
        for ((_, mut hold), trail) in held.into_iter().zip(trails) {
            if let Some(attempts) = trail {
                hold.add_trail(attempts, contact);
            }
            climb.holds.push(hold);
        }
        Ok(climb)
    }

    async fn hold(&self, rung: Rung, contact: &Contact) -> anyhow::Result<(Probe, Hold)> {
        if rung.is_late {
            sleep(lateness(self.top)).await;
        }
        let probe = Probe::held(rung.wait, if rung.beats { HEARTBEAT } else { Duration::ZERO });
        let method = if rung.by_post { Method::POST } else { Method::GET };
        let request = contact.path.request(method, &probe.route);
        let reply = Exchange::make(request, self.top + GRACE + contact.latency).await;
        if let Some(error) = reply.refusal() {
            bail!("the gateway refused a hold (it said: {})", printable(&error.message));
        }
        let ending = match probe.report(&reply) {
            Some(report) if report.outcome != "complete" => {
                bail!(
                    "the gateway ended the holds early ({}); run the test again",
                    printable(&report.outcome)
                )
            }
            Some(report) => {
                contact.meet(&report.instance);
                Ending::Answered
            }
            None => failure(&reply),
        };
        let age = reply.took.saturating_sub(contact.latency);
        Ok((probe, Hold { rung, ending, age, reply, attempts: Vec::new() }))
    }
}

fn failure(reply: &Exchange) -> Ending {
    // Over HTTP/1.0 a cut looks like the end of the body.
    let is_cut_short = reply.text().is_empty() || reply.text().starts_with("{\"id\"");
    match (reply.status, &reply.failure) {
        (Some(429), _) | (_, Some(Failure::Connect(_))) => Ending::TurnedAway,
        (_, Some(Failure::Silence)) => Ending::Silence,
        (None, _) => Ending::Reset,
        (Some(200), failure) if failure.is_some() || is_cut_short => Ending::Truncation,
        (Some(_), _) => Ending::Status,
    }
}

impl Hold {
    fn add_trail(&mut self, attempts: Vec<Attempt>, contact: &Contact) {
        let sent_ms = self.reply.sent_at_ms.saturating_add_signed(contact.clock_ahead_ms);
        let is_on_time =
            |first: &Attempt| first.started_ms.wrapping_sub(sent_ms).cast_signed() < ARRIVAL_MAX_MS;
        // With several instances, another may have had it.
        if contact.instances() == 1 && !attempts.first().is_some_and(is_on_time) {
            self.ending = Ending::TurnedAway;
        }
        self.attempts = attempts;
    }
}

impl Climb {
    async fn await_recovery(&mut self, contact: &Contact) {
        let began = Instant::now();
        loop {
            let probe = Probe::instant();
            let reply =
                Exchange::quick(contact.path.request(contact.method.clone(), &probe.route)).await;
            if let Some(report) = probe.report(&reply) {
                return contact.meet(&report.instance);
            }
            // The token has run out, so the gateway is there, and will tell no more.
            if reply.refusal().is_some_and(|error| error.code.status() == 401) {
                return;
            }
            if began.elapsed() > RECOVERY_MAX || matches!(reply.failure, Some(Failure::Connect(_)))
            {
                (self.is_unreachable, self.shunned_for) = (true, None);
                return;
            }
            sleep(RECOVERY_STEP).await;
            self.shunned_for = (reply.status == Some(502)).then(|| began.elapsed());
        }
    }
}
