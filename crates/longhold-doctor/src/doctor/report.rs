//! The doctor's result, as JSON and for a terminal.

use std::time::Duration;

use console::style;
use longhold_protocol::printable;
use serde::Serialize;

use super::contact::Contact;
use super::cut::Cut;
use super::finding::Finding;
use super::ladder::{Climb, Ending, Hold};
use crate::terminal::{Page, Severity};
use crate::time::{millis, show};

#[derive(Serialize)]
pub struct Report {
    url: String,
    /// Whether the path is fit for the gateway's holds.
    pub fit: bool,
    safe_hold_ms: u64,
    cut: Option<Cut>,
    findings: Vec<Finding>,
    passed: Vec<Check>,
    untested: Vec<Check>,
    /// The platforms that left a header.
    layers: Vec<&'static str>,
    gateway_version: String,
    hold_max_ms: u64,
    tested_ms: u64,
    holds: Vec<HoldRecord>,
}

#[derive(Serialize)]
struct Check {
    id: &'static str,
    title: String,
}

#[derive(Serialize)]
struct HoldRecord {
    wait_ms: u64,
    heartbeat: bool,
    method: &'static str,
    ending: Ending,
    status: Option<u16>,
    took_ms: u64,
}

impl Report {
    pub(super) fn new(
        contact: &Contact,
        climb: &Climb,
        (cut, safe_hold): (Option<Cut>, Duration),
        mut checks: Vec<Finding>,
    ) -> Self {
        checks.sort_by_key(|check| (check.severity, check.id != "cut"));
        let mut take = |severity| {
            let taken = checks.extract_if(.., |check| check.severity == severity);
            taken.map(|Finding { id, title, .. }| Check { id, title }).collect()
        };
        let (passed, untested) = (take(Some(Severity::Fine)), take(None));
        let mut holds: Vec<_> = climb.holds.iter().map(HoldRecord::of).collect();
        holds.sort_by_key(|hold| hold.wait_ms);
        Self {
            url: contact.path.name().into(),
            fit: checks.iter().all(|check| check.severity != Some(Severity::Error)),
            safe_hold_ms: millis(safe_hold),
            cut,
            findings: checks,
            passed,
            untested,
            layers: contact.sightings.platforms().map(|platform| platform.id.as_str()).collect(),
            gateway_version: printable(&contact.report.version),
            hold_max_ms: millis(contact.hold_max()),
            tested_ms: millis(climb.top),
            holds,
        }
    }

    pub fn render(&self) -> String {
        let mut page = Page::default();
        page.heading(&format!("longhold {} at {}", self.gateway_version, self.url));
        self.draw_ladder(&mut page);
        for finding in &self.findings {
            self.draw_finding(finding, &mut page);
        }
        page.gap();
        self.passed.iter().for_each(|check| page.item(Severity::Fine, &check.title));
        for check in &self.untested {
            page.line(style(format!("- Not tested. {}", check.title)).dim().to_string());
        }
        page.gap();
        let safe = show(Duration::from_millis(self.safe_hold_ms));
        let verdict = match self.fit {
            true if self.tested_ms < self.hold_max_ms && self.cut.is_none() => {
                style("The path is fit, as far as it was tested.").green()
            }
            true => style("The path is fit for the gateway's holds.").green(),
            false => style("The path is not fit for the gateway's holds.").red(),
        };
        page.line(format!("{} Safe hold: {safe}.", verdict.bold()));
        page.finish()
    }

    /// A column for each length of hold, which fails if any hold of that length did.
    fn draw_ladder(&self, page: &mut Page) {
        let mut waits: Vec<_> = self.holds.iter().map(|hold| hold.wait_ms).collect();
        let label = |ms: u64| show(Duration::from_millis(ms)).replace(" s", "");
        waits.dedup_by_key(|ms| label(*ms));
        let row = |name: &str, heartbeat| {
            let mark = |wait: &u64| {
                let holds = self.holds.iter().filter(|hold| hold.heartbeat == heartbeat);
                let marks = holds
                    .filter(|hold| label(hold.wait_ms) == label(*wait))
                    .map(HoldRecord::severity);
                marks.min().map(Severity::mark).unwrap_or_default()
            };
            [name.to_owned()].into_iter().chain(waits.iter().map(mark)).collect()
        };
        let names = ["Seconds".into()].into_iter().chain(waits.iter().copied().map(label));
        page.table(&[names.collect(), row("Silent", false), row("Heartbeats", true)], |at| at > 0);
    }

    fn draw_finding(&self, finding: &Finding, page: &mut Page) {
        page.gap();
        let mark = finding.severity.map(Severity::mark).unwrap_or_default();
        page.line(format!("{mark} {}", style(&finding.title).bold()));
        page.paragraph("  ", &finding.detail);
        if let Some(cut) = self.cut.as_ref().filter(|_| finding.id == "cut") {
            page.gap();
            cut.evidence.iter().for_each(|fact| page.paragraph("  • ", fact));
        }
        finding.fixes.iter().for_each(|fix| page.code(&fix.place, &fix.text));
    }
}

impl HoldRecord {
    fn of(hold: &Hold) -> Self {
        Self {
            wait_ms: millis(hold.rung.wait),
            heartbeat: hold.rung.beats,
            method: if hold.rung.by_post { "POST" } else { "GET" },
            ending: if hold.was_turned_away() { Ending::TurnedAway } else { hold.ending },
            status: hold.reply.status,
            took_ms: millis(hold.reply.took),
        }
    }

    fn severity(&self) -> Severity {
        match self.ending {
            Ending::Answered => Severity::Fine,
            Ending::TurnedAway => Severity::Warning,
            _ => Severity::Error,
        }
    }
}
