//! The cut: when it comes, as what, from whom, and what to do about it.

mod reading;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::Serialize;

use super::contact::Contact;
use super::finding::Finding;
use super::ladder::{Climb, Ending, Hold};
use super::suspect::{Suspect, Symptoms};
use crate::platform::{Fix, Timer};
use crate::terminal::Severity;
use crate::time::{self, millis, show};
use reading::Limit;
pub use reading::Reading;

#[derive(Serialize)]
pub struct Cut {
    after_ms: u64,
    /// Set if the time is known only to lie in this range.
    between_ms: Option<[u64; 2]>,
    ending: Ending,
    status: Option<u16>,
    timer: Timer,
    attempts: usize,
    layer: Option<&'static str>,
    is_guess: bool,
    pub evidence: Vec<String>,
}

/// Adds the ladder's findings, and returns the cut and the safe hold.
pub fn explain(
    reading: &Reading,
    climb: &Climb,
    contact: &Contact,
    findings: &mut Vec<Finding>,
) -> (Option<Cut>, Duration) {
    findings.extend(reading.stream_limit().map(|after| stream_cut(after, contact)));
    findings.extend(turned_away(climb));
    let (limit, timer) = reading.limit();
    let Some((low, high)) = limit.span() else {
        let (finding, safe) = without_cut(reading, climb, contact);
        findings.push(finding);
        return (None, safe);
    };
    let (after, failures) = ((low + high) / 2, limit.failures());
    // A proxy that has given up on the gateway answers the rest with a 502, which tells less.
    let sample = failures.iter().min_by_key(|hold| hold.reply.status == Some(502));
    let sample = *sample.expect("a limit comes from failures");
    let status = sample.reply.status.filter(|_| sample.ending == Ending::Status);
    let symptoms = Symptoms { span: (low, high), status, timer, reply: &sample.reply };
    let suspect = Suspect::of(&symptoms, &contact.sightings);

    let safe = time::safe_hold(low);
    let when = if show(low) == show(high) {
        format!("at {}", show(after))
    } else {
        format!("between {} and {}", show(low), show(high))
    };
    let title = format!("Holds are cut {when}, {}", how(sample));
    findings.push(cut_finding(title, (low, high), timer, &suspect, contact));

    let silent = climb.holds.iter().filter(|hold| !hold.rung.beats && !hold.was_turned_away());
    let failed = silent.filter(|hold| hold.ending != Ending::Answered);
    let tries = |hold: &Hold| if low == high { hold.tries(after) } else { hold.attempts.len() };
    let attempts = failed.map(tries).fold(1, usize::max);
    findings.extend((attempts > 1).then(|| retries(attempts, after, contact)));
    // A gateway that had really gone would have forgotten the holds.
    let stayed_up = failures.iter().any(|hold| !hold.attempts.is_empty());
    let shunned = climb.shunned_for.filter(|_| stayed_up);
    findings.extend(shunned.map(|time| ejection(time, contact)));

    let cut = Cut {
        after_ms: millis(after),
        between_ms: (low != high).then(|| [low, high].map(millis)),
        ending: sample.ending,
        status,
        timer,
        attempts,
        layer: suspect.layer().map(|platform| platform.id.as_str()),
        is_guess: suspect.is_guess,
        evidence: [timing(limit, timer), suspect.evidence].concat(),
    };
    (Some(cut), safe)
}

fn how(hold: &Hold) -> String {
    match (hold.ending, hold.reply.status) {
        (Ending::Status, Some(status)) => format!("with a {status}"),
        (Ending::Truncation, _) => "with a truncated reply".into(),
        (Ending::Silence, _) => "in silence: no reply ever comes".into(),
        _ => "with a closed connection".into(),
    }
}

fn timing(limit: &Limit, timer: Timer) -> Vec<String> {
    let count = limit.failures().len();
    let mut evidence = vec![match limit {
        Limit::At { .. } => format!("{count} holds, not all begun together, were cut at that age."),
        _ => format!("{count} longer holds got no reply, and none that was shorter failed."),
    }];
    if let Limit::At { survivors: survivors @ 1.., .. } = limit {
        evidence.push(format!("{survivors} longer ones got through, so only some routes cut."));
    }
    evidence.push(String::from(match timer {
        Timer::Idle => "Holds with heartbeats lasted longer, so the timer is an idle one.",
        Timer::Total => "Holds with heartbeats were cut too, so the timer is a total one.",
        _ => "Heartbeats did not get through, so the timer may be idle or total.",
    }));
    evidence
}

