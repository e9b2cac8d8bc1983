//! `longhold serve`

mod greeting;
mod process;

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;

use anyhow::anyhow;
use longhold_server::{Gateway, Settings};
use tokio::net::{TcpListener, TcpSocket};

use crate::options::Local;

/// The kernel lowers this to its own limit. A long queue rides out a reconnect storm.
const ACCEPT_QUEUE: u32 = 65_535;

#[derive(clap::Args)]
#[command(
    after_help = "Flags win over LONGHOLD_<SECTION>_<KEY> variables, and those over the file."
)]
pub struct Args {
    /// The address to listen on [default: 127.0.0.1:7117]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Where events are kept: sqlite or memory [default: sqlite]
    #[arg(long, value_name = "KIND")]
    store: Option<String>,
    /// Let any program on this machine read and publish without a token
    #[arg(long)]
    no_auth: bool,
    #[command(flatten)]
    local: Local,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut settings = args.local.settings()?;
    for (key, value) in [
        ("server.listen", args.listen.as_deref()),
        ("store.kind", args.store.as_deref()),
        ("auth.enabled", args.no_auth.then_some("false")),
    ] {
        if let Some(value) = value {
            settings.set(key, value)?;
        }
    }
    settings.check()?;
    process::start_logging();
    process::raise_open_file_limit(&mut settings);
    process::runtime(settings.threads())?.block_on(serve(settings, args.local))
}

async fn serve(settings: Settings, local: Local) -> anyhow::Result<()> {
    let stop = process::stop_signal()?;
    let gateway = Gateway::open(settings.clone()).await?;
    let listener = listen(settings.listen()).map_err(|cause| cannot_listen(&settings, &cause))?;
    let greeting = greeting::text(&settings, &local, listener.local_addr()?);
    // Nobody reading is no reason not to serve.
    let _ = io::stdout().write_all(greeting.as_bytes());

    let served = tokio::spawn(async move {
        let served = gateway.serve(listener, stop).await;
        gateway.close().await;
        served
    });
    Ok(served.await??)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Unix this allows a prompt restart. On Windows it would allow stealing the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(ACCEPT_QUEUE)
}

fn cannot_listen(settings: &Settings, cause: &io::Error) -> anyhow::Error {
    let remedy = match cause.kind() {
        ErrorKind::AddrInUse => "stop what is using it, or choose another port with --listen",
        _ => "choose another address with --listen",
    };
    anyhow!("cannot listen on {}: {cause}; {remedy}", settings.listen())
}
