use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::rig::{Answer, PUBLISH, Rig, START_S, as_user, granting, sign};
use crate::testing::Fault;

fn token(mut claims: Value, tenant: &str) -> String {
    claims["exp"] = json!(START_S + 86_400);
    claims["longhold"] = json!({"tenant": tenant, "subscribe": ["*"], "publish": ["*"]});
    sign(&claims)
}

async fn send(rig: &mut Rig, body: &str) -> Answer {
    rig.token = granting(json!({"admin": true}));
    rig.call("POST /v1/revocations", "", body).await
}

async fn status_with(rig: &mut Rig, token: String) -> u16 {
    rig.token = token;
    rig.get("/v1/cursor").await.status
}

#[tokio::test(start_paused = true)]
async fn it_ends_exactly_its_own_holds_at_once() {
    for (body, ended) in [
        (r#"{"sub":42}"#, [true, true, false, false]),
        (r#"{"JTI":"a"}"#, [true, false, false, false]),
    ] {
        let mut rig = Rig::new(&[]).await;
        let mut parked = Vec::new();
        for (claims, tenant) in [
            (json!({"sub": "42", "jti": "a"}), "default"),
            (json!({"sub": 42, "jti": "b"}), "default"),
            (json!({"sub": "a", "jti": "42"}), "default"),
            (json!({"sub": "42", "jti": "a"}), "other"),
        ] {
            rig.token = token(claims, tenant);
            parked.push((rig.park("GET /v1/events", "").await, rig.token.clone()));
        }
        rig.token = granting(json!({"admin": true}));
        let (mut admin, began) = (rig.connect(), Instant::now());
        admin.send(rig.request("POST /v1/revocations", "", body)).await;
        for ((peer, token), _) in parked.iter_mut().zip(ended).filter(|(_, ended)| *ended) {
            peer.answer().await.assert_error(401, "token_revoked", "revoked");
            rig.token.clone_from(token);
            rig.call(PUBLISH, "", r#"{"data":1}"#).await.assert_error(401, "token_revoked", "");
        }
        assert!(began.elapsed().is_zero());
        assert_eq!(admin.answer().await.status, 201);
        assert_eq!(rig.gateway.waiters(), ended.iter().filter(|ended| !**ended).count());
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_issued_once_the_revocation_is_answered_works() {
    let mut rig = Rig::new(&[]).await;
    sleep(Duration::from_millis(10_300)).await;
    assert_eq!(
        send(&mut rig, r#"{"sub":"ann"}"#).await.json()["revoked_at"],
        "2027-01-15T08:00:10.300Z"
    );
    let now_s = rig.gateway.engine.clock.now_ms() / 1000;
    for (iat, status) in [(json!(null), 401), (json!(START_S + 10), 401), (json!(now_s), 200)] {
        let token = token(json!({"sub": "ann", "iat": iat}), "default");
        assert_eq!(status_with(&mut rig, token).await, status, "{iat}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_admin_may_revoke_and_only_one_thing() {
    let mut rig = Rig::new(&[]).await;
    let refused = rig.call("POST /v1/revocations", "", r#"{"sub":"ann"}"#).await;
    refused.assert_error(403, "forbidden", "longhold.admin");
    for body in ["", "{}", r#"{"sub":""}"#, r#"{"user":"ann"}"#, r#"{"sub":"ann","jti":"a"}"#] {
        send(&mut rig, body).await.assert_error(400, "bad_request", r#"{"jti":"…"}"#);
    }
    send(&mut rig, r#"{"sub":["ann"]}"#).await.assert_error(400, "bad_request", "a string");
    send(&mut rig, &" ".repeat(5000)).await.assert_error(413, "too_large", "4 KiB");
    assert_eq!(status_with(&mut rig, as_user("ann")).await, 200);
}

#[tokio::test(start_paused = true)]
async fn with_a_failing_store_it_holds_and_says_that_it_was_not_stored() {
    let mut rig = Rig::new(&[]).await;
    *rig.store.fault.lock() = Some(Fault::Unreachable);
    send(&mut rig, r#"{"sub":"ann"}"#).await.assert_error(
        503,
        "store_unavailable",
        "send it again",
    );
    assert_eq!(status_with(&mut rig, as_user("ann")).await, 401);
}

#[tokio::test(start_paused = true)]
async fn each_tenants_list_is_bounded_and_makes_room_only_by_age() {
    let mut rig = Rig::new(&[("limits.revocations", "1"), ("auth.revocation_age", "1m")]).await;
    for _ in 0..2 {
        assert_eq!(send(&mut rig, r#"{"sub":"ann"}"#).await.status, 201);
    }
    send(&mut rig, r#"{"sub":"bo"}"#).await.assert_error(413, "too_large", "auth.revocation_age");
    assert_eq!(status_with(&mut rig, as_user("ann")).await, 401);
    rig.token = granting(json!({"tenant": "other", "admin": true}));
    assert_eq!(rig.call("POST /v1/revocations", "", r#"{"jti":"a"}"#).await.status, 201);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(status_with(&mut rig, as_user("ann")).await, 200);
    assert_eq!(send(&mut rig, r#"{"sub":"bo"}"#).await.status, 201);
}
