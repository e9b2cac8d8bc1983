//! Hosts as URLs and `Host` headers spell them: perhaps in brackets, and perhaps with a port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// Whether it can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    without_port(host).eq_ignore_ascii_case("localhost")
        || address(host).is_some_and(|address| address.to_canonical().is_loopback())
}

/// `None` for a name.
pub fn address(host: &str) -> Option<IpAddr> {
    without_port(host).trim_start_matches('[').trim_end_matches(']').parse().ok()
}

/// Gives a URL that has no scheme one under which no token crosses a network in the clear.
pub fn with_scheme(url: &str) -> String {
    let host = url.split(['/', '\\', '?', '#']).next().unwrap_or_default();
    match url.contains("://") {
        true => url.into(),
        false if is_loopback(host) => format!("http://{url}"),
        false => format!("https://{url}"),
    }
}

/// How this machine reaches a listener, which may be on every address.
pub fn reaching(mut listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => listener.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => listener.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    listener
}

fn without_port(host: &str) -> &str {
    match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_scheme_only_this_machine_is_called_in_the_clear() {
        for url in ["LocalHost:7117/live", "127.0.0.2", "[::1]:80", "[::ffff:127.0.0.1]"] {
            assert_eq!(with_scheme(url), format!("http://{url}"));
        }
        for url in ["example.com/localhost", "localhost.example.com", "localhost:1@example.com"] {
            assert_eq!(with_scheme(url), format!("https://{url}"));
        }
        assert_eq!(with_scheme("http://example.com"), "http://example.com");
    }
}
