//! The gateway's settings that a proxy or a plan has to agree with.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use longhold_server::{Settings, parse_duration};

pub struct Gateway {
    pub listen: SocketAddr,
    pub prefix: String,
    pub has_tls: bool,
    pub hold_base: Duration,
    pub hold_max: Duration,
    pub stream_heartbeat: Duration,
    pub idle_timeout: Duration,
    pub waiters: u64,
    pub waiters_per_tenant: u64,
    pub shorten_above: f64,
    pub batch_bytes: u64,
    pub header_bytes: u64,
}

impl Gateway {
    pub fn of(settings: &Settings) -> anyhow::Result<Self> {
        let listing = Listing(format!("{settings:#?}"));
        Ok(Self {
            listen: settings.listen(),
            prefix: settings.prefix().into(),
            has_tls: settings.certificate().is_some(),
            hold_base: listing.time("hold", "base")?,
            hold_max: listing.time("hold", "max")?,
            stream_heartbeat: listing.time("stream", "heartbeat")?,
            idle_timeout: listing.time("server", "idle_timeout")?,
            waiters: listing.value("limits", "waiters")?,
            waiters_per_tenant: listing.value("limits", "waiters_per_tenant")?,
            shorten_above: listing.value("pressure", "shorten_above")?,
            batch_bytes: listing.value("limits", "batch_bytes")?,
            header_bytes: listing.value("limits", "header_bytes")?,
        })
    }
}

/// `Settings` as it prints itself, a key to a line. It has no getters for these keys.
struct Listing(String);

impl Listing {
    fn value<T: FromStr>(&self, section: &str, key: &str) -> anyhow::Result<T> {
        let (heading, label) = (format!("    {section}: "), format!("        {key}: "));
        let mut lines = self.0.lines().skip_while(|line| !line.starts_with(&heading));
        let text = lines.find_map(|line| line.strip_prefix(&label)?.strip_suffix(','));
        text.and_then(|it| it.parse().ok()).with_context(|| format!("cannot read {section}.{key}"))
    }

    fn time(&self, section: &str, key: &str) -> anyhow::Result<Duration> {
        parse_duration(&self.value::<String>(section, key)?, "0s", "24h")
            .map_err(anyhow::Error::msg)
    }
}

#[cfg(test)]
impl Gateway {
    pub fn with(changes: &[(&str, &str)]) -> Self {
        let mut settings = Settings::default();
        for (key, value) in changes {
            settings.set(key, value).unwrap();
        }
        Self::of(&settings).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_the_gateways_own() {
        let changes = [("hold.base", "750ms"), ("hold.max", "1500ms"), ("limits.waiters", "9")];
        let gateway = Gateway::with(&changes);
        assert_eq!((gateway.hold_base.as_millis(), gateway.hold_max.as_millis()), (750, 1500));
        assert_eq!((gateway.waiters, gateway.waiters_per_tenant), (9, 100_000));
        assert_eq!((gateway.idle_timeout.as_secs(), gateway.shorten_above), (3900, 0.8));
    }
}
