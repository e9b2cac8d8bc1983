//! What publishing in SQL costs, how soon it is delivered, and what an idle gateway asks of the
//! database. Linux only.
//!
//! Run it with `cargo bench -p longhold --bench postgres`. Under `cargo test` it makes the same
//! checks on short runs.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/binary/support/mod.rs"]
mod support;

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, fs, thread};

use support::api::{Api, send};
use support::gateway::{Gateway, Setup};
use support::process::run_with_input;
use support::wait_until;
use test_postgres::Postgres;

const DATA: &str = r#"'{"ticket":"T9","title":"The export does not finish"}'"#;
const END: &str = "null";

fn main() {
    let seconds = if env::args().any(|arg| arg == "--bench") { 10 } else { 1 };
    let server = Postgres::start_with("fsync = on\nshared_buffers = 128MB");
    let start = || Setup::new().set("store.kind", &server.url()).start();
    let first = start();
    idle_cost(&server, seconds);
    commit_rates(&server, &first, seconds);
    let gateways = [first, start()];
    latency(&server, &gateways, 1000, seconds);
}

/// Returns the number of commits.
fn pgbench(server: &Postgres, flags: &str, script: &str) -> u64 {
    let mut pgbench = Postgres::tool("pgbench");
    pgbench.args(["-n", "-M", "prepared", "-f", "-"]).args(flags.split(' ')).arg(server.url());
    let output = run_with_input(&mut pgbench, script).succeeds();
    let count = output
        .lines()
        .find_map(|it| it.strip_prefix("number of transactions actually processed: "));
    count.unwrap().parse().unwrap()
}

fn commit_rates(server: &Postgres, gateway: &Gateway, seconds: u64) {
    let mut session = server.psql();
    session.run(
        "CREATE TABLE orders (id bigserial PRIMARY KEY);
         CREATE TABLE outbox (id bigserial PRIMARY KEY, channel text, type text, data text)",
    );
    let ours = format!("SELECT longhold.publish('tickets', 'created', {DATA});");
    let usual = format!(
        "WITH locked AS (SELECT pg_advisory_xact_lock(1)),
         new AS (INSERT INTO outbox (channel, type, data)
                 SELECT 'tickets', 'created', {DATA} FROM locked RETURNING id)
         SELECT pg_notify('outbox', id::text) FROM new;"
    );
    println!("Commits a second, 32 writers");
    println!(
        "  {:<22} {:>8} {:>8} {:>8} {:>7}",
        "after publishing", "no event", "usual", "longhold", "ratio"
    );
    for (label, work) in [("5 ms of work", "\\sleep 5 ms"), ("no work", "")] {
        let before = session.number("SELECT head FROM longhold.extent");
        let [bare, usual, ours] = ["", &usual, &ours].map(|publish| {
            let script =
                format!("BEGIN;\nINSERT INTO orders DEFAULT VALUES;\n{publish}\n{work}\nCOMMIT;\n");
            pgbench(server, &format!("-c 32 -T {seconds}"), &script)
        });
        gateway.api.head();
        assert_eq!(session.number("SELECT head FROM longhold.extent"), before + ours);
        let ratio = ours as f64 / usual as f64;
        let [bare, usual, ours] = [bare, usual, ours].map(|commits| commits / seconds);
        println!("  {label:<22} {bare:>8} {usual:>8} {ours:>8} {ratio:>6.1}x");
    }
}

/// From just before the commit to the reader's having parsed the event, on each gateway.
fn latency(server: &Postgres, gateways: &[Gateway; 2], rate: u64, seconds: u64) {
    let script =
        "SELECT longhold.publish('timed', 'n', extract(epoch FROM clock_timestamp())::text);\n";
    thread::scope(|scope| {
        let readers = gateways.each_ref().map(|gateway| {
            let (api, after) = (&gateway.api, gateway.api.head());
            scope.spawn(move || delays_ms(api, after))
        });
        let commits = pgbench(server, &format!("-c 8 -R {rate} -T {seconds}"), script);
        server.psql().run(&format!("SELECT longhold.publish('timed', 'n', '{END}')"));
        println!("Commit to delivery, {rate} events a second");
        for (reader, name) in readers.into_iter().zip(["first", "second"]) {
            let mut delays = reader.join().unwrap();
            assert_eq!(delays.len() as u64, commits);
            delays.sort_by(f64::total_cmp);
            let [p50, p99, max] = [0.5, 0.99, 1.0].map(|part| {
                let index = (delays.len().saturating_sub(1) as f64 * part) as usize;
                delays.get(index).copied().unwrap_or(f64::NAN)
            });
            println!("  {name:<6} gateway: p50 {p50:.1} ms, p99 {p99:.1} ms, longest {max:.1} ms");
        }
    });
}

fn delays_ms(api: &Api, mut after: String) -> Vec<f64> {
    let mut delays = Vec::new();
    loop {
        let page =
            send(api.get(&format!("/v1/events?channel=timed&limit=1000&after={after}"))).page();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        for event in page.events {
            let Ok(published) = event.data.get().parse::<f64>() else { return delays };
            delays.push((now - published) * 1000.0);
        }
        after = page.next_cursor;
    }
}

fn idle_cost(server: &Postgres, seconds: u64) {
    let mut admin = server.admin();
    let own = "FROM pg_stat_activity WHERE application_name = 'longhold'";
    wait_until("it has connected", || admin.number(&format!("SELECT count(*) {own}")) == 4);
    let mut readings = || {
        let cpu_ns = |pid| -> u64 {
            let stats = fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
            stats.split(' ').next().unwrap().parse().unwrap()
        };
        let cpu_ns: u64 = admin.run(&format!("SELECT pid {own}")).lines().map(cpu_ns).sum();
        let commits =
            admin.number("SELECT xact_commit FROM pg_stat_database WHERE datname = 'app'");
        let ids = admin.number("SELECT pg_snapshot_xmax(pg_current_snapshot())");
        (Instant::now(), cpu_ns, commits, ids)
    };
    thread::sleep(Duration::from_secs(seconds / 5));
    let before = readings();
    thread::sleep(Duration::from_secs(seconds));
    let after = readings();
    let took = (after.0 - before.0).as_secs_f64();
    println!(
        "An idle gateway: 4 connections, {:.0} transactions a second, {:.2}% of a core, {} writes",
        (after.2 - before.2) as f64 / took,
        (after.1 - before.1) as f64 / took / 1e7,
        after.3 - before.3,
    );
}
