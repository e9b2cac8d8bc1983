//! Moving the cursor only past what is handled and saved.

use std::collections::VecDeque;

use futures_util::{Stream, TryFutureExt, stream};
use longhold_protocol::After;

use super::reader::Reader;
use super::{Batch, State, Subscription};
use crate::retries::Retries;
use crate::{Client, CursorStore, Error};

/// How much is handled between saves.
#[derive(Clone, Copy, PartialEq)]
pub enum Portion {
    Event,
    Page,
}

pub struct Delivery<S> {
    client: Client,
    reader: Reader,
    store: S,
    portion: Portion,
    /// What is left of one page. The reader is not asked for more until this is empty.
    unsettled: VecDeque<Batch>,
    retries: Retries,
}

impl<S: CursorStore> Delivery<S> {
    pub async fn start(subscription: Subscription<S>, portion: Portion) -> Result<Self, Error> {
        let Subscription { options, on_status, mut store } = subscription;
        let client = options.client.clone();
        let mut reader = Reader::new(options, on_status);
        if let Some(saved) = store.load().await.map_err(Error::of("cursor store"))? {
            reader.after = saved.into();
        }
        if let After::Cursor(cursor) = reader.after {
            reader.monitor.update(|status| status.cursor = Some(cursor));
        }
        let retries = Retries::for_loop(&client);
        Ok(Self { client, reader, store, portion, unsettled: VecDeque::new(), retries })
    }

    /// Each batch is settled when the next is asked for.
    pub fn stream(
        subscription: Subscription<S>,
        portion: Portion,
    ) -> impl Stream<Item = Result<Batch, Error>> + Send {
        let step = |mut delivery: Self| async move {
            if !delivery.unsettled.is_empty() {
                delivery.settle(Ok(())).await?;
            }
            Ok(delivery.current().await?.map(|batch| (batch, delivery)))
        };
        Self::start(subscription, portion)
            .map_ok(move |delivery| stream::try_unfold(delivery, step))
            .try_flatten_stream()
    }

    /// The batch to handle. It stays the same until it is settled well.
    pub async fn current(&mut self) -> Result<Option<Batch>, Error> {
        if self.unsettled.is_empty()
            && let Some(batch) = self.reader.next().await?
        {
            self.queue(batch);
        }
        Ok(self.unsettled.front().cloned())
    }

    /// Saves the current batch's cursor and moves on, or else waits out a backoff.
    pub async fn settle(&mut self, handled: Result<(), Error>) -> Result<(), Error> {
        let Some(batch) = self.unsettled.front() else { return Ok(()) };
        let (cursor, count) = (batch.cursor, batch.events.len() as u64);
        let saved = match handled {
            Ok(()) => self.store.save(cursor).await.map_err(Error::of("cursor store")),
            failed => failed,
        };
        if let Err(error) = saved {
            self.reader.monitor.failed();
            let moment = self.retries.back_off(error)?;
            self.client.environment.sleep_until(moment).await;
            return Ok(());
        }
        self.unsettled.pop_front();
        self.retries.reset();
        self.reader.monitor.update(|status| {
            (status.state, status.cursor) = (State::Live, Some(cursor));
            status.events += count;
        });
        Ok(())
    }

    fn queue(&mut self, mut batch: Batch) {
        if self.portion == Portion::Event {
            let singly = batch.events.drain(..);
            self.unsettled.extend(singly.map(|it| Batch { cursor: it.id, events: vec![it] }));
        }
        if self.unsettled.back().is_none_or(|last| last.cursor != batch.cursor) {
            self.unsettled.push_back(batch);
        }
    }
}
