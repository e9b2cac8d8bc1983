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

#[tokio::test(start_paused = true)]
async fn a_page_cannot_be_framed_or_run_other_scripts() {
    let rig = Rig::new(&[("server.prefix", "/live")]).await;
    for (page, status) in [("admin", 401), ("doctor", 200)] {
        let answer = rig.bare(&format!("GET /live/{page}"), "Accept: text/html\r\n", "").await;
        assert_eq!((answer.status, answer.header("x-frame-options")), (status, Some("DENY")));
        assert_eq!(answer.header("cache-control"), Some("no-store"));
        let policy = answer.header("content-security-policy").unwrap();
        assert!(policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe"));

        let with_slash = rig.bare(&format!("GET /live/{page}/"), "", "").await;
        assert_eq!(with_slash.header("location"), Some(&*format!("../{page}")));
    }
}

#[tokio::test(start_paused = true)]
async fn every_file_of_the_pages_is_served() {
    let rig = Rig::new(&[]).await;
    for (page, folder) in [("admin", "admin"), ("doctor", "doctor"), ("doctor", "shared")] {
        let source = format!("{}/assets/pages/{folder}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(source).unwrap().map(Result::unwrap) {
            let name = file.file_name().into_string().unwrap();
            if name != "index.html" {
                let answer = rig.bare(&format!("GET /{page}/files/{folder}/{name}"), "", "").await;
                assert_eq!(answer.body, std::fs::read_to_string(file.path()).unwrap(), "{name}");
            }
        }
    }
}
