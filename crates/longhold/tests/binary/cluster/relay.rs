//! A TCP relay whose connections can go silent, as when a firewall forgets them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use test_postgres::Postgres;

pub struct Relay {
    pub url: String,
    is_silent: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(server: &Postgres) -> Self {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port());
        let own_port = listener.local_addr().unwrap().port();
        let url = server.url().replace(&format!(":{port}/"), &format!(":{own_port}/"));
        let relay = Self { url, is_silent: Arc::default() };
        let is_silent = Arc::clone(&relay.is_silent);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let is_silent = Arc::clone(&is_silent);
                    thread::spawn(move || pass(from, to, &is_silent));
                }
            }
        });
        relay
    }

    pub fn set_silent(&self, is_silent: bool) {
        self.is_silent.store(is_silent, Ordering::SeqCst);
    }
}

/// A connection that has lost bytes passes nothing more.
fn pass(mut from: TcpStream, mut to: TcpStream, is_silent: &AtomicBool) {
    let (mut chunk, mut is_lost) = ([0; 16 << 10], false);
    to.set_nodelay(true).unwrap();
    while let Ok(length @ 1..) = from.read(&mut chunk) {
        is_lost |= is_silent.load(Ordering::SeqCst);
        if !is_lost && to.write_all(&chunk[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
