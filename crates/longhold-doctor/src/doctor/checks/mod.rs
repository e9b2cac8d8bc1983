//! Everything but the cut. A check that cannot tell says so, and finds nothing.

mod connection;
mod cors;
mod replies;

use std::time::Duration;

use reqwest::Method;

use super::contact::Contact;
use super::exchange::Exchange;
use super::finding::Finding;
use super::ladder::{Climb, Ending, Hold};
use super::probe::Probe;
use crate::platform::Fix;
use crate::terminal::Severity;
use crate::time::show;

const TIMINGS: usize = 3;
/// The same as longhold's clients warn of.
const DRIFT_MAX: Duration = Duration::from_secs(5);
/// A hold this long has had several heartbeats.
const BEATING_MIN: Duration = Duration::from_millis(950);
/// A heartbeat that comes this long before the end has not waited for it.
const LEAD_MIN: Duration = Duration::from_millis(300);

/// The checks that need no ladder. Also returns whether a GET can be relied on to reach the
/// gateway.
pub async fn run(contact: &mut Contact, origin: Option<&str>) -> (Vec<Finding>, bool) {
    for _ in 0..TIMINGS {
        let probe = Probe::instant();
        let request = contact.path.request(contact.method.clone(), &probe.route);
        contact.time(&probe, &Exchange::quick(request).await);
    }
    let (caching, sends_gets) = replies::caching(contact).await;
    let mut findings = vec![
        caching,
        replies::stripped_headers(contact, sends_gets).await,
        cors::check(contact, origin).await,
        connection::websocket(contact).await,
        connection::disconnects(contact).await,
        connection::http2(contact).await,
        clock(contact),
    ];
    findings.extend(connection::upstream_version(contact));
    findings.extend((contact.method != Method::POST).then(post_blocked));
    (findings, sends_gets)
}

pub fn buffering(climb: &Climb, contact: &Contact) -> Finding {
    let tells = |hold: &&Hold| {
        hold.rung.beats
            && !hold.was_turned_away()
            && hold.rung.wait.min(hold.age + contact.latency) > BEATING_MIN
    };
    let holds: Vec<_> = climb.holds.iter().filter(tells).collect();
    let was_heard = |hold: &&Hold| {
        let is_early = |first: Duration| first + LEAD_MIN < hold.reply.took;
        hold.reply.status == Some(200) && hold.reply.first_byte.is_some_and(is_early)
    };
    if holds.iter().any(was_heard) {
        return Finding::fine("buffering", "Heartbeats arrive as they are sent");
    }
    if holds.iter().all(|hold| hold.ending == Ending::Silence) {
        return Finding::untested(
            "buffering",
            "Buffering: no hold with heartbeats lasted long enough",
        );
    }
    Finding::new("buffering", Severity::Warning, "Replies are buffered")
        .because(
            "Heartbeats were held back until the reply ended. Plain polls work, but Server-Sent \
             Events stall, and heartbeats reset no timer beyond that layer. Turn off buffering \
             and compression for the gateway's routes.",
        )
        .fixed_by(contact.sightings.fixes("buffering"))
}

fn clock(contact: &Contact) -> Finding {
    let drift = Duration::from_millis(contact.clock_ahead_ms.unsigned_abs());
    if drift <= DRIFT_MAX + contact.latency / 2 {
        return Finding::fine("clock_drift", "The clocks agree");
    }
    let side = if contact.clock_ahead_ms > 0 { "ahead of" } else { "behind" };
    let title = format!("The gateway's clock is {} {side} this machine's", show(drift));
    Finding::new("clock_drift", Severity::Warning, title)
        .because("Tokens may end early or late. The order of events is not affected.")
        .fixed_by([Fix::new("On whichever machine is wrong", "sudo timedatectl set-ntp true")])
}

fn post_blocked() -> Finding {
    Finding::new("post_blocked", Severity::Error, "POST requests do not reach the gateway").because(
        "longhold's clients poll and publish with POST. Allow every method on the gateway's routes.",
    )
}
