//! What the client sends, and sends again, when a gateway or a proxy misbehaves.

mod mock;

use std::time::{Duration, Instant};

use longhold_client::protocol::{After, Cursor, ErrorCode, NewEvent};
use longhold_client::{Client, Error};
use serde_json::json;
use serde_json::value::to_raw_value;

use mock::Answer::{self, HangUp, Html, Json};
use mock::Mock;

fn cursor(position: u64) -> Cursor {
    Cursor::from_parts(position, 1)
}

fn published(position: u64) -> Answer {
    Json(201, json!({"ids": [cursor(position)]}))
}

fn head(position: u64) -> Answer {
    Json(200, json!({"cursor": cursor(position)}))
}

fn empty_page(position: u64) -> Answer {
    let page = json!({
        "events": [], "next_cursor": cursor(position), "more": false, "timeout": true,
        "server_time_ms": 0, "next_poll_delay_ms": 0,
    });
    Json(200, page)
}

async fn publish(client: &Client) -> Result<Vec<Cursor>, Error> {
    client.publish(&[NewEvent::new("c".parse().unwrap(), to_raw_value(&1).unwrap())], None).await
}

#[tokio::test]
async fn a_publish_whose_reply_is_lost_is_repeated_with_the_same_key() {
    let mock = Mock::answering([HangUp, published(1), published(2)]).await;
    let client = Client::new(&mock.url).unwrap();

    assert_eq!(publish(&client).await.unwrap(), [cursor(1)]);
    assert_eq!(publish(&client).await.unwrap(), [cursor(2)]);

    let [lost, repeat, next] = mock.requests().try_into().unwrap();
    assert!(lost.idempotency_key.is_some());
    assert_eq!(repeat, lost);
    assert_ne!(next.idempotency_key, lost.idempotency_key);
}

#[tokio::test]
async fn now_is_pinned_to_a_cursor_before_the_first_poll() {
    let mock = Mock::answering([head(5), HangUp, empty_page(9), empty_page(9)]).await;
    let mut follower = Client::new(&mock.url).unwrap().follow(vec![], After::Now);

    follower.next_page().await.unwrap();
    follower.next_page().await.unwrap();

    let requests = mock.requests();
    assert_eq!(requests[0].route, "GET /v1/cursor");
    let afters: Vec<_> = requests[1..].iter().map(|poll| poll.body["after"].clone()).collect();
    assert_eq!(afters, [5, 5, 9].map(|position| json!(cursor(position))));
}

#[tokio::test]
async fn a_4xx_is_not_retried() {
    let refusal = Json(403, json!({"error": "forbidden", "message": "no"}));
    let mock = Mock::answering([refusal, Html(404), published(1)]).await;
    let client = Client::new(&mock.url).unwrap();

    let error = publish(&client).await.unwrap_err();
    assert!(matches!(&error, Error::Refused(it) if it.code == ErrorCode::Forbidden), "{error:?}");
    let error = publish(&client).await.unwrap_err();
    assert!(matches!(error, Error::Foreign { status: 404, .. }), "{error:?}");
    assert_eq!(mock.requests().len(), 2);
}

#[tokio::test]
async fn a_proxys_502_and_a_gateways_429_are_retried() {
    let busy = Json(429, json!({"error": "too_many_waiters", "message": "", "retry_after_ms": 1}));
    let mock = Mock::answering([Html(502), busy, empty_page(3)]).await;
    let mut follower = Client::new(&mock.url).unwrap().follow(vec![], After::Start);

    assert_eq!(follower.next_page().await.unwrap().next_cursor, cursor(3));
    assert_eq!(mock.routes(), ["POST /v1/poll"; 3]);
}

#[tokio::test]
async fn a_client_without_patience_gives_up_at_once() {
    let mock = Mock::answering([Html(502), published(1)]).await;
    let client = Client::new(&mock.url).unwrap().with_patience(Duration::ZERO);

    let error = publish(&client).await.unwrap_err();
    assert!(matches!(error, Error::Foreign { status: 502, .. }), "{error:?}");
}

#[tokio::test]
async fn a_path_prefix_is_kept() {
    for prefix in ["/app/live", "/app/live/"] {
        let mock = Mock::answering([published(1), head(1), empty_page(1)]).await;
        let client = Client::new(&format!("{}{prefix}", mock.url)).unwrap();

        publish(&client).await.unwrap();
        client.follow(vec![], After::Now).ready_page().await.unwrap();

        assert_eq!(
            mock.routes(),
            ["POST /app/live/v1/events", "GET /app/live/v1/cursor", "POST /app/live/v1/poll"]
        );
    }
}

#[tokio::test]
async fn a_watcher_does_not_spin_when_a_proxy_drops_the_etag() {
    // Without a tag to send back, each held read is answered at once.
    let mock = Mock::answering([1, 1, 1, 2].map(|value| Json(200, json!(value)))).await;
    let client = Client::new(&mock.url).unwrap();
    let mut watcher = client.watch("c".parse().unwrap(), "k".parse().unwrap());
    assert_eq!(watcher.next_value().await.unwrap().unwrap().get(), "1");
    let began = Instant::now();

    assert_eq!(watcher.next_value().await.unwrap().unwrap().get(), "2");

    assert_eq!(mock.requests().len(), 4);
    assert!(began.elapsed() >= Duration::from_secs(2), "each repeat should earn a second's pause");
}
