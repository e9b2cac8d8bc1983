//! Merging and comparing JSON as text, so that numbers and the order of keys survive.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// By decoded name: the name as it was written, and the value.
type Members<'a> = IndexMap<Cow<'a, str>, (&'a RawValue, &'a RawValue)>;

pub fn is_object(json: &RawValue) -> bool {
    json.get().starts_with('{')
}

/// RFC 7396. The depth is that of `patch`, which has been checked.
pub fn merge(target: Option<&RawValue>, patch: &RawValue) -> Box<RawValue> {
    let mut text = String::new();
    write_merged(target, patch, &mut text);
    RawValue::from_string(text).expect("it is put together from valid JSON")
}

fn write_merged(target: Option<&RawValue>, patch: &RawValue, out: &mut String) {
    let Some(changes) = members(patch) else { return out.push_str(patch.get()) };
    let old = target.and_then(members).unwrap_or_default();
    let added = changes.iter().filter(|(name, _)| !old.contains_key(*name));
    let mut separator = "";
    out.push('{');
    for (name, (spelling, value)) in old.iter().chain(added) {
        let change = changes.get(name).map(|(_, change)| *change);
        if change.is_some_and(|change| change.get() == "null") {
            continue;
        }
        out.extend([std::mem::replace(&mut separator, ","), spelling.get(), ":"]);
        match change {
            Some(change) => write_merged(old.get(name).map(|(_, value)| *value), change, out),
            None => out.push_str(value.get()),
        }
    }
    out.push('}');
}

fn members(json: &RawValue) -> Option<Members<'_>> {
    serde_json::Deserializer::from_str(json.get()).deserialize_map(MembersVisitor).ok()
}

struct MembersVisitor;

impl<'a> Visitor<'a> for MembersVisitor {
    type Value = Members<'a>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut members = Members::new();
        while let Some((spelling, value)) = map.next_entry::<&RawValue, _>()? {
            // A name with half of a surrogate pair cannot be decoded, and stands for itself.
            let name = serde_json::from_str(spelling.get()).unwrap_or(spelling.get().into());
            members.insert(name, (spelling, value));
        }
        Ok(members)
    }
}

/// Whether the two differ in nothing but white space.
pub fn is_same(a: &RawValue, b: &RawValue) -> bool {
    significant(a).eq(significant(b))
}

fn significant(json: &RawValue) -> impl Iterator<Item = u8> {
    let (mut in_string, mut is_escaped) = (false, false);
    json.get().bytes().filter(move |byte| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    })
}
