//! The gateway inside an application's own axum server.

use axum::Router;
use axum::routing::get;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use super::rig::{Peer, Rig};

#[tokio::test]
async fn an_application_mounts_the_routes_and_publishes_in_process() {
    let rig = Rig::new(&[]).await;
    let app = Router::new().route("/", get(async || "home")).nest("/live", rig.gateway.router());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut peer = Peer::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());

    assert_eq!(peer.exchange(rig.request("GET /", "", "")).await.body, "home");
    peer.send(rig.request("GET /live/v1/channels/a/events", "", "")).await;
    rig.until_waiters(1).await;
    rig.publish("a", 1).await;
    assert_eq!(peer.answer().await.data(), json!([1]));

    let page = peer.exchange(rig.request("GET /live/doctor", "", "")).await;
    assert!(page.body.contains(r#"src="doctor/files/doctor/main.js""#), "{page:?}");
    for path in ["doctor/files/doctor/main.js", "admin/files/admin/main.js"] {
        let script = peer.exchange(rig.request(&format!("GET /live/{path}"), "", "")).await;
        assert_eq!(script.status, 200);
    }
    let figures = peer.exchange(rig.request("GET /live/admin/api/figures", "", "")).await;
    figures.assert_error(403, "forbidden", "longhold.admin");

    let foreign = Rig::new(&[]).await.gateway.cursor();
    let gone = peer.exchange(rig.request(&format!("GET /live/v1/events?after={foreign}"), "", ""));
    let way_back = format!("GET {}", gone.await.json()["snapshot_url"].as_str().unwrap());
    let answer = peer.exchange(rig.request(&way_back, "", "")).await;
    assert_eq!(
        answer.json(),
        json!({"state": [], "next_page": null, "cursor": rig.gateway.cursor()})
    );

    peer.send(rig.request("POST /live/v1/poll", "", r#"{"after":"now","wait":55}"#)).await;
    rig.until_waiters(1).await;
    drop(peer);
    rig.until_waiters(0).await;
}
