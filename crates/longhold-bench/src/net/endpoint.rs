//! A server's address, and connecting to it.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

/// `EMFILE` and `ENFILE`, which have no `ErrorKind`.
const OUT_OF_FILES: [i32; 2] = [24, 23];

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Endpoint {
    /// Changes when the gateway is restarted.
    pub address: Cell<SocketAddr>,
    pub origin: String,
    pub authority: String,
    pub prefix: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    patience: Duration,
}

impl Endpoint {
    pub async fn find(
        url: &Url,
        certificate: Option<&Path>,
        patience: Duration,
    ) -> anyhow::Result<Rc<Self>> {
        let origin = url.origin().ascii_serialization();
        let addresses = url.socket_addrs(|| None).map_err(|cause| explain(cause, &origin))?;
        let socket = timeout(patience, TcpStream::connect(&*addresses)).await;
        let socket = socket.unwrap_or_else(|late| Err(late.into()));
        let address = socket.and_then(|it| it.peer_addr()).map_err(|it| explain(it, &origin))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let tls = match url.scheme() {
            "https" => Some((connector(certificate)?, host.try_into()?)),
            _ => None,
        };
        Ok(Rc::new(Self {
            address: Cell::new(address),
            origin,
            authority: url[Position::BeforeHost..Position::AfterPort].into(),
            prefix: url.path().trim_end_matches('/').into(),
            tls,
            patience,
        }))
    }

    /// `protocol` is the name that TLS negotiates.
    pub async fn connect(&self, protocol: &str) -> anyhow::Result<Box<dyn Socket>> {
        // Boxed, or each waiter would keep room for a handshake for as long as it lives.
        let socket = Box::pin(timeout(self.patience, self.open(protocol))).await;
        socket.unwrap_or_else(|late| Err(late.into())).map_err(|it| explain(it, &self.origin))
    }

    async fn open(&self, protocol: &str) -> io::Result<Box<dyn Socket>> {
        let socket = TcpStream::connect(self.address.get()).await?;
        socket.set_nodelay(true)?;
        // Closing then resets, and leaves no port in TIME_WAIT for the next workload to lack.
        socket.set_zero_linger()?;
        let Some((connector, name)) = &self.tls else { return Ok(Box::new(socket)) };
        let connector = connector.with_alpn(vec![protocol.into()]);
        Ok(Box::new(connector.connect(name.clone(), socket).await?))
    }
}

fn connector(certificate: Option<&Path>) -> anyhow::Result<TlsConnector> {
    let mut config = longhold_client::tls_config(certificate)?;
    // Each waiter stands for a different browser.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

fn explain(cause: io::Error, origin: &str) -> anyhow::Error {
    let remedy = match cause.kind() {
        _ if cause.raw_os_error().is_some_and(|code| OUT_OF_FILES.contains(&code)) => {
            "raise `ulimit -n`, use fewer waiters, or share connections with --http2 100"
        }
        ErrorKind::AddrNotAvailable | ErrorKind::AddrInUse => {
            "this machine has no port left for another connection to it, so widen \
             net.ipv4.ip_local_port_range, use fewer waiters, or share connections with --http2 100"
        }
        ErrorKind::InvalidData => {
            "check the scheme, or name its certificate or its authority with --certificate"
        }
        _ => "check that the gateway is running, and --url",
    };
    anyhow!("cannot connect to {origin}: {cause}; {remedy}")
}
