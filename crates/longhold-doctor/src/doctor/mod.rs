//! `longhold doctor`: what the path to a gateway does to a long poll.

mod checks;
mod contact;
mod cut;
mod exchange;
mod finding;
mod ladder;
mod obstacle;
mod path;
mod probe;
mod progress;
mod report;
mod suspect;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use reqwest::Url;

use crate::time::{self, show};
use contact::Contact;
pub use contact::Credentials;
use cut::Reading;
use finding::Finding;
use ladder::{Climb, Ladder};
use path::Path;
pub use report::Report;

/// How far past `hold.max` the longest hold goes.
const OVERSHOOT_MAX: Duration = Duration::from_secs(2);
const TOP_MIN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// The longest hold to try [default: 2 s past the gateway's hold.max]
    #[arg(long, value_name = "SECONDS", value_parser = time::parse)]
    max: Option<Duration>,
    /// Check CORS for pages of this origin: a scheme, a host and any port
    #[arg(long, value_name = "ORIGIN", value_parser = parse_origin)]
    origin: Option<String>,
    /// Trust only the certificates in this PEM file: the server's own, or its authority's
    #[arg(long, value_name = "FILE")]
    pub certificate: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// An error means that the path could not be tested, and says nothing of its fitness.
pub async fn examine(
    url: &str,
    options: &Options,
    credentials: Credentials,
    tell: fn(&str),
) -> anyhow::Result<Report> {
    let path = Path::new(url, options.certificate.as_deref())?;
    let mut contact = Contact::make(path, &credentials, tell).await?;
    let top = longest_hold(options.max, &contact)?;
    contact.stay_for(Ladder::longest_run(top) * 2, &credentials)?;

    // These come first, since a proxy that cuts a hold may then shun the gateway for a while.
    let (mut findings, sends_gets) = checks::run(&mut contact, options.origin.as_deref()).await;

    let mut ladder = Ladder::new(top, contact.hold_max(), sends_gets);
    tell(&format!("Testing holds of up to {}.", show(top)));
    let mut climb = ladder.climb(&contact).await?;
    let mut reading = Reading::of(&climb);
    if reading.is_in_doubt() {
        tell("The first round leaves doubt, so here is a second.");
        ladder.focus(reading.bracket());
        climb = ladder.climb(&contact).await?;
        reading = Reading::of(&climb);
        findings.extend(reading.is_clean().then(Finding::passing_trouble));
    }
    ensure_tested(&climb, &reading)?;

    let (cut, safe_hold) = cut::explain(&reading, &climb, &contact, &mut findings);
    findings.push(checks::buffering(&climb, &contact));
    Ok(Report::new(&contact, &climb, (cut, safe_hold), findings))
}

fn longest_hold(asked: Option<Duration>, contact: &Contact) -> anyhow::Result<Duration> {
    let (hold_max, most) = (contact.hold_max(), Duration::from_millis(contact.report.wait_max_ms));
    let top = asked.unwrap_or((hold_max + (hold_max / 4).min(OVERSHOOT_MAX)).max(TOP_MIN));
    ensure!(
        (TOP_MIN..=most).contains(&top),
        "this gateway can be tested with holds of {} to {}; change --max",
        show(TOP_MIN),
        show(most)
    );
    Ok(top)
}

fn ensure_tested(climb: &Climb, reading: &Reading) -> anyhow::Result<()> {
    if climb.is_unreachable && !reading.has_timer() {
        bail!("the gateway stopped answering during the test; run it again once the gateway is up");
    }
    ensure!(
        !reading.is_untested(),
        "the longest holds were turned away before they reached the gateway; lift the limit on \
         connections or requests for this machine, and run the test again"
    );
    Ok(())
}

fn parse_origin(text: &str) -> Result<String, String> {
    let url = Url::parse(text.trim()).ok().filter(Url::has_host);
    url.filter(|url| url.username().is_empty() && url.password().is_none())
        .map(|url| format!("{}://{}", url.scheme(), url.authority()))
        .ok_or("expected an origin such as https://app.example.com".into())
}
