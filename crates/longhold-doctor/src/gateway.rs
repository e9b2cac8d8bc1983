//! The gateway's settings that a proxy or a plan has to agree with.

use std::net::SocketAddr;
use std::time::Duration;

use longhold_server::Settings;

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
    pub fn of(settings: &Settings) -> Self {
        let bounds = settings.bounds();
        Self {
            listen: settings.listen(),
            prefix: settings.prefix().into(),
            has_tls: settings.certificate().is_some(),
            hold_base: bounds.hold_base,
            hold_max: bounds.hold_max,
            stream_heartbeat: bounds.stream_heartbeat,
            idle_timeout: bounds.idle_timeout,
            waiters: bounds.waiters,
            waiters_per_tenant: bounds.waiters_per_tenant,
            shorten_above: bounds.shorten_above,
            batch_bytes: bounds.batch_bytes,
            header_bytes: bounds.header_bytes,
        }
    }
}

#[cfg(test)]
impl Gateway {
    pub fn with(changes: &[(&str, &str)]) -> Self {
        let mut settings = Settings::default();
        for (key, value) in changes {
            settings.set(key, value).unwrap();
        }
        Self::of(&settings)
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