fn cut_finding(
    title: String,
    (low, high): (Duration, Duration),
    timer: Timer,
    suspect: &Suspect,
    contact: &Contact,
) -> Finding {
    let (hold_max, safe) = (contact.hold_max(), time::safe_hold(low));
    let (severity, effect) = if hold_max >= high || hold_max > low {
        (Severity::Error, "so polls fail")
    } else if hold_max > safe {
        (Severity::Warning, "which leaves little room")
    } else {
        (Severity::Note, "so its polls end in time")
    };
    let detail =
        format!("{} The gateway holds for up to {}, {effect}.", suspect.verdict(), show(hold_max));
    let finding = Finding::new("cut", severity, title).because(detail);
    if severity == Severity::Note {
        return finding;
    }
    let longer = suspect.candidates.iter().filter_map(|it| it.longer_timeout(hold_max, timer));
    let mut finding = finding.fixed_by(longer);
    if finding.fixes.is_empty() {
        let seconds = time::timeout_for(hold_max);
        finding.detail += &format!(" If that layer allows it, raise its timeout to {seconds} s.");
    }
    if timer == Timer::Idle {
        finding.detail += " Clients that ask for a heartbeat get past it.";
    }
    finding.fixed_by((!safe.is_zero()).then(|| {
        let fix = Fix::shorter_holds(safe, contact.hold_base());
        Fix { place: "Or shorten the holds, in the gateway's settings".into(), ..fix }
    }))
}

fn without_cut(reading: &Reading, climb: &Climb, contact: &Contact) -> (Finding, Duration) {
    let (top, hold_max) = (show(climb.top), contact.hold_max());
    if let (Limit::Unsteady { failed, of }, _) | (_, Limit::Unsteady { failed, of }) =
        (&reading.silent, &reading.beating)
    {
        let title = format!("{failed} of {of} holds failed, at no one age");
        let finding = Finding::new("unsteady", Severity::Error, title).because(
            "Two rounds agree that holds fail, and no timeout explains it. Look for a proxy that \
             reloads, an instance that crashes, or a network that drops connections.",
        );
        let failed = climb.holds.iter().filter(|hold| hold.ending != Ending::Answered);
        let earliest = failed.filter(|hold| !hold.was_turned_away()).map(|hold| hold.age).min();
        return (finding, time::safe_hold(earliest.unwrap_or_default().min(climb.top)));
    }
    if climb.top < hold_max {
        let title = format!("Holds of up to {top} get through, and no longer ones were tried");
        let detail = format!(
            "The gateway holds for up to {}. Leave out --max to test that.",
            show(hold_max)
        );
        return (Finding::new("untested_holds", Severity::Note, title).because(detail), climb.top);
    }
    (Finding::fine("cut", format!("Holds of up to {top} get through")), climb.top)
}

fn stream_cut(after: Duration, contact: &Contact) -> Finding {
    let title = format!("Holds with heartbeats are cut by {}", show(after));
    Finding::new("total_cut", Severity::Warning, title)
        .because(
            "A layer limits the whole time of a reply. Streams will reconnect that often, and \
             lose nothing. Keep holds shorter than this, even with heartbeats.",
        )
        .fixed_by(contact.sightings.fixes("total_cut"))
}

fn retries(attempts: usize, limit: Duration, contact: &Contact) -> Finding {
    let title = format!("A proxy repeats a GET that timed out, for {attempts} attempts in all");
    let seen = limit.saturating_mul(attempts.try_into().unwrap_or(u32::MAX));
    let detail = format!("So clients see the limit of {} as {}.", show(limit), show(seen));
    let finding = Finding::new("retries", Severity::Warning, title).because(detail);
    finding.fixed_by(contact.sightings.fixes("retries"))
}

fn ejection(time: Duration, contact: &Contact) -> Finding {
    let detail = format!(
        "After the cuts, every request was refused for {} or more, though the gateway stayed up.",
        show(time)
    );
    Finding::new("ejection", Severity::Warning, "A cut makes a proxy take the gateway for dead")
        .because(detail)
        .fixed_by(contact.sightings.fixes("ejection"))
}

fn turned_away(climb: &Climb) -> Option<Finding> {
    let holds: Vec<_> = climb.holds.iter().filter(|hold| hold.was_turned_away()).collect();
    let first = holds.first().filter(|_| climb.shunned_for.is_none())?;
    let title = format!("{} of {} holds did not get in", holds.len(), climb.holds.len());
    let detail = format!(
        "They were refused or queued on their way to the gateway; one got {}. Look for a limit on \
         connections or requests, or an address of the gateway that is down. `longhold \
         proxy-config` prints limits that fit.",
        first.reply.outcome()
    );
    Some(Finding::new("turned_away", Severity::Warning, title).because(detail))
}
