//! JSON lines from standard input.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// The largest event that a gateway can be set to take.
const LINE_BYTES_MAX: usize = 16 << 20;
/// Enough to tell a line that is too long.
const READ_BYTES_MAX: usize = LINE_BYTES_MAX + "\r\n".len() + 1;
/// How far reading runs ahead of publishing.
const AHEAD_LINES: usize = 2048;
const AHEAD_BYTES: usize = 2 * LINE_BYTES_MAX;

pub struct Line {
    /// From 1, counting blank lines.
    pub number: u64,
    pub json: Box<RawValue>,
    _room: OwnedSemaphorePermit,
}

/// Reads on a thread of its own. An error is the last item.
pub fn from_stdin() -> mpsc::Receiver<anyhow::Result<Line>> {
    let (lines, receiver) = mpsc::channel(AHEAD_LINES);
    let runtime = tokio::runtime::Handle::current();
    let room = Arc::new(Semaphore::new(AHEAD_BYTES));
    std::thread::spawn(move || {
        let read = read_each(io::stdin(), |number, json| {
            let needed = Arc::clone(&room).acquire_many_owned(json.get().len() as u32);
            let line = Line { number, json, _room: runtime.block_on(needed)? };
            lines.blocking_send(Ok(line)).map_err(|_| anyhow!("publishing has stopped"))
        });
        if let Err(error) = read {
            let _ = lines.blocking_send(Err(error));
        }
    });
    receiver
}

fn read_each(
    input: impl Read,
    mut each: impl FnMut(u64, Box<RawValue>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    const UNREADABLE: &str = "cannot read standard input";
    let mut input = BufReader::with_capacity(64 << 10, input);
    // One byte tells, since neither occurs in UTF-8. Waiting for more would hold up a short line.
    let utf16: Option<fn([u8; 2]) -> u16> = match input.fill_buf().context(UNREADABLE)? {
        [0xff, ..] => Some(u16::from_le_bytes),
        [0xfe, ..] => Some(u16::from_be_bytes),
        _ => None,
    };
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        match utf16 {
            Some(unit) => read_utf16_line(&mut input, unit, &mut bytes),
            None => {
                input.by_ref().take(READ_BYTES_MAX as u64).read_until(b'\n', &mut bytes).map(drop)
            }
        }
        .context(UNREADABLE)?;
        if bytes.is_empty() {
            break;
        }
        if let Some(json) = parse(&bytes).with_context(|| format!("line {number}"))? {
            each(number, json)?;
        }
    }
    Ok(())
}

/// Converts to UTF-8. Whatever is not valid UTF-16 comes out as a byte that is not valid either.
fn read_utf16_line(
    input: &mut impl BufRead,
    unit: fn([u8; 2]) -> u16,
    line: &mut Vec<u8>,
) -> io::Result<()> {
    const INVALID: u8 = 0xff;
    let mut units = Vec::new();
    while units.last() != Some(&u16::from(b'\n'))
        && units.len() < READ_BYTES_MAX
        && !input.fill_buf()?.is_empty()
    {
        let mut pair = [0; 2];
        match input.read_exact(&mut pair) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => line.push(INVALID),
            read => units.push(read.map(|()| unit(pair))?),
        }
    }
    line.extend(String::from_utf16(&units).map_or(vec![INVALID], String::into_bytes));
    Ok(())
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> anyhow::Result<Option<Box<RawValue>>> {
    if line.len() >= READ_BYTES_MAX {
        bail!("over 16 MiB, which no gateway takes; publish a reference to the content instead");
    }
    let text =
        str::from_utf8(line).map_err(|_| anyhow!("not UTF-8 or UTF-16; convert the input"))?;
    // Each of several files joined together may begin with a byte order mark.
    let text = text.trim_start_matches('\u{feff}').trim_end();
    if text.is_empty() {
        return Ok(None);
    }
    serde_json::from_str(text).map(Some).map_err(|fault| {
        anyhow!(
            "not valid JSON at column {}; put one JSON value on each line \
             (`jq -c .` does that for JSON, and `jq -R .` for plain text)",
            fault.column()
        )
    })
}
