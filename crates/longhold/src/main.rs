//! The `longhold` command.

mod backup;
mod bench;
mod completions;
mod demo;
mod doctor;
mod options;
mod plan;
mod postgres;
mod proxy_config;
mod publish;
mod serve;
mod tail;
mod token;
mod watch;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A long-polling event gateway that never loses an event silently.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve a page that shows live updates and their recovery
    Demo(demo::Args),
    /// Run the gateway
    Serve(serve::Args),
    /// Publish one event, or one for each line of standard input
    Publish(publish::Args),
    /// Print events as JSON lines, and wait for more
    Tail(tail::Args),
    /// Follow a job until it is done or has failed
    Watch(watch::Args),
    /// Print a token signed with the local secret
    Token(token::Args),
    /// Copy the data folder, even while a gateway is serving it
    Backup(backup::Args),
    /// Print the PostgreSQL schema, or move a SQLite log there
    #[command(subcommand)]
    Postgres(postgres::Args),
    /// Find what cuts, buffers or caches polls on the way to a gateway
    Doctor(doctor::Args),
    /// Print a proxy's configuration that agrees with the gateway's settings
    ProxyConfig(proxy_config::Args),
    /// Check a stack of timeouts, or work out the capacity that clients need
    Plan(plan::Args),
    /// Measure this machine or a deployment, verifying every delivery
    Bench(Box<bench::Args>),
    /// Print a script with which a shell completes these commands
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Publish(args) => publish::run(args),
        Command::Tail(args) => tail::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Token(args) => token::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Postgres(args) => postgres::run(args),
        Command::Doctor(args) => return doctor::run(args),
        Command::ProxyConfig(args) => proxy_config::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Bench(args) => bench::run(*args),
        Command::Completions(args) => completions::run(args, Command::command()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    note(format_args!("error: {error:#}"));
    ExitCode::from(if error.is::<tail::CursorExpired>() { 3 } else { 1 })
}

/// A line for the person at the terminal. `eprintln!` would panic if there is none.
fn note(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
