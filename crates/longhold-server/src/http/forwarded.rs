//! What proxies say about the caller, believed only when a trusted one says it.

use std::net::{IpAddr, SocketAddr};

use crate::settings::{self, parse_prefix};

#[derive(Default)]
pub struct Forwarded<'a> {
    pub x_for: Vec<&'a [u8]>,
    pub x_host: Vec<&'a [u8]>,
    pub x_prefix: Vec<&'a [u8]>,
    /// RFC 7239's `Forwarded`, which counts where the others are missing.
    pub standard: Vec<&'a [u8]>,
}

pub fn is_trusted(address: IpAddr, server: &settings::Server) -> bool {
    server.trusted_proxies.iter().any(|network| network.contains(&address))
}

impl<'a> Forwarded<'a> {
    /// Each proxy appends the address that called it, so only the end of the list is sound:
    /// the caller is the last that is not a trusted proxy.
    pub fn caller(&self, peer: IpAddr, server: &settings::Server) -> IpAddr {
        let is_standard = self.x_for.is_empty();
        let hops = last_first(if is_standard { &self.standard } else { &self.x_for });
        let mut hops = hops.map(|hop| if is_standard { parameter(hop, "for") } else { Some(hop) });
        let mut caller = peer;
        while is_trusted(caller, server)
            && let Some(earlier) = hops.next().flatten().and_then(address)
        {
            caller = earlier;
        }
        caller
    }

    pub fn host(&self) -> Option<&'a [u8]> {
        let standard = || parameter(last_first(&self.standard).next()?, "host");
        last_first(&self.x_host).next().or_else(standard).map(str::as_bytes)
    }

    /// The path that the proxy took off the URL.
    pub fn prefix(&self) -> Option<String> {
        parse_prefix(last_first(&self.x_prefix).next()?).ok()
    }
}

/// An item that is not text comes out empty.
fn last_first<'a>(headers: &[&'a [u8]]) -> impl Iterator<Item = &'a str> {
    let items = headers.iter().rev().flat_map(|header| header.rsplit(|byte| *byte == b','));
    items.map(|item| str::from_utf8(item).unwrap_or_default().trim())
}

fn parameter<'a>(element: &'a str, wanted: &str) -> Option<&'a str> {
    let mut pairs = element.split(';').filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, it)| it.trim_matches('"'))
}

fn address(text: &str) -> Option<IpAddr> {
    let with_port = || text.parse::<SocketAddr>().ok().map(|address| address.ip());
    let address = text.trim_matches(['[', ']']).parse().ok().or_else(with_port)?;
    Some(address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::settings;

    fn caller(peer: &str, x_for: &[&str], standard: &[&str]) -> String {
        let server = settings(&[("server.trusted_proxies", "10.0.0.0/8, ::1")]).server;
        let forwarded = Forwarded {
            x_for: x_for.iter().map(|it| it.as_bytes()).collect(),
            standard: standard.iter().map(|it| it.as_bytes()).collect(),
            ..Forwarded::default()
        };
        forwarded.caller(peer.parse().unwrap(), &server).to_string()
    }

    #[test]
    fn the_caller_is_the_last_address_that_is_no_trusted_proxy() {
        assert_eq!(caller("192.0.2.9", &["192.0.2.1"], &[]), "192.0.2.9");
        assert_eq!(caller("10.0.0.1", &[], &[]), "10.0.0.1");
        assert_eq!(caller("::1", &["192.0.2.66, 192.0.2.1:80", "10.1.1.1"], &[]), "192.0.2.1");
        assert_eq!(caller("10.0.0.1", &["192.0.2.66, unknown, 10.0.0.2"], &[]), "10.0.0.2");
        assert_eq!(caller("10.0.0.1", &["192.0.2.1"], &["for=192.0.2.66"]), "192.0.2.1");
        let standard = r#"for=192.0.2.66, proto=https; For="[2001:db8::1]:443", for=10.0.0.2"#;
        assert_eq!(caller("10.0.0.1", &[], &[standard]), "2001:db8::1");
    }
}
