//! `/admin` on one of several gateways that share a PostgreSQL.

use serde_json::{Value, json};
use test_postgres::Postgres;

use super::driver::Page;
use crate::support::api::send;
use crate::support::gateway::{Gateway, Setup};
use crate::support::{assert_contains, wait_until};

fn ask(gateway: &Gateway, route: &str, question: Value) -> Value {
    send(gateway.admin().post(&format!("/admin/api/{route}"), question.to_string())).json(200)
}

#[test]
fn what_another_gateway_has_just_done_is_seen() {
    let server = Postgres::start();
    let on_it = || Setup::new().set("store.kind", &server.url());
    let lagging = on_it().set("postgres.listen", "false").set("postgres.idle_tick", "1m").start();
    let other = on_it().start();

    let cursor = other.api.publish("c", "1");
    assert_eq!(ask(&lagging, "events", json!({"channel": "c"}))["items"][0]["id"], cursor);

    let finds_no_fault = |cursor: &str, event: &str| {
        let answer = ask(&lagging, "explain", json!({"cursor": cursor, "event": event}));
        let checks = answer["checks"].as_array().unwrap();
        assert!(checks.len() == 2 && checks.iter().all(|it| it["is_fault"] == false), "{answer}");
    };
    finds_no_fault(&cursor, &other.api.publish("c", "2"));
    finds_no_fault(&other.api.publish("new", "3"), "new");

    other.api.set("/v1/channels/jobs/state/42", 7);
    assert_eq!(ask(&lagging, "state", json!({"channel": ""}))["items"][0]["json"], "7");

    let user = other.api_with_token(&["--jti", "one"]);
    send(other.admin().post("/v1/revocations", r#"{"jti":"one"}"#)).json(201);
    let answer = ask(&lagging, "explain", json!({"token": user.token}));
    assert_contains(&answer.to_string(), "revoked");
}

#[test]
fn the_stores_warnings_are_shown_and_described() {
    let (server, elsewhere) = (Postgres::start(), Postgres::start());
    let on_it = || Setup::new().set("store.kind", &server.url());
    let deaf = on_it().set("postgres.listen_url", &elsewhere.url()).start();
    let other = on_it().start();
    wait_until("it notices that it hears nothing", || {
        other.api.publish("c", "1");
        deaf.api.value("/health").get("warnings").is_some()
    });

    let token = deaf.admin().token.as_ref().unwrap();
    let mut page = Page::open(&format!("{}/admin#token={token}", deaf.api.url));
    assert_contains(&page.wait_for("The store warns"), "from the database do not arrive");

    let reply = &deaf.api.value("/openapi.json")["paths"]["/health"]["get"]["responses"]["200"];
    let schema = &reply["content"]["application/json"]["schema"];
    assert_eq!(schema["properties"]["warnings"]["type"], "array");
    assert_eq!(schema["required"], json!(["status"]));
}
