//! What the client sends, and sends again, when a gateway or a proxy misbehaves.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use longhold_client::protocol::{After, Cursor, ErrorCode, NewEvent};
use longhold_client::{BoxError, Client, Entry, Error};
use serde_json::json;
use serde_json::value::to_raw_value;

use crate::mock::Answer::{self, HangUp, Html, Json, Trickle};
use crate::mock::Mock;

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

fn entry(client: &Client) -> Entry {
    client.state("c".parse().unwrap(), "k".parse().unwrap())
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
        let events = client.subscribe([]).after(After::Now).until_caught_up().events();
        assert!(events.try_collect::<Vec<_>>().await.unwrap().is_empty());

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
    let mut watcher = entry(&client).watch();
    assert_eq!(watcher.next_value().await.unwrap().unwrap().get(), "1");
    let began = Instant::now();

    assert_eq!(watcher.next_value().await.unwrap().unwrap().get(), "2");

    assert_eq!(mock.requests().len(), 4);
    assert!(began.elapsed() >= Duration::from_millis(750), "each repeat should earn a pause");
}

#[tokio::test]
async fn another_services_404_is_not_taken_for_a_missing_key() {
    let foreign = json!({"error": "not_found", "message": "no such page"});
    let own = json!({"error": "not_found", "message": "", "missing": "key"});
    let mock = Mock::answering([Json(404, foreign), Json(404, own)]).await;
    let key = entry(&Client::new(&mock.url).unwrap());

    assert!(matches!(key.get().await, Err(Error::Refused(_))));
    assert!(key.get().await.unwrap().is_none());
}

#[tokio::test]
async fn whatever_ends_a_write_after_a_lost_reply_leaves_it_in_doubt() {
    let refusal = |status, code: &str| Json(status, json!({"error": code, "message": ""}));
    let endings = || {
        let refusals = [(401, "token_expired"), (403, "forbidden"), (412, "precondition_failed")];
        refusals.map(|(status, code)| refusal(status, code)).into_iter().chain([302, 403].map(Html))
    };
    for (alone, second) in endings().zip(endings()) {
        let mock = Mock::answering([alone, HangUp, second]).await;
        let entry = entry(&Client::new(&mock.url).unwrap());

        let error = entry.put(&1).await.unwrap_err();
        assert!(!error.may_have_taken_effect(), "{error:?}");

        let error = entry.put(&1).await.unwrap_err();
        assert!(matches!(error, Error::InDoubt(_)) && error.may_have_taken_effect(), "{error:?}");
    }
}

#[tokio::test]
async fn a_write_stays_in_doubt_when_patience_ends_on_a_failing_token_source() {
    let expired = Json(401, json!({"error": "token_expired", "message": ""}));
    let mock = Mock::answering([HangUp, expired]).await;
    let fetches = AtomicUsize::new(0);
    let client = Client::new(&mock.url).unwrap().with_patience(Duration::from_secs(60));
    let client = client.with_token_source(move || {
        let fetch = fetches.fetch_add(1, Ordering::Relaxed);
        if fetch == 1 {
            // The sockets have done their part, so the rest of the patience can pass at once.
            tokio::time::pause();
        }
        std::future::ready(if fetch == 0 { Ok("t".to_owned()) } else { Err(BoxError::from("no")) })
    });

    let error = publish(&client).await.unwrap_err();

    assert!(matches!(&error, Error::InDoubt(last) if matches!(**last, Error::Callback { .. })));
}

#[tokio::test]
async fn a_snapshot_begins_again_if_it_expires_and_refuses_a_page_that_repeats() {
    let page = |value: u64, next: Option<&str>| {
        let state = json!([{"channel": "c", "key": "k", "value": value}]);
        Json(200, json!({"state": state, "cursor": cursor(value), "next_page": next}))
    };
    let expired = Json(410, json!({"error": "cursor_expired", "message": ""}));
    let more = || page(1, Some("p"));
    let mock = Mock::answering([more(), expired, page(2, None), more(), more()]).await;
    let client = Client::new(&mock.url).unwrap();

    let snapshot = client.snapshot(&[]).await.unwrap();
    assert_eq!((snapshot.state.len(), snapshot.cursor), (1, cursor(2)));
    assert!(matches!(client.snapshot(&[]).await, Err(Error::Foreign { status: 200, .. })));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_is_waited_for_and_endless_heartbeats_are_not() {
    // A paused clock jumps to the next timer without waiting for sockets, so keep the jumps short.
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    let head = json!({"cursor": cursor(1)}).to_string();
    let mock = Mock::answering([Trickle(head.clone()), Trickle(" ".repeat(20) + &head)]).await;
    let client = Client::new(&mock.url).unwrap().with_patience(Duration::from_secs(30));

    assert_eq!(client.cursor().await.unwrap(), cursor(1));

    let error = client.cursor().await.unwrap_err();
    assert!(error.to_string().ends_with("timed out after 30s"), "{error}");
}
