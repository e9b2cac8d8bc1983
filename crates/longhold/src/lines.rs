//! JSON lines from standard input.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// The largest event that a gateway can be set to take.
const LINE_BYTES_MAX: usize = 16 << 20;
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
    let mut input = as_utf8(input).context("cannot read standard input")?;
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let read = input.by_ref().take(LINE_BYTES_MAX as u64 + 3).read_until(b'\n', &mut bytes);
        if read.context("cannot read standard input")? == 0 {
            break;
        }
        if let Some(json) = parse(&bytes).with_context(|| format!("line {number}"))? {
            each(number, json)?;
        }
    }
    Ok(())
}

/// The decoder waits for three bytes, more than a short first line has. So it is used only for
/// what begins as UTF-16 does.
fn as_utf8<'a>(input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut input = BufReader::with_capacity(64 << 10, input);
    Ok(match input.fill_buf()? {
        [0xfe | 0xff, ..] => {
            let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input);
            Box::new(BufReader::new(decoded))
        }
        _ => Box::new(input),
    })
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> anyhow::Result<Option<Box<RawValue>>> {
    if line.len() > LINE_BYTES_MAX + "\r\n".len() {
        bail!("over 16 MiB, which no gateway takes; publish a reference to the content instead");
    }
    let text = str::from_utf8(line).map_err(|_| anyhow!("not UTF-8; convert the input to that"))?;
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
