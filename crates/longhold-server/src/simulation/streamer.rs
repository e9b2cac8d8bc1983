//! A follower on Server-Sent Events, which comes back with its last id as `EventSource` does.

use axum::http::{Request, header};
use bytes::Bytes;
use http_body_util::BodyExt;
use longhold_protocol::{ApiError, ErrorCode, Event};
use tokio::time::{sleep, timeout};

use super::follower::Follower;
use super::network;
use super::referee::{judge_refusal, parse};
use super::story::{Verdict, up_to_ms};

pub async fn run(follower: Follower) {
    let (world, client) = (&follower.world, network::client(&follower.world, follower.audience));
    loop {
        sleep(up_to_ms(1500)).await;
        let patience = up_to_ms(if world.story.strikes("cut stream", 0.2) { 1000 } else { 60_000 });
        let Ok(Some(error)) = timeout(patience, listen(&follower)).await else { continue };
        world.story.check(judge_refusal(world, follower.reached(), &error));
        if error.code == ErrorCode::CursorExpired {
            let _retried_at_the_next_410 = follower.clone().resync(client.clone()).await;
        }
    }
}

/// Returns the error that the gateway ended the stream with, if it did.
async fn listen(follower: &Follower) -> Option<ApiError> {
    let (world, audience) = (&follower.world, follower.audience);
    let mut request = Request::get("/v1/stream?after=start&heartbeat=2")
        .header(header::AUTHORIZATION, format!("Bearer {}", world.token(audience)));
    if let Some(cursor) = follower.reached() {
        request = request.header("Last-Event-ID", cursor.to_string());
    }
    let (socket, _) = world.any_host().connect()?;
    let mut body = network::open(socket, request.body(Bytes::new()).unwrap()).await?.into_body();
    let mut text = String::new();
    loop {
        text += str::from_utf8(body.frame().await?.ok()?.data_ref()?).unwrap();
        while let Some(end) = text.find("\n\n") {
            let message: String = text.drain(..end + 2).collect();
            world.story.tell(format_args!("{audience:?} stream: {message:?}"));
            match take(follower, &message) {
                Ok(None) => {}
                Ok(Some(error)) => return Some(error),
                Err(breach) => world.story.check(Err(breach)),
            }
        }
    }
}

fn take(follower: &Follower, message: &str) -> Verdict<Option<ApiError>> {
    let field = |name| message.lines().find_map(|line| line.strip_prefix(name));
    let (kind, data) = (field("event: "), field("data: ").unwrap_or_default().as_bytes());
    if let Some(id) = field("id: ") {
        let id = id.parse().map_err(|_| format!("promise 3: there is no cursor in {message:?}"))?;
        let event = kind.is_none().then(|| parse::<Event>(data)).transpose()?;
        event.iter().for_each(|_| follower.world.story.count("event streamed"));
        follower.check_step(id, event.as_slice());
        follower.reach(id);
    }
    (kind == Some("error")).then(|| parse(data)).transpose()
}
