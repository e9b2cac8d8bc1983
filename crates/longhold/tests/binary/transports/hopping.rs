//! One cursor, carried from each transport to each other one.

use std::io::BufReader;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{iter, thread};

use reqwest::blocking::RequestBuilder;
use serde_json::Value;

use crate::support::api::{Api, send};
use crate::support::gateway::{Gateway, Setup};
use crate::support::streams::{server_sent, socket_messages};

const ROUNDS: usize = 4;
const TRANSPORTS: [Transport; 4] = [poll, stream_by_query, stream_by_header, socket];

type Transport = fn(&Gateway, &str) -> Steps;
type Steps = Box<dyn Iterator<Item = Step>>;

/// A move of the cursor: an event with its number, or a heartbeat or the end of a page.
struct Step {
    cursor: String,
    number: Option<usize>,
}

impl Step {
    fn event(event: &Value) -> Self {
        let number = event["data"].as_u64().unwrap_or_else(|| panic!("not ours: {event}"));
        Self { cursor: event["id"].as_str().unwrap().into(), number: Some(number as usize) }
    }

    fn quiet(cursor: &Value) -> Self {
        Self { cursor: cursor.as_str().unwrap().into(), number: None }
    }
}

fn poll(gateway: &Gateway, cursor: &str) -> Steps {
    let (api, mut cursor) = (gateway.api.clone(), cursor.to_owned());
    let pages = iter::repeat_with(move || {
        let page = send(api.get(&format!("/v1/events?channel=c&after={cursor}"))).json(200);
        let end = Step::quiet(&page["next_cursor"]);
        cursor.clone_from(&end.cursor);
        page["events"].as_array().unwrap().iter().map(Step::event).chain([end]).collect::<Vec<_>>()
    });
    Box::new(pages.flatten())
}

fn stream_by_query(gateway: &Gateway, cursor: &str) -> Steps {
    stream(gateway.api.get(&format!("/v1/stream?channel=c&after={cursor}")))
}

/// As `EventSource` comes back: with the URL that it began with.
fn stream_by_header(gateway: &Gateway, cursor: &str) -> Steps {
    stream(gateway.api.get("/v1/stream?channel=c&after=start").header("Last-Event-ID", cursor))
}

fn stream(request: RequestBuilder) -> Steps {
    let body = BufReader::new(request.send().unwrap().error_for_status().unwrap());
    Box::new(server_sent(body).map(|message| {
        let data: Value = serde_json::from_str(&message.data).unwrap();
        let step = match message.name.as_deref() {
            None => Step::event(&data),
            Some("heartbeat") => Step::quiet(&data["cursor"]),
            _ => panic!("unexpected {message:?}"),
        };
        assert_eq!(message.id.as_ref(), Some(&step.cursor));
        step
    }))
}

fn socket(gateway: &Gateway, cursor: &str) -> Steps {
    Box::new(socket_messages(gateway, &format!("channel=c&after={cursor}")).map(|text| {
        let message: Value = serde_json::from_str(&text).unwrap();
        match message["op"].as_str() {
            Some("event") => Step::event(&message["event"]),
            Some("heartbeat") => Step::quiet(&message["cursor"]),
            _ => panic!("unexpected {message}"),
        }
    }))
}

struct Reader {
    cursor: String,
    ids: Vec<String>,
}

impl Reader {
    fn take(&mut self, steps: &mut Steps) {
        let Step { cursor, number } = steps.next().expect("the stream should stay open");
        assert!(cursor >= self.cursor, "the cursor went back from {} to {cursor}", self.cursor);
        if let Some(number) = number {
            assert_eq!(number, self.ids.len(), "a gap or a repeat after {}", self.cursor);
            self.ids.push(cursor.clone());
        }
        self.cursor = cursor;
    }

    fn read_up_to(&mut self, events: usize, steps: &mut Steps) {
        while self.ids.len() < events {
            self.take(steps);
        }
    }
}

#[derive(Default)]
struct Publisher {
    published: AtomicUsize,
    should_stop: AtomicBool,
}

impl Publisher {
    /// Numbers in small batches, among events that only a heartbeat or a page's end can pass.
    fn run(&self, api: &Api) -> Vec<String> {
        let mut ids = Vec::new();
        for size in (1..=3).cycle().take_while(|_| !self.should_stop.load(SeqCst)) {
            let ours = (ids.len()..).take(size).map(|number| ("c".into(), number.to_string()));
            let batch = api.publish_batch(ours.chain([("other".into(), "null".into())]));
            ids.extend_from_slice(&batch[..size]);
            self.published.store(ids.len(), SeqCst);
        }
        ids
    }
}

#[test]
fn a_reader_that_hops_gets_every_event_once_and_in_order() {
    hop_during_publishing(Setup::new());
}

#[test]
fn so_does_one_whose_events_come_from_the_store_itself() {
    hop_during_publishing(Setup::new().set("limits.tail_bytes", "0"));
}

fn hop_during_publishing(setup: Setup) {
    let gateway = setup.start();
    let mut reader = Reader { cursor: gateway.api.head(), ids: vec![] };
    let publisher = Arc::<Publisher>::default();
    let publishing = thread::spawn({
        let (publisher, api) = (Arc::clone(&publisher), gateway.api.clone());
        move || publisher.run(&api)
    });

    let pairs = TRANSPORTS.into_iter().flat_map(|from| TRANSPORTS.map(|to| [from, to]));
    for (hop, transport) in iter::repeat_n(pairs, ROUNDS).flatten().flatten().enumerate() {
        let mut steps = transport(&gateway, &reader.cursor);
        // Some hops leave a backlog unread, and others go on to events that are yet to be published.
        if hop % 3 == 0 {
            reader.read_up_to(publisher.published.load(SeqCst) + 4, &mut steps);
        }
        (0..=hop % 5).for_each(|_| reader.take(&mut steps));
    }

    publisher.should_stop.store(true, SeqCst);
    let published = publishing.join().unwrap();
    reader.read_up_to(published.len(), &mut socket(&gateway, &reader.cursor));
    assert_eq!(reader.ids, published);
    gateway.wait_for_waiters(0);
}
