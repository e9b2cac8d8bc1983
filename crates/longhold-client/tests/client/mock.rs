//! A server that answers from a script, and records what it is asked.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub enum Answer {
    Json(u16, Value),
    Html(u16),
    /// A 200 that comes a byte every 5 s.
    Trickle(String),
    /// Reads the request, and closes the connection without a word.
    HangUp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// As in `POST /v1/poll`.
    pub route: String,
    pub idempotency_key: Option<String>,
    pub body: Value,
}

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// Once the script ends, every request is recorded and gets a 404.
    pub async fn answering<const N: usize>(script: [Answer; N]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let record = Arc::clone(&requests);
        tokio::spawn(async move {
            for answer in script.into_iter().chain(std::iter::repeat_with(|| Answer::Html(404))) {
                let mut socket = BufReader::new(listener.accept().await.unwrap().0);
                let request = read_request(&mut socket).await;
                record.lock().unwrap().push(request);
                socket.write_all(answer.to_http().as_bytes()).await.unwrap();
                if let Answer::Trickle(body) = answer {
                    trickle(socket, body).await;
                }
            }
        });
        Self { url, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn routes(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.route).collect()
    }
}

impl Answer {
    fn to_http(&self) -> String {
        let (status, kind, body) = match self {
            Self::Json(status, body) => (status, "application/json", body.to_string()),
            Self::Html(status) => (status, "text/html", format!("<h1>{status}</h1>")),
            Self::Trickle(_) => return "HTTP/1.1 200 Mock\r\nConnection: close\r\n\r\n".into(),
            Self::HangUp => return String::new(),
        };
        format!(
            "HTTP/1.1 {status} Mock\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\
             Connection: close\r\n\r\n{body}",
            body.len()
        )
    }
}

async fn trickle(mut socket: BufReader<TcpStream>, body: String) {
    socket.get_ref().set_nodelay(true).unwrap();
    for byte in body.bytes() {
        tokio::time::sleep(Duration::from_secs(5)).await;
        // The client may have given up.
        let _ = socket.write_u8(byte).await;
    }
}

async fn read_request(socket: &mut BufReader<TcpStream>) -> Request {
    let mut lines = socket.lines();
    let first = lines.next_line().await.unwrap().unwrap();
    let route = first.trim_end_matches(" HTTP/1.1").to_owned();
    let (mut idempotency_key, mut body) = (None, Vec::new());
    while let Some((name, value)) = lines.next_line().await.unwrap().unwrap().split_once(": ") {
        match name.to_lowercase().as_str() {
            "content-length" => body.resize(value.parse().unwrap(), 0),
            "idempotency-key" => idempotency_key = Some(value.to_owned()),
            _ => {}
        }
    }
    socket.read_exact(&mut body).await.unwrap();
    Request { route, idempotency_key, body: serde_json::from_slice(&body).unwrap_or_default() }
}
