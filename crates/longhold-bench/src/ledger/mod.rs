//! What was published, what each reader should therefore get, and what it got.
//!
//! A channel has one publish in flight at a time, so its events' numbers are their order.

use std::ops::Range;
use std::time::Instant;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::payload::{Payloads, Stamp};

/// For each reader. An event from a gap beyond these counts as repeated, should it come late.
const GAPS_MAX: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub published: u64,
    pub delivered: u64,
    pub lost: u64,
    pub repeated: u64,
    pub out_of_order: u64,
    pub wrong: u64,
}

impl Tally {
    /// `None` if nothing went wrong.
    pub fn faults(&self) -> Option<String> {
        let Self { lost, repeated, out_of_order, wrong, .. } = self;
        (lost + repeated + out_of_order + wrong > 0).then(|| {
            format!("{lost} lost, {repeated} repeated, {out_of_order} out of order, {wrong} wrong")
        })
    }
}

/// One event of a reply. Nchan gives only the data.
pub struct Delivery<'a> {
    pub id: Option<&'a str>,
    pub channel: Option<&'a str>,
    pub data: &'a [u8],
}

/// What a reader asks for, and the channels that this comes to.
#[derive(Clone)]
pub struct Selection {
    pub patterns: Vec<String>,
    pub channels: Range<usize>,
}

/// How far one reader has come.
pub struct Position {
    channels: Range<usize>,
    next: Vec<u64>,
    gaps: Vec<(usize, Range<u64>)>,
    last_id: String,
}

impl Position {
    pub fn at_start(channels: Range<usize>) -> Self {
        Self { next: vec![0; channels.len()], channels, gaps: Vec::new(), last_id: String::new() }
    }

    /// The events that it has seen or gone past.
    pub fn passed(&self) -> u64 {
        self.next.iter().sum()
    }

    /// Whether the event was missing until now.
    fn fill_gap(&mut self, Stamp { channel, number, .. }: Stamp) -> bool {
        let found = self.gaps.iter().position(|gap| gap.0 == channel && gap.1.contains(&number));
        let Some(index) = found else { return false };
        let (_, gap) = self.gaps.swap_remove(index);
        let rest = [gap.start..number, number + 1..gap.end];
        self.gaps.extend(rest.into_iter().filter(|it| !it.is_empty()).map(|it| (channel, it)));
        self.gaps.truncate(GAPS_MAX);
        true
    }
}

struct Channel {
    name: String,
    sent: u64,
    acknowledged: u64,
    followers: u64,
}

pub struct Ledger {
    stem: String,
    began: Instant,
    pub payloads: Payloads,
    channels: Vec<Channel>,
    tally: Tally,
    expected: u64,
    /// Events that a reader has gone past without getting them.
    skipped: u64,
    /// In microseconds, from when an event was due until a waiter had it.
    pub latencies: Histogram<u64>,
    pub last_delivery: Instant,
}

impl Ledger {
    pub fn new(stem: String, event_bytes: usize) -> Self {
        Self {
            stem,
            began: Instant::now(),
            payloads: Payloads::new(event_bytes),
            channels: Vec::new(),
            tally: Tally::default(),
            expected: 0,
            skipped: 0,
            latencies: Histogram::new(3).expect("three digits are within its range"),
            last_delivery: Instant::now(),
        }
    }

    /// New channels, and the prefix that selects just those.
    pub fn add_channels(&mut self, count: usize) -> Selection {
        let channels = self.channels.len()..self.channels.len() + count;
        let group = format!("{}{}:", self.stem, channels.start);
        self.channels.extend((0..count).map(|index| Channel {
            name: format!("{group}{index}:e"),
            sent: 0,
            acknowledged: 0,
            followers: 0,
        }));
        Selection { patterns: vec![format!("{group}*")], channels }
    }

    pub fn name(&self, channel: usize) -> &str {
        &self.channels[channel].name
    }

    pub fn by_name(&self, channels: Range<usize>) -> Selection {
        let patterns = channels.clone().map(|channel| self.name(channel).into()).collect();
        Selection { patterns, channels }
    }

    /// Selects one channel by a prefix that no other has.
    pub fn by_prefix(&self, channel: usize) -> Selection {
        let prefix = self.name(channel).trim_end_matches('e');
        Selection { patterns: vec![format!("{prefix}*")], channels: channel..channel + 1 }
    }

    /// Appends the data of the channel's next event to `text`.
    pub fn write_event(&mut self, channel: usize, due: Instant, text: &mut String) {
        let number = self.channels[channel].sent;
        self.channels[channel].sent += 1;
        self.payloads.write(Stamp { channel, number, due_micros: self.micros(due) }, text);
    }

    pub fn acknowledge(&mut self, channel: usize) {
        self.channels[channel].acknowledged += 1;
        self.expected += self.channels[channel].followers;
        self.tally.published += 1;
    }

    pub fn stored(&self, channels: Range<usize>) -> u64 {
        self.channels[channels].iter().map(|channel| channel.acknowledged).sum()
    }

    /// A reader that must get all that these channels have, and ever will have.
    pub fn follow(&mut self, channels: Range<usize>) -> Position {
        self.expect(self.stored(channels.clone()));
        self.channels[channels.clone()].iter_mut().for_each(|channel| channel.followers += 1);
        Position::at_start(channels)
    }

    pub fn expect(&mut self, deliveries: u64) {
        self.expected += deliveries;
    }

    /// `arrived` is given for a live delivery, whose latency counts.
    pub fn receive(&mut self, reader: &mut Position, event: &Delivery, arrived: Option<Instant>) {
        let Some(stamp) = self.payloads.read(event.data).filter(|stamp| {
            reader.channels.contains(&stamp.channel)
                && stamp.number < self.channels[stamp.channel].sent
                && event.channel.is_none_or(|name| name == self.name(stamp.channel))
        }) else {
            self.tally.wrong += 1;
            return;
        };
        let next = &mut reader.next[stamp.channel - reader.channels.start];
        if stamp.number >= *next {
            if stamp.number > *next && reader.gaps.len() < GAPS_MAX {
                reader.gaps.push((stamp.channel, *next..stamp.number));
            }
            self.skipped += stamp.number - *next;
            *next = stamp.number + 1;
            // Only ids show the order of events in different channels.
            if let Some(id) = event.id {
                self.tally.out_of_order += u64::from(id <= reader.last_id.as_str());
                id.clone_into(&mut reader.last_id);
            }
        } else if reader.fill_gap(stamp) {
            self.skipped -= 1;
            self.tally.out_of_order += 1;
        } else {
            self.tally.repeated += 1;
            return;
        }
        self.tally.delivered += 1;
        if let Some(arrived) = arrived {
            self.last_delivery = arrived;
            // It grows to hold any value.
            let _ = self.latencies.record(self.micros(arrived).saturating_sub(stamp.due_micros));
        }
    }

    /// Whether no delivery is still to be waited for.
    pub fn is_settled(&self) -> bool {
        self.tally.delivered + self.skipped >= self.expected
    }

    /// Counts as lost only what a reader has gone past.
    pub fn so_far(&self) -> Tally {
        Tally { lost: self.skipped, ..self.tally }
    }

    /// Also counts what has not come yet.
    pub fn give_up(&mut self) {
        self.skipped = self.skipped.max(self.expected.saturating_sub(self.tally.delivered));
    }

    fn micros(&self, time: Instant) -> u64 {
        time.duration_since(self.began).as_micros() as u64
    }
}

#[cfg(test)]
mod tests;
