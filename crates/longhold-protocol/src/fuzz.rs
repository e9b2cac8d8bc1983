//! The parsers against the manual's rules, written a second time.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{After, Channel, Cursor, InvalidValue, Key, Pattern};

const MESSAGE_BYTES_MAX: usize = 1024;

/// A value survives its text and its JSON, and a refusal is one short line.
fn parse<T>(text: &str) -> Option<T>
where
    T: FromStr<Err = InvalidValue> + Debug + Display + PartialEq + Serialize + DeserializeOwned,
{
    let parsed = text.parse::<T>();
    assert_eq!(serde_json::from_value::<T>(json!(text)).ok().as_ref(), parsed.as_ref().ok());
    match &parsed {
        Ok(value) => {
            assert_eq!(value.to_string().parse::<T>(), parsed);
            assert_eq!(json!(value), json!(value.to_string()));
        }
        Err(InvalidValue(message)) => {
            assert!(message.len() <= MESSAGE_BYTES_MAX && !message.contains(char::is_control));
        }
    }
    parsed.ok()
}

fn is_cursor(text: &str) -> bool {
    let fits = |(index, byte): (usize, u8)| match index {
        16 => byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.len() == 33 && text.bytes().enumerate().all(fits)
}

/// An input is cursors, separated by commas.
#[test]
fn fuzz_cursor() {
    test_fuzzer::check("cursor", |input| {
        let mut cursors = Vec::new();
        for text in String::from_utf8_lossy(input).split(',') {
            let spelling = |text: &str| is_cursor(text).then(|| text.to_ascii_lowercase());
            let cursor = parse::<Cursor>(text);
            assert_eq!(cursor.map(|it| it.to_string()), spelling(text));
            cursors.extend(cursor);

            let word = text.trim().to_ascii_lowercase();
            let after = spelling(&word).or(matches!(&*word, "start" | "now").then_some(word));
            assert_eq!(parse::<After>(text).map(|it| it.to_string()), after);
        }
        for [a, b] in cursors.array_windows() {
            assert_eq!(a.to_string().cmp(&b.to_string()), a.cmp(b));
        }
    });
}

/// An input is names, one on each line.
#[test]
fn fuzz_channel() {
    test_fuzzer::check("channel", |input| {
        let is_control = |it: char| matches!(it, '\0'..='\x1f' | '\x7f'..='\u{9f}');
        let fits = |text: &str| text.len() < 256 && !text.contains(is_control);
        let is_name = |text: &str| fits(text) && !text.contains('/') && !"..".starts_with(text);
        let is_stem = |text: &str| {
            fits(text) && !text.contains(char::is_whitespace) && !text.contains(['/', ',', '*'])
        };
        let (mut channels, mut patterns) = (Vec::new(), Vec::new());
        for text in String::from_utf8_lossy(input).split('\n').take(8) {
            let is_channel = is_name(text) && is_stem(text);
            let is_pattern = is_channel || text.strip_suffix('*').is_some_and(is_stem);
            let (channel, pattern) = (parse::<Channel>(text), parse::<Pattern>(text));
            let kept = |is_good: bool| is_good.then(|| text.to_owned());
            assert_eq!(channel.as_ref().map(Channel::to_string), kept(is_channel));
            assert_eq!(pattern.as_ref().map(Pattern::to_string), kept(is_pattern));
            assert_eq!(parse::<Key>(text).map(|it| it.to_string()), kept(is_name(text)));
            channels.extend(channel);
            patterns.extend(pattern);
        }
        for grant in &patterns {
            for channel in &channels {
                assert_eq!(grant.matches(channel.as_str()), grant.covers(&channel.clone().into()));
            }
            // A grant covers what is asked for exactly if it matches the least, and two longer.
            for asked in &patterns {
                let names = ["", "x", "y"].map(|end| asked.to_string().replace('*', end));
                assert!(names.iter().all(|name| asked.matches(name)));
                assert_eq!(grant.covers(asked), names.iter().all(|name| grant.matches(name)));
            }
        }
    });
}
