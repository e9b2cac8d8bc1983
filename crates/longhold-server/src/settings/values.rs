//! Reading each kind of value from text.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use longhold_protocol::quoted;

use super::{Secret, StoreKind};

const SECRET_BYTES_MIN: usize = 32;
const URL_BYTES_MAX: usize = 2048;

/// The error says what is wrong with the value, and what would be right.
pub type Parsed<T> = Result<T, String>;

fn expected(text: &str, what: &str) -> String {
    format!("expected {what}, found {}", quoted(text))
}

pub fn count(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    let number = text.trim().replace('_', "").parse().ok().filter(|found| range.contains(found));
    let what = || format!("a whole number from {} to {}", range.start(), range.end());
    number.ok_or_else(|| expected(text, &what()))
}

pub fn size(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    let size: ByteSize =
        text.trim().parse().map_err(|_| expected(text, "a size such as 4096, 256KiB or 10GiB"))?;
    match usize::try_from(size.as_u64()) {
        Ok(bytes) if range.contains(&bytes) => Ok(bytes),
        Ok(bytes) if bytes < *range.start() => {
            Err(expected(text, &format!("at least {}", ByteSize(*range.start() as u64))))
        }
        _ => Err(expected(text, &format!("at most {}", ByteSize(*range.end() as u64)))),
    }
}

/// The bounds are spelt as durations too, so that the message shows them as people write them.
pub fn duration(text: &str, least: &str, most: &str) -> Parsed<Duration> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("{} could be minutes or months; write min or months", quoted(text)));
    }
    let read = |text: &str| humantime::parse_duration(&text.trim().to_lowercase()).ok();
    let found = read(text)
        .ok_or_else(|| expected(text, "a time with its unit, such as 500ms, 25s, 10m or 24h"))?;
    if !(read(least)..=read(most)).contains(&Some(found)) {
        return Err(expected(text, &format!("a time from {least} to {most}")));
    }
    Ok(found)
}

pub fn flag(text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(expected(text, "true or false")),
    }
}

pub fn address(text: &str) -> Parsed<SocketAddr> {
    if let Ok(port) = text.trim().parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.trim().to_socket_addrs().into_iter().flatten();
    let what = "an address and a port, such as 127.0.0.1:7117, 0.0.0.0:7117 or [::1]:7117";
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| expected(text, what))
}

// The value is not shown: it may be a database URL with a password in it.
pub fn store_kind(text: &str) -> Parsed<StoreKind> {
    match text.trim().to_ascii_lowercase().as_str() {
        "sqlite" => Ok(StoreKind::Sqlite),
        "memory" => Ok(StoreKind::Memory),
        _ => Err("expected sqlite or memory".into()),
    }
}

pub fn folder(text: &str) -> Parsed<PathBuf> {
    let path = text.trim();
    if path.is_empty() || path.contains(char::is_control) {
        return Err(expected(text, "a folder (in TOML, put a Windows path in 'single quotes')"));
    }
    Ok(path.into())
}

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        // A line break at the end comes from the file that the secret was kept in.
        let secret = text.trim_end_matches(['\r', '\n']);
        if secret.len() < SECRET_BYTES_MIN {
            return Err(format!(
                "the secret has {} bytes and needs at least {SECRET_BYTES_MIN}; \
                 `openssl rand -hex 32` makes a good one",
                secret.len()
            ));
        }
        Ok(Self(secret.into()))
    }
}

pub fn url(text: &str) -> Parsed<String> {
    let url = text.trim();
    let lower = url.to_ascii_lowercase();
    let rooted = ["/", "http://", "https://"].iter().any(|start| lower.starts_with(start));
    let plain = !url.contains(|c: char| c.is_whitespace() || c.is_control());
    if !rooted || !plain || url.len() > URL_BYTES_MAX {
        return Err(expected(text, "a URL that starts with https://, http:// or /"));
    }
    Ok(url.into())
}
