//! Server-Sent Events and WebSocket, read without the project's own code.

use std::io::BufRead;
use std::iter;
use std::net::TcpStream;

use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};

use super::DEADLINE;
use super::gateway::Gateway;

#[derive(Debug, Default)]
pub struct ServerSent {
    pub name: Option<String>,
    pub id: Option<String>,
    pub data: String,
}

/// Leaves out a last message that is cut short, as a browser does.
pub fn server_sent(body: impl BufRead) -> impl Iterator<Item = ServerSent> {
    let mut lines = body.lines().map(Result::unwrap);
    iter::from_fn(move || {
        let (mut message, mut data) = (ServerSent::default(), Vec::new());
        loop {
            let line = lines.next()?;
            match line.split_once(": ") {
                Some(("event", name)) => message.name = Some(name.into()),
                Some(("id", id)) => message.id = Some(id.into()),
                Some(("data", text)) => data.push(text.to_owned()),
                _ if line.is_empty() && !data.is_empty() => {
                    return Some(ServerSent { data: data.join("\n"), ..message });
                }
                _ => {}
            }
        }
    })
}

/// The text messages of a new WebSocket.
#[track_caller]
pub fn socket_messages(gateway: &Gateway, query: &str) -> impl Iterator<Item = String> + use<> {
    let url = format!("{}/v1/socket?{query}", gateway.api.url.replacen("http", "ws", 1));
    let mut request = url.into_client_request().unwrap();
    let bearer = format!("Bearer {}", gateway.api.token.as_ref().unwrap());
    request.headers_mut().insert("authorization", bearer.parse().unwrap());
    let connection = TcpStream::connect(&gateway.address).unwrap();
    connection.set_read_timeout(Some(DEADLINE)).unwrap();
    let (mut socket, _) = tungstenite::client(request, connection).unwrap();
    iter::repeat_with(move || socket.read().unwrap()).filter_map(|message| match message {
        Message::Text(text) => Some(text.as_str().to_owned()),
        _ => None,
    })
}
