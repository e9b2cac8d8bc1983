//! What the tasks of one workload share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use http::HeaderValue;
use longhold_server::Settings;
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::caller::Caller;
use crate::dialect::{self, Dialect, Pace, Page, Poll};
use crate::gateway::Gateway;
use crate::ledger::{Ledger, Position};
use crate::meter::Meter;
use crate::net::{Endpoint, Headers};
use crate::options::Options;
use crate::progress::Progress;
use crate::report::Outcome;
use crate::tokens::Tokens;
use crate::workloads::Workload;

const LOOK_INTERVAL: Duration = Duration::from_millis(2);
const SHOW_INTERVAL: Duration = Duration::from_millis(200);

pub struct Run {
    pub options: Options,
    pub gateway: Option<Mutex<Gateway>>,
    pub polled: Rc<Endpoint>,
    published: Rc<Endpoint>,
    browser_headers: Rc<Headers>,
    pub tokens: Tokens,
    /// The head of the log before the run's first event.
    start: String,
    pub ledger: RefCell<Ledger>,
    pub meter: Meter,
    pub progress: Progress,
    pub fell_behind: Cell<bool>,
    failure: RefCell<Option<anyhow::Error>>,
    failed: Notify,
}

/// Fails only if the workload could not begin.
pub async fn perform(
    workload: Workload,
    options: &Options,
    local: Option<&Settings>,
) -> anyhow::Result<Outcome> {
    let run = Rc::new(Run::prepare(workload, options, local).await?);
    let figures = tokio::select! {
        biased;
        () = run.failed.notified() => Err(run.failure.take().expect("it is set before the notice")),
        figures = workload.measure(&run) => figures,
        _ = async { tokio::join!(run.meter.watch(), run.show_progress()) } => unreachable!(),
    };
    let (mut obituary, mut syncs_to_memory) = (None, false);
    if let Some(gateway) = &run.gateway {
        let mut gateway = gateway.lock().await;
        (obituary, syncs_to_memory) = (gateway.obituary(), gateway.syncs_to_memory());
    }
    let verified = run.ledger.borrow().so_far();
    let error = (verified.faults().map(|faults| format!("deliveries were faulty: {faults}")))
        .or(obituary)
        .or(figures.as_ref().err().map(|error| format!("{error:#}")));
    Ok(Outcome {
        workload,
        figures: figures.ok().filter(|_| error.is_none()).unwrap_or_default(),
        verified,
        fell_behind: run.fell_behind.get(),
        server_read_from: run.meter.source(),
        syncs_to_memory,
        error,
    })
}

impl Run {
    async fn prepare(
        workload: Workload,
        options: &Options,
        local: Option<&Settings>,
    ) -> anyhow::Result<Self> {
        let remote = &options.remote;
        let (gateway, url, processes) = match &remote.url {
            Some(url) => (None, url.clone(), remote.pid.clone()),
            None => {
                let mut gateway = Gateway::prepare(&options.own)?;
                let (url, process) = gateway.start().await?;
                (Some(gateway), url, vec![process])
            }
        };
        let own_settings = gateway.as_ref().map(|gateway| &gateway.settings);
        let certificate = own_settings.map_or(remote.certificate.as_deref(), Settings::certificate);
        let polled = Endpoint::find(&url, certificate, options.patience).await?;
        let published = match &remote.publish_url {
            Some(url) => Endpoint::find(url, certificate, options.patience).await?,
            None => Rc::clone(&polled),
        };
        let stem = format!("{}{:08x}:", remote.prefix.as_str(), fastrand::u32(..));
        let tokens = Tokens::new(options, own_settings.or(local), &stem)?;
        let (mut start, mut metrics) = (String::new(), None);
        if options.dialect == Dialect::Longhold {
            start = Caller::new(&polled, &tokens.shared, options)?.head().await?;
            metrics = Some(Caller::new(&polled, &tokens.admin, options)?);
        }
        let meter = Meter::new(processes, metrics).await;
        ensure!(
            remote.pid.is_empty() || meter.source() == Some("/proc"),
            "/proc does not show every process of --pid; correct it, or leave it out"
        );
        Ok(Self {
            options: options.clone(),
            gateway: gateway.map(Mutex::new),
            browser_headers: dialect::browser_headers(&polled, &options.clients)?,
            polled,
            published,
            tokens,
            start,
            ledger: RefCell::new(Ledger::new(stem, options.sizes.event_bytes)),
            meter,
            progress: Progress::new(workload),
            fell_behind: Cell::new(false),
            failure: RefCell::new(None),
            failed: Notify::new(),
        })
    }

    /// A task whose failure ends the workload.
    pub fn spawn(self: &Rc<Self>, task: impl Future<Output = anyhow::Result<()>> + 'static) {
        let run = Rc::clone(self);
        spawn_local(async move {
            if let Err(error) = task.await {
                run.failure.borrow_mut().get_or_insert(error);
                run.failed.notify_one();
            }
        });
    }

    pub fn publisher(&self) -> anyhow::Result<Caller> {
        Caller::new(&self.published, &self.tokens.shared, &self.options)
    }

    /// From before the run's first event.
    pub fn poll(&self, patterns: &[String], token: Option<HeaderValue>, pace: Pace) -> Poll {
        let Options { dialect, clients, .. } = &self.options;
        let headers = Rc::clone(&self.browser_headers);
        let mut poll = Poll::new(*dialect, clients.post, patterns, headers, token);
        poll.set_pace(pace);
        poll.set_cursor(&self.start);
        poll
    }

    /// `arrived` is given for a live delivery, whose latency counts.
    pub fn verify<'a>(
        &self,
        body: &'a [u8],
        reader: &mut Position,
        arrived: Option<Instant>,
    ) -> anyhow::Result<Page<'a>> {
        let mut ledger = self.ledger.borrow_mut();
        let page = Page::read(self.options.dialect, body, ledger.payloads.bytes(), |event| {
            ledger.receive(reader, event, arrived);
        })?;
        // A loss is not yet certain: the event may still come, out of order.
        let tally = ledger.so_far();
        ensure!(tally.repeated + tally.out_of_order + tally.wrong == 0, "a delivery was faulty");
        Ok(page)
    }

    /// Waits for every delivery that is due, and fails if any was lost.
    pub async fn deliveries(&self) -> anyhow::Result<()> {
        let (mut delivered, mut changed) = (0, Instant::now());
        while !self.ledger.borrow().is_settled() && changed.elapsed() < self.options.patience {
            sleep(LOOK_INTERVAL).await;
            let now_delivered = self.ledger.borrow().so_far().delivered;
            if now_delivered > delivered {
                (delivered, changed) = (now_delivered, Instant::now());
            }
        }
        self.ledger.borrow_mut().give_up();
        self.ledger.borrow().so_far().faults().map_or(Ok(()), |faults| Err(anyhow!(faults)))
    }

    /// The same, and then for the waiters to be parked again.
    pub async fn settle(&self) -> anyhow::Result<()> {
        self.deliveries().await?;
        self.meter.until_quiet().await;
        Ok(())
    }

    pub async fn keep_in_step(&self) -> anyhow::Result<()> {
        if self.options.in_step {
            self.progress.step("ready");
            tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new()))
                .await??;
        }
        Ok(())
    }

    async fn show_progress(&self) {
        loop {
            self.progress.show(self.ledger.borrow().so_far());
            sleep(SHOW_INTERVAL).await;
        }
    }
}
