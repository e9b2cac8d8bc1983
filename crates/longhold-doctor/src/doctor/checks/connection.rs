//! What becomes of connections: upgrades, hang-ups and versions of HTTP.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Method, StatusCode, Url};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::doctor::contact::Contact;
use crate::doctor::exchange::{Exchange, PATIENCE};
use crate::doctor::finding::Finding;
use crate::doctor::probe::{Attempt, Fate, Probe};
use crate::terminal::Severity;

const ABANDONED_HOLD: Duration = Duration::from_secs(8);
const ABANDONED_MAX: usize = 7;
const TRAIL_PATIENCE: Duration = Duration::from_secs(4);
/// By now, word of a hang-up has had time to pass through any proxy.
const HANG_UP_PATIENCE: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(100);

pub async fn websocket(contact: &Contact) -> Finding {
    let first = timeout(PATIENCE, upgrade(contact)).await;
    // One failure may be chance.
    let outcome =
        if let Ok(Err(_)) = first { timeout(PATIENCE, upgrade(contact)).await } else { first };
    let what = match outcome {
        Ok(Ok(())) => return Finding::fine("websocket", "WebSocket upgrades get through"),
        Ok(Err(Some(status))) if [401, 407, 429, 503].contains(&status.as_u16()) => {
            return Finding::untested("websocket", format!("WebSocket: got {status}"));
        }
        Ok(Err(Some(status))) => format!("The handshake got {status}."),
        Ok(Err(None)) => "The connection was closed.".into(),
        Err(_) => "Nothing came through the socket.".into(),
    };
    Finding::new("websocket", Severity::Warning, "WebSocket upgrades are blocked")
        .because(format!(
            "{what} Polls and Server-Sent Events need none. For /v1/socket, every proxy has to \
             pass on the Upgrade and Connection headers."
        ))
        .fixed_by(contact.sightings.fixes("websocket"))
}

/// Succeeds once a byte has come through the socket.
async fn upgrade(contact: &Contact) -> Result<(), Option<StatusCode>> {
    let route = format!("/v1/socket?ticket={}", contact.report.socket_ticket);
    let request = (contact.path.anonymous(Method::GET, &route))
        .header("Connection", "Upgrade")
        .header("Upgrade", "websocket")
        .header("Sec-WebSocket-Version", "13")
        .header("Sec-WebSocket-Key", "bG9uZ2hvbGQncy1wcm9iZQ==");
    let response = request.send().await.map_err(|_| None)?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(Some(response.status()));
    }
    let mut socket = response.upgrade().await.map_err(|_| None)?;
    socket.read_u8().await.map(drop).map_err(|_| None)
}

pub async fn disconnects(contact: &Contact) -> Finding {
    let known = contact.instances();
    let mut is_hidden = is_hang_up_hidden(contact).await;
    if is_hidden.is_none() && contact.instances() > known {
        is_hidden = is_hang_up_hidden(contact).await;
    }
    match is_hidden {
        None => Finding::untested(
            "hidden_disconnects",
            "Disconnects: the gateway could not be asked what it saw",
        ),
        Some(false) => Finding::fine("hidden_disconnects", "The gateway sees clients leave"),
        Some(true) => {
            Finding::new("hidden_disconnects", Severity::Warning, "A proxy hides disconnects")
                .because(
                    "The gateway still held a request a second after the client had hung up. Polls \
                 of clients that have left stay parked, and count against limits.waiters_per_user.",
                )
                .fixed_by(contact.sightings.fixes("hidden_disconnects"))
        }
    }
}

async fn is_hang_up_hidden(contact: &Contact) -> Option<bool> {
    // A balancer may steer questions away from the one instance that is busy, so all are made so.
    let count = (2 * contact.instances() - 1).min(ABANDONED_MAX);
    let probes: Vec<_> = (0..count).map(|_| Probe::held(ABANDONED_HOLD, Duration::ZERO)).collect();
    let send =
        |probe: &Probe| Exchange::quick(contact.path.request(contact.method.clone(), &probe.route));
    // Dropping the requests is the hang-up.
    let (probe, arrival) = tokio::select! {
        _ = join_all(probes.iter().map(send)) => None,
        arrival = timeout(TRAIL_PATIENCE, sighting(contact, &probes)) => arrival.ok()?,
    }?;
    let hung_up = Instant::now();
    loop {
        let is_overdue = hung_up.elapsed() > HANG_UP_PATIENCE;
        let seen = timeout(TRAIL_PATIENCE, sighting(contact, slice::from_ref(probe))).await;
        let (_, attempt) = seen.ok()??;
        match attempt.outcome {
            Fate::Closed => return Some(false),
            Fate::Answered => return Some(true),
            // A duration that has not grown comes from a cache.
            Fate::Open if is_overdue => {
                return (attempt.duration_ms > arrival.duration_ms).then_some(true);
            }
            Fate::Open => {}
        }
    }
}

/// Asks until the gateway tells of one of the probes.
async fn sighting<'a>(contact: &Contact, probes: &'a [Probe]) -> Option<(&'a Probe, Attempt)> {
    for probe in probes.iter().cycle() {
        sleep(STEP).await;
        if let Some(attempt) = contact.trail(probe).await?.first() {
            return Some((probe, *attempt));
        }
    }
    None
}

pub async fn http2(contact: &Contact) -> Finding {
    let path = &contact.path;
    let (offered, cause) = match &path.tls {
        None => (Some(false), "Browsers speak HTTP/2 only over TLS."),
        Some(_) if path.may_use_proxy() => (None, ""),
        Some(config) => {
            let offered = timeout(PATIENCE, offers_http2(&path.base, config.clone())).await;
            (offered.ok().flatten(), "The server does not offer HTTP/2.")
        }
    };
    match offered {
        None => Finding::untested("http1_only", "HTTP/2: no direct connection was made"),
        Some(true) => Finding::fine("http1_only", "HTTP/2 is offered"),
        Some(false) => {
            let fixes = contact.sightings.fixes("http1_only").into_iter();
            Finding::new("http1_only", Severity::Note, "Clients get HTTP/1.1 alone")
                .because(format!(
                    "{cause} They then open six connections to a host, and each held request \
                     takes one. Serve HTTPS with HTTP/2, as `longhold proxy-config --certificate` \
                     and the gateway's tls.certificate do."
                ))
                .fixed_by(fixes.filter(|_| path.tls.is_some()))
        }
    }
}

/// `None` if no handshake could be made.
async fn offers_http2(url: &Url, mut config: ClientConfig) -> Option<bool> {
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let host = url.host_str()?.trim_matches(['[', ']']);
    let socket = TcpStream::connect((host, url.port_or_known_default()?)).await.ok()?;
    let name = ServerName::try_from(host.to_owned()).ok()?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await.ok()?;
    Some(stream.get_ref().1.alpn_protocol() == Some(b"h2"))
}

pub fn upstream_version(contact: &Contact) -> Option<Finding> {
    (contact.report.http_version == "HTTP/1.0").then(|| {
        Finding::new("http10_upstream", Severity::Note, "A proxy speaks HTTP/1.0 to the gateway")
            .because("Every poll then takes a new connection, and a port for a minute after.")
            .fixed_by(contact.sightings.fixes("http10_upstream"))
    })
}
