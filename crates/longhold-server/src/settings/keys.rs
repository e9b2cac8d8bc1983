//! The name of every setting, and how its text is read. Flags, variables and the file all
//! come through here.

use longhold_protocol::quoted;

use super::values::{Parsed, address, count, duration, flag, folder, size, store_kind, url};
use super::{KIB, MIB, Settings};
use crate::Error;

type Setter = fn(&mut Settings, &str) -> Parsed<()>;

/// Each setting is named after its field.
macro_rules! keys {
    ($text:ident; $($section:ident . $key:ident = $value:expr;)+) => {
        &[$((concat!(stringify!($section), ".", stringify!($key)), |settings, $text| {
            settings.$section.$key = $value;
            Ok(())
        })),+]
    };
}

const KEYS: &[(&str, Setter)] = keys! { text;
    server.listen = address(text)?;
    server.threads = Some(count(text, 1..=1024)?);
    server.header_timeout = duration(text, "1ms", "1h")?;
    server.body_timeout = duration(text, "1ms", "1h")?;
    server.write_timeout = duration(text, "1ms", "1h")?;
    server.idle_timeout = duration(text, "1s", "24h")?;
    store.kind = store_kind(text)?;
    store.data = folder(text)?;
    auth.enabled = flag(text)?;
    auth.secret = Some(text.parse()?);
    hold.base = duration(text, "1ms", "1h")?;
    hold.jitter = duration(text, "0s", "1h")?;
    hold.max = duration(text, "1ms", "1h")?;
    limits.waiters = count(text, 1..=100_000_000)?;
    limits.waiters_per_user = count(text, 1..=100_000_000)?;
    limits.waiters_per_tenant = count(text, 1..=100_000_000)?;
    limits.channels_per_poll = count(text, 1..=100_000)?;
    limits.event_bytes = size(text, 1..=16 * MIB)?;
    limits.batch_events = count(text, 1..=100_000)?;
    limits.batch_bytes = size(text, KIB..=256 * MIB)?;
    limits.header_bytes = size(text, KIB..=MIB)?;
    limits.reply_bytes = size(text, 1..=256 * MIB)?;
    limits.queue_bytes = size(text, KIB..=1024 * MIB)?;
    limits.tail_bytes = size(text, 0..=usize::MAX)?;
    retention.age = duration(text, "1ms", "100years")?;
    retention.bytes = Some(size(text, 1..=usize::MAX)? as u64);
    retention.snapshot_url = Some(url(text)?);
};

impl Settings {
    /// Sets one setting from its text, as in `set("hold.base", "20s")`.
    pub fn set(&mut self, key: &str, value: &str) -> Result<&mut Self, Error> {
        self.apply(key, value).map_err(Error::Settings)?;
        Ok(self)
    }

    pub(super) fn apply(&mut self, key: &str, value: &str) -> Parsed<()> {
        let (name, set) = find(key).ok_or_else(|| unknown(key))?;
        set(self, value).map_err(|fault| format!("{name}: {fault}"))
    }
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|(name, _)| *name)
}

pub(super) fn is_known(key: &str) -> bool {
    find(key).is_some()
}

fn find(key: &str) -> Option<(&'static str, Setter)> {
    let key = key.replace('-', "_");
    KEYS.iter().copied().find(|(name, _)| name.eq_ignore_ascii_case(&key))
}

pub(super) fn unknown(key: &str) -> String {
    format!("unknown setting {}; did you mean {}?", quoted(key), nearest(key))
}

/// The setting most like `key`, which may also lack its section or stand in the wrong one.
pub(super) fn nearest(key: &str) -> &'static str {
    let key = key.to_ascii_lowercase();
    let last_part = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
    let distance = |name: &&str| {
        let whole = strsim::damerau_levenshtein(name, &key);
        let moved = 1 + 2 * strsim::damerau_levenshtein(&last_part(name), &last_part(&key));
        whole.min(moved)
    };
    names().min_by_key(distance).unwrap_or_default()
}
