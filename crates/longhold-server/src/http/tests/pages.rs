//! The files that browsers load.

use super::rig::Rig;

#[tokio::test(start_paused = true)]
async fn any_page_may_import_the_client_and_a_cache_may_keep_it() {
    let rig = Rig::new(&[("cors.origins", "https://app.example.com")]).await;
    let get = async |headers: &str| rig.bare("GET /client.js", headers, "").await;
    let answer = get("Origin: https://other.example\r\n").await;
    assert_eq!(answer.body, include_str!("../../../assets/client.js"));
    assert_eq!(answer.header("content-type"), Some("text/javascript; charset=utf-8"));
    assert_eq!(answer.header("access-control-allow-origin"), Some("*"));

    let tag = answer.header("etag").unwrap().trim_end_matches('"');
    let again =
        get(&format!("Origin: https://app.example.com\r\nIf-None-Match: {tag}-gzip\"\r\n")).await;
    assert_eq!((again.status, again.header("etag")), (304, answer.header("etag")));
    assert_eq!(again.header("access-control-allow-origin"), Some("https://app.example.com"));
    assert_eq!(get("If-None-Match: W/\"older\"\r\n").await.status, 200);
}
