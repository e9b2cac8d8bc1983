//! Moving the cursor only past what is handled and saved.

use std::collections::VecDeque;

use futures_util::{Stream, stream};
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
    has_loaded: bool,
    portion: Portion,
    /// What is left of one page. The reader is not asked for more until this is empty.
    unsettled: VecDeque<Batch>,
    retries: Retries,
}

impl<S: CursorStore> Delivery<S> {
    pub fn new(subscription: Subscription<S>, portion: Portion) -> Self {
        let Subscription { options, on_status, store } = subscription;
        Self {
            client: options.client.clone(),
            retries: Retries::for_loop(&options.client),
            reader: Reader::new(options, on_status),
            store,
            has_loaded: false,
            portion,
            unsettled: VecDeque::new(),
        }
    }

    /// Settles the last batch by how it was `handled`, and gives the one to handle now: after a
    /// failure, the same again.
    pub async fn next(&mut self, handled: Result<(), Error>) -> Result<Option<Batch>, Error> {
        while !self.has_loaded {
            self.load().await?;
        }
        self.settle(handled).await?;
        if self.unsettled.is_empty()
            && let Some(batch) = self.reader.next().await?
        {
            self.queue(batch);
        }
        Ok(self.unsettled.front().cloned())
    }

    pub fn into_stream(self) -> impl Stream<Item = Result<Batch, Error>> + Send {
        stream::try_unfold(self, |mut delivery| async move {
            Ok(delivery.next(Ok(())).await?.map(|batch| (batch, delivery)))
        })
    }

    async fn load(&mut self) -> Result<(), Error> {
        match self.store.load().await.map_err(Error::of("cursor store")) {
            Ok(saved) => self.reader.after = saved.map_or(self.reader.after, After::from),
            Err(error) => return self.back_off(error).await,
        }
        self.has_loaded = true;
        self.retries.reset();
        if let After::Cursor(cursor) = self.reader.after {
            self.reader.monitor.update(|status| status.cursor = Some(cursor));
        }
        Ok(())
    }

    async fn back_off(&mut self, error: Error) -> Result<(), Error> {
        self.reader.monitor.failed();
        let moment = self.retries.back_off(error)?;
        self.client.environment.sleep_until(moment).await;
        Ok(())
    }

    async fn settle(&mut self, handled: Result<(), Error>) -> Result<(), Error> {
        let Some(batch) = self.unsettled.front() else { return Ok(()) };
        let (cursor, count) = (batch.cursor, batch.events.len() as u64);
        let saved = match handled {
            Ok(()) => self.store.save(cursor).await.map_err(Error::of("cursor store")),
            failed => failed,
        };
        if let Err(error) = saved {
            return self.back_off(error).await;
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
