//! The subcommands, as a person or a script runs them.

mod bench;
mod completions;
mod first_run;
mod publish;
mod serve;
mod settings;
mod tail;
mod token;
mod watch;
