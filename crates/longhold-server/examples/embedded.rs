//! A support desk with the gateway inside it: `cargo run --example embedded [ADDRESS]`.
//!
//! Creating a ticket publishes an event in process. Listing tickets hands out a cursor and a
//! token, with which a client follows `/live/v1/events`.

use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use longhold_server::protocol::{Channel, Claims, NewEvent, Tenant};
use longhold_server::{Gateway, Settings, Signer};
use serde_json::json;
use serde_json::value::to_raw_value;
use tokio::net::TcpListener;

#[derive(Clone)]
struct Desk {
    gateway: Gateway,
    signer: Signer,
    channel: Channel,
    /// Stands for the application's own database.
    titles: Arc<Mutex<Vec<String>>>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut settings = Settings::default();
    // The tickets are in memory, so their events should be too.
    settings.set("store.kind", "memory")?.read_environment()?;
    let gateway = Gateway::open(settings).await?;
    let signer = gateway.signer().ok_or("this example needs auth on")?.clone();
    let desk = Desk {
        gateway: gateway.clone(),
        signer,
        channel: "tickets".parse()?,
        titles: Arc::default(),
    };
    let app = Router::new()
        .route("/tickets", get(list_tickets).post(create_ticket))
        .nest("/live", gateway.router())
        .with_state(desk);

    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".into());
    let listener = TcpListener::bind(address).await?;
    let url = format!("http://{}", listener.local_addr()?);
    println!("The desk is at {url}. Try:\n");
    println!("  curl {url}/tickets");
    println!("  curl -H 'Authorization: Bearer TOKEN' '{url}/live/v1/events?after=CURSOR'");
    println!("  curl -d 'The printer is on fire' {url}/tickets");

    let draining = gateway.clone();
    let stop = async move {
        let _ = tokio::signal::ctrl_c().await;
        draining.drain();
    };
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;
    gateway.close().await;
    Ok(())
}

async fn list_tickets(State(desk): State<Desk>) -> String {
    // The cursor first: a ticket created in between then comes twice, rather than never.
    let cursor = desk.gateway.cursor();
    let tickets = desk.titles.lock().expect("no handler panics").clone();

    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut claims = Claims::new(now.as_secs() + 3600);
    claims.longhold.subscribe.push(desk.channel.into());
    json!({"tickets": tickets, "cursor": cursor, "token": desk.signer.sign(&claims)}).to_string()
}

async fn create_ticket(State(desk): State<Desk>, title: String) -> (StatusCode, String) {
    let number = {
        let mut titles = desk.titles.lock().expect("no handler panics");
        titles.push(title.clone());
        titles.len()
    };
    let data = to_raw_value(&json!({"number": number, "title": title})).expect("this is JSON");
    let event = NewEvent::new(desk.channel, data).with_type("ticket_created");
    match desk.gateway.publish(&Tenant::default(), event).await {
        Ok(id) => (StatusCode::CREATED, json!({"number": number, "event": id}).to_string()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}
