//! Writing and reading keyed state.

use serde_json::json;

use super::rig::{Answer, BOTH_PATHS, JOB, PUBLISH, Rig, granting};

async fn send(rig: &Rig, method: &str, headers: &str, body: &str) -> Answer {
    rig.call(&format!("{method} {JOB}"), headers, body).await
}

#[tokio::test(start_paused = true)]
async fn each_change_is_one_event_with_the_whole_value() {
    for path in BOTH_PATHS {
        let rig = Rig::new(&[]).await;
        let mut ids = Vec::new();
        for (method, body, status, now) in [
            (
                "PUT",
                "\u{feff} {\"n\": 9007199254740993,\r\n\"a\":1.10}\n",
                201,
                "{\"n\": 9007199254740993,\r\n\"a\":1.10}",
            ),
            ("PATCH", r#"{"a":null,"b":{"c":2}}"#, 200, r#"{"n":9007199254740993,"b":{"c":2}}"#),
            ("PUT", "null", 200, "null"),
        ] {
            let written = send(&rig, method, path, body).await;
            let read = send(&rig, "GET", path, "").await;
            assert_eq!((written.status, &*read.body), (status, now));
            let tag = format!("W/{}", written.json()["id"]);
            assert_eq!([written.header("etag"), read.header("etag")], [Some(&*tag); 2]);
            assert_eq!(read.header("cache-control"), Some("private, no-cache"));
            ids.push(written.json()["id"].clone());
        }
        ids.push(send(&rig, "DELETE", path, "").await.json()["id"].clone());
        for method in ["GET", "DELETE"] {
            send(&rig, method, path, "").await.assert_error(404, "not_found", "no value");
        }
        let page = rig.get("/v1/events").await;
        let events = page.json()["events"].as_array().unwrap().clone();
        assert_eq!(events.iter().map(|event| event["id"].clone()).collect::<Vec<_>>(), ids);
        assert_eq!([&events[2]["type"], &events[3]["type"]], ["state.put", "state.deleted"]);
        assert_eq!(
            [&page.data()[2], &page.data()[3]],
            [&json!({"key": "42", "value": null}), &json!({"key": "42"})]
        );
        assert!(page.body.contains(r#"{"key":"42","value":{"n":9007199254740993,"b":{"c":2}}}"#));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_value_appends_nothing() {
    let rig = Rig::new(&[]).await;
    let id = send(&rig, "PATCH", "", r#"{"a":[1,2]}"#).await.json()["id"].clone();
    for (method, body) in
        [("PUT", r#"{ "a": [1, 2] }"#), ("PATCH", "{}"), ("PATCH", r#"{"b":null}"#)]
    {
        assert_eq!(send(&rig, method, "", body).await.json(), json!({"id": id, "changed": false}));
    }
    assert_eq!(json!(rig.gateway.cursor()), id);
}

#[tokio::test(start_paused = true)]
async fn a_tag_earns_a_304_however_it_was_passed_on() {
    let rig = Rig::new(&[]).await;
    let (old, id) = (rig.put(JOB, 1).await, rig.put(JOB, 2).await);
    for (tags, status) in [
        (format!(r#"W/"{id}""#), 304),
        (format!(r#""{id}""#), 304),
        (format!(r#"W/W/"{id}-gzip""#), 304),
        (format!("W/{id}"), 304),
        (format!(r#""x,y", W/"{old}",W/"{id}" , "z""#), 304),
        (format!("\"{old}\"\r\nIf-None-Match: W/\"{id}\""), 304),
        ("*".into(), 304),
        (format!(r#"W/"{old}""#), 200),
        (format!(r#"W/"{id}0""#), 200),
        ("\"é\"".into(), 200),
        (String::new(), 200),
    ] {
        for path in BOTH_PATHS {
            let mut peer = rig.connect();
            let request =
                rig.request(&format!("GET {JOB}"), &format!("If-None-Match: {tags}\r\n{path}"), "");
            peer.exchange(&request).await;
            let answer = peer.exchange(&request).await;
            assert_eq!((answer.status, answer.body.is_empty()), (status, status == 304), "{tags}");
            assert_eq!(answer.header("etag"), Some(&*format!(r#"W/"{id}""#)));
            assert_eq!(answer.header("cache-control"), Some("private, no-cache"));
        }
    }
    assert_eq!(*rig.store.reads.lock(), 0, "what was just written needs no store");
}

#[tokio::test(start_paused = true)]
async fn a_precondition_that_fails_changes_nothing() {
    let rig = Rig::new(&[]).await;
    let refused = async |headers: &str| {
        let head = rig.gateway.cursor();
        for method in ["PUT", "PATCH", "DELETE"] {
            let answer = send(&rig, method, &format!("{headers}\r\n"), "{}").await;
            answer.assert_error(412, "precondition_failed", "nothing was changed");
        }
        assert_eq!(rig.gateway.cursor(), head);
    };
    refused("If-Match: *").await;
    let old = send(&rig, "PUT", "If-None-Match: *\r\n", "1").await;
    let old = format!("If-Match: {}", old.header("etag").unwrap());
    assert_eq!(send(&rig, "PUT", &format!("{old}\r\n"), "2").await.status, 200);
    for headers in [&old, "If-None-Match: *", "If-Match: garbage"] {
        refused(headers).await;
    }
    for slip in ["If-None-Match: \"*\"\r\n", "If-None-Match: true\r\n"] {
        send(&rig, "PUT", slip, "3").await.assert_error(400, "bad_request", "a bare *");
    }
    send(&rig, "PUT", "If-Match: \r\n", "3").await.assert_error(400, "bad_request", "is empty");
    assert_eq!(send(&rig, "GET", "", "").await.body, "2");
}

#[tokio::test(start_paused = true)]
async fn of_many_who_write_on_one_tag_one_wins() {
    let rig = Rig::new(&[]).await;
    let condition = format!("If-Match: W/\"{}\"\r\n", rig.put(JOB, 0).await);
    let write = async |number: u32| send(&rig, "PUT", &condition, &number.to_string()).await.status;
    let statuses = futures_util::future::join_all((1..=20).map(write)).await;
    assert_eq!(statuses.iter().filter(|status| **status == 412).count(), 19);
}

#[tokio::test(start_paused = true)]
async fn bad_writes_are_explained_and_change_nothing() {
    let rig = Rig::new(&[("limits.event_bytes", "1KiB")]).await;
    let filler = |name: &str| json!({name: "x".repeat(600)}).to_string();
    let head = rig.put(JOB, filler("a")).await;
    let (deep, large) = ("[".repeat(101) + &"]".repeat(101), json!("x".repeat(1024)).to_string());
    for (method, rest, body, status, mentions) in [
        ("PATCH", "", &*filler("b"), 413, "the patch would make"),
        ("PUT", "", &large, 413, "limits.event_bytes"),
        ("PUT", "", &deep, 400, "levels deep"),
        ("PUT", "", "", 400, "not valid JSON"),
        ("PUT", "", "{a:1}", 400, "line 1 column 2"),
        ("PATCH", "", r#"[{"op":"remove","path":"/a"}]"#, 400, "merge patch"),
        ("PATCH", "", r#""{\"a\":1}""#, 400, "merge patch"),
        ("PUT", "?ttl=-1", "1", 400, "`ttl`"),
        ("PUT", "?ttl=1798193751", "1", 400, "seconds from now"),
        ("PUT", "?lease=5s", "{}", 400, "`lease`"),
        ("PUT", "?lease=5", "1", 400, "must be an object"),
        ("PUT", "?leese=5", "{}", 400, "did you mean `lease`?"),
        ("PUT", "?final", "1", 400, "true or false"),
        ("DELETE", "?ttl=5", "", 400, "use PATCH"),
        ("PUT", "/more", "1", 400, "no '/'"),
        ("PUT", "%00", "1", 400, "control"),
        ("PUT", &"k".repeat(254), "1", 400, "255 bytes"),
    ] {
        let answer = rig.call(&format!("{method} {JOB}{rest}"), "", body).await;
        answer.assert_error(
            status,
            if status == 413 { "too_large" } else { "bad_request" },
            mentions,
        );
    }
    let forged =
        rig.call(PUBLISH, "", r#"{"type":"state.put","data":{"key":"42","value":1}}"#).await;
    forged.assert_error(400, "bad_request", "the state routes");
    assert_eq!((rig.gateway.cursor(), rig.get(JOB).await.body), (head, filler("a")));
}

#[tokio::test(start_paused = true)]
async fn a_tenants_keys_and_bytes_are_bounded() {
    let mut rig = Rig::new(&[("limits.state_keys", "2"), ("limits.state_bytes", "200")]).await;
    let put = async |rig: &Rig, key: &str, bytes: usize| {
        rig.call(&format!("PUT /v1/channels/c/state/{key}"), "", "7".repeat(bytes)).await
    };
    assert_eq!([put(&rig, "a", 34).await.status, put(&rig, "b", 34).await.status], [201; 2]);
    put(&rig, "c", 1).await.assert_error(413, "too_large", "limits.state_keys");
    put(&rig, "a", 35).await.assert_error(413, "too_large", "limits.state_bytes");
    assert_eq!(put(&rig, "a", 1).await.status, 200);
    rig.call("DELETE /v1/channels/c/state/b", "", "").await;
    assert_eq!(put(&rig, "c", 67).await.status, 201);
    rig.token = granting(json!({"tenant": "other", "publish": ["*"]}));
    assert_eq!(put(&rig, "d", 134).await.status, 201);
}

#[tokio::test(start_paused = true)]
async fn state_obeys_tenants_and_grants_from_the_cache_and_the_store() {
    for cache in ["0", "1MiB"] {
        let mut rig = Rig::new(&[("limits.state_cache_bytes", cache)]).await;
        rig.put(JOB, 1).await;
        rig.token = granting(json!({"tenant": "other", "subscribe": ["*"], "publish": ["*"]}));
        assert_eq!(
            [send(&rig, "GET", "", "").await.status, send(&rig, "DELETE", "", "").await.status],
            [404; 2]
        );
        assert_eq!(rig.get("/v1/snapshot").await.json()["state"], json!([]));

        rig.token = granting(json!({"subscribe": ["other"], "publish": ["jobs"]}));
        for target in [JOB, "/v1/snapshot?channel=jobs"] {
            rig.get(target).await.assert_error(403, "forbidden", "jobs");
        }
        assert_eq!(rig.get("/v1/snapshot").await.json()["state"], json!([]));
        rig.token = granting(json!({"subscribe": ["job*"]}));
        for method in ["PUT", "PATCH", "DELETE"] {
            send(&rig, method, "", "{}").await.assert_error(403, "forbidden", "jobs");
        }
        assert_eq!(rig.get(JOB).await.body, "1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_may_be_named_like_a_route_or_need_encoding() {
    let rig = Rig::new(&[]).await;
    for key in ["events", "a%20%22%C3%A9%2C*%3F"] {
        let target = format!("/v1/channels/state/state/{key}");
        rig.put(&target, 1).await;
        assert_eq!(rig.get(&target).await.body, "1");
    }
    assert_eq!(rig.get("/v1/snapshot").await.json()["state"][0]["key"], "a \"é,*?");
}
