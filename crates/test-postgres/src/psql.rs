//! A session that stays open, as an application's would.

use std::io::{BufRead, BufReader, PipeReader, Write};
use std::process::{Child, Stdio};

use crate::program;

const END: &str = "(end of the answer)";

pub struct Psql {
    child: Child,
    output: BufReader<PipeReader>,
}

impl Psql {
    pub fn open(url: &str) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut psql = program::command("psql");
        psql.args(["-XAtqw", "-d", url]).stdin(Stdio::piped());
        let child = psql.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        Self { child, output: BufReader::new(reader) }
    }

    /// Returns what was printed: a line for each row.
    #[track_caller]
    pub fn run(&mut self, statements: &str) -> String {
        self.try_run(statements).unwrap_or_else(|error| panic!("{statements}: {error}"))
    }

    pub fn try_run(&mut self, statements: &str) -> Result<String, String> {
        let input = self.child.stdin.as_mut().unwrap();
        // If psql has gone, its output says why.
        let _ = input.write_all(format!("{statements};\n\\echo {END}\n").as_bytes());
        let mut text = String::new();
        while !text.ends_with(&format!("{END}\n")) {
            if self.output.read_line(&mut text).unwrap() == 0 {
                return Err(text);
            }
        }
        let text = text[..text.len() - END.len() - 1].trim().to_owned();
        if text.contains("ERROR:") { Err(text) } else { Ok(text) }
    }

    #[track_caller]
    pub fn number(&mut self, select: &str) -> u64 {
        self.run(select).parse().unwrap()
    }
}

impl Drop for Psql {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
