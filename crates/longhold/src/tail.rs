//! `longhold tail`

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use longhold_client::Error;
use longhold_protocol::{Access, After, ApiError, Cursor, ErrorCode, Event, Pattern, decode_text};

use crate::options::Remote;
use crate::{block_on, note};

const CURSOR_FILE_BYTES_MAX: u64 = 4096;

#[derive(clap::Args)]
#[command(after_help = "Exits with 3 if events after the cursor are gone.")]
pub struct Args {
    /// The channels; a final * matches a prefix [default: all that the token may read]
    #[arg(value_name = "CHANNEL", value_delimiter = ',')]
    channels: Vec<Pattern>,
    /// Where to begin: start, now, or a cursor. A saved cursor wins over this
    #[arg(long, value_name = "CURSOR", default_value_t)]
    after: After,
    /// Resume from this file, and save the cursor there after printing
    #[arg(long, value_name = "FILE")]
    cursor_file: Option<PathBuf>,
    /// Exit on reaching the end of the log
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug)]
pub struct CursorExpired(ApiError);

impl fmt::Display for CursorExpired {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} ({})\nTo go on regardless, remove any cursor file and pass --after start or now.",
            self.0,
            self.0.snapshot_url.as_deref().unwrap_or_default()
        )
    }
}

impl std::error::Error for CursorExpired {}

pub fn run(args: Args) -> anyhow::Result<()> {
    block_on(follow(&args))
}

async fn follow(args: &Args) -> anyhow::Result<()> {
    let mut access = Access::default();
    access.subscribe.clone_from(&args.channels);
    if args.channels.is_empty() {
        access.subscribe.push(Pattern::everything());
    }
    let mut client = args.remote.client(access)?;
    if args.no_follow {
        client = client.with_patience(std::time::Duration::from_secs(10));
    }
    let explain = |error| match error {
        Error::Refused(error) if error.code == ErrorCode::CursorExpired => {
            CursorExpired(error).into()
        }
        other => args.remote.explain(other),
    };

    let file = args.cursor_file.as_deref();
    let mut saved = file.map(load).transpose()?.flatten();
    if let (Some(saved), After::Cursor(_)) = (saved, args.after) {
        note(format_args!("Resuming from the saved cursor {saved}, and not from --after."));
    }
    let mut follower = client.follow(args.channels.clone(), saved.map_or(args.after, After::from));
    // The first page does not wait, so that "now" is saved before anything can interrupt.
    let mut page = follower.ready_page().await.map_err(explain)?;
    loop {
        match print(&page.events) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            printed => printed.context("cannot write to standard output")?,
        }
        if let Some(file) = file
            && saved.replace(page.next_cursor) != Some(page.next_cursor)
        {
            save(file, page.next_cursor)
                .with_context(|| format!("cannot save the cursor in {}", file.display()))?;
        }
        page = match (args.no_follow, page.more) {
            (true, false) => return Ok(()),
            (true, true) => follower.ready_page().await,
            (false, _) => follower.next_page().await,
        }
        .map_err(explain)?;
    }
}

fn print(events: &[Event]) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    for event in events {
        let mut line = serde_json::to_vec(event)?;
        // JSON has raw line breaks only as white space, so dropping them changes no value.
        line.retain(|byte| !matches!(byte, b'\r' | b'\n'));
        line.push(b'\n');
        out.write_all(&line)?;
    }
    out.flush()
}

/// `None` if the file is missing or blank.
fn load(file: &Path) -> anyhow::Result<Option<Cursor>> {
    let mut bytes = Vec::new();
    match File::open(file).and_then(|it| it.take(CURSOR_FILE_BYTES_MAX).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", file.display()))?,
    };
    let text = decode_text(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes));
    let cursor = Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose();
    cursor.map_err(|fault| anyhow!("{}: {fault}, or remove the file", file.display()))
}

/// Replaces the file in one step, so that a crash leaves the old cursor or the new.
fn save(file: &Path, cursor: Cursor) -> io::Result<()> {
    let file = fs::canonicalize(file).or_else(|_| std::path::absolute(file))?;
    if fs::metadata(&file).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("that is not a regular file"));
    }
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    writeln!(draft, "{cursor}")?;
    draft.as_file().sync_all()?;
    draft.persist(&file)?;
    Ok(())
}
