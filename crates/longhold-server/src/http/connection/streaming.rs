//! Replies whose head goes out before their end is known: heartbeats, streams and sockets.

use std::pin::pin;

use tokio::io::AsyncWriteExt;

use super::frame::{self, Framing};
use super::wire::{Socket, Wire};
use crate::engine::Engine;
use crate::http::poll::{Beat, Heartbeat, Poll};
use crate::http::reply::Reply;
use crate::http::stream::{self, Sink, Stream};

/// Holds a poll that wants heartbeats. `None` if the connection ends first.
pub async fn beat(
    wire: &mut Wire<impl Socket>,
    engine: &Engine,
    (poll, heartbeat): (&Poll, &Heartbeat),
    mut framing: Framing,
) -> Option<(Reply, Framing)> {
    let mut answer = pin!(poll.answer(engine));
    loop {
        let beat = tokio::select! {
            biased;
            beat = heartbeat.next(&mut answer) => beat,
            () = wire.disconnected() => return None,
        };
        match beat {
            Beat::Due => {
                let head = (!std::mem::replace(&mut framing.is_head_sent, true))
                    .then(|| frame::open_head(&heartbeat.head(), framing, &engine.settings));
                write(wire, frame::piece(head.unwrap_or_default(), b" ", framing)).await?;
            }
            Beat::Answered(reply) if framing.is_head_sent => {
                let deadline = reply.deadline;
                let body = heartbeat.body(reply, engine.clock.now_ms());
                return Some((Reply { body, deadline, ..heartbeat.head() }, framing));
            }
            Beat::Answered(reply) => return Some((reply, framing)),
        }
    }
}

pub async fn stream(
    wire: &mut Wire<impl Socket>,
    engine: &Engine,
    stream: &mut Stream,
    framing: Framing,
) {
    let framing = Framing { close: true, ..framing };
    let head = frame::open_head(&stream.head(), framing, &engine.settings);
    let mut pieces = Pieces { wire, head, framing };
    if stream.run(engine, &mut pieces).await.is_some() {
        // An empty piece ends the body.
        pieces.send(Vec::new()).await;
        Box::pin(wire.close(false)).await;
    }
}

pub async fn socket(
    wire: &mut Wire<impl Socket>,
    engine: &Engine,
    socket: &mut stream::Socket,
    framing: Framing,
) {
    let head =
        frame::open_head(&socket.head(), Framing { close: false, ..framing }, &engine.settings);
    if write(wire, head).await.is_some() {
        socket.run(engine, &mut *wire).await;
        // The rest of a frame that was refused may still be coming.
        Box::pin(wire.linger()).await;
    }
}

struct Pieces<'a, S> {
    wire: &'a mut Wire<S>,
    /// Goes out with the first piece.
    head: Vec<u8>,
    framing: Framing,
}

impl<S: Socket> Sink for Pieces<'_, S> {
    fn send(&mut self, text: Vec<u8>) -> impl Future<Output = Option<()>> {
        write(self.wire, frame::piece(std::mem::take(&mut self.head), &text, self.framing))
    }

    fn closed(&mut self) -> impl Future<Output = ()> {
        self.wire.disconnected()
    }
}

async fn write(wire: &mut Wire<impl Socket>, bytes: Vec<u8>) -> Option<()> {
    wire.write_all(&bytes).await.ok()?;
    wire.flush().await.ok()
}
