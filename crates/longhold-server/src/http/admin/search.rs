//! Looking back in a log that is read forwards.

use std::collections::VecDeque;
use std::sync::Arc;

use longhold_protocol::{After, ApiError, Cursor, ErrorCode};

use crate::engine::Engine;
use crate::log::Page;
use crate::store::{Interest, PageLimit, Record};

const PAGE: PageLimit = PageLimit { events: 1000, bytes: 1 << 20 };
/// For one search.
const PAGES_MAX: usize = 200;
/// How much further back each try begins.
const GROWTH: u64 = 8;

pub struct Search<'a> {
    engine: &'a Engine,
    interest: &'a Interest,
    pages_left: usize,
}

#[derive(Default)]
pub struct Found {
    /// Oldest first.
    pub records: VecDeque<Arc<Record>>,
    /// Earlier events may have been missed, because the search reached its bound.
    pub gave_up: bool,
}

pub async fn read(engine: &Engine, interest: &Interest, after: After) -> Result<Page, ApiError> {
    engine.log.reader(interest, after, [0; 2]).read(PAGE).await
}

impl<'a> Search<'a> {
    pub fn new(engine: &'a Engine, interest: &'a Interest) -> Self {
        Self { engine, interest, pages_left: PAGES_MAX }
    }

    /// The last `count` events up to and including `last`.
    pub async fn latest(mut self, last: Cursor, count: usize) -> Result<Found, ApiError> {
        let (mut found, mut span) = (Found::default(), count as u64);
        loop {
            let after = self.before(last, span).await?;
            match self.scan(after, last, count).await? {
                Some(records) => found.records = records,
                None => return Ok(Found { gave_up: true, ..found }),
            }
            if found.records.len() == count || matches!(after, After::Start) {
                return Ok(found);
            }
            span = span.saturating_mul(GROWTH);
        }
    }

    /// The event with this id, if it is of interest.
    pub async fn exactly(mut self, id: Cursor) -> Result<Found, ApiError> {
        let after = self.before(id, 1).await?;
        let scanned = self.scan(after, id, 1).await?;
        let gave_up = scanned.is_none();
        let records = scanned.into_iter().flatten().filter(|record| record.id() == id).collect();
        Ok(Found { records, gave_up })
    }

    /// A place that is at least `span` before `cursor`. Beyond the cursor's own epoch no cursor
    /// can be made up, so that leaves the start.
    async fn before(&self, cursor: Cursor, span: u64) -> Result<After, ApiError> {
        let Some(position) = cursor.position().checked_sub(span) else { return Ok(After::Start) };
        let after = Cursor::from_parts(position, cursor.epoch()).into();
        let mut reader = self.engine.log.reader(self.interest, after, [0; 2]);
        match reader.read(PageLimit { events: 1, bytes: 1 }).await {
            Err(error) if error.code == ErrorCode::CursorExpired => Ok(After::Start),
            other => other.map(|_| after),
        }
    }

    /// `None` at the bound.
    async fn scan(
        &mut self,
        mut after: After,
        last: Cursor,
        count: usize,
    ) -> Result<Option<VecDeque<Arc<Record>>>, ApiError> {
        let mut records = VecDeque::new();
        while self.pages_left > 0 {
            self.pages_left -= 1;
            let Page { scan, more } = read(self.engine, self.interest, after).await?;
            records.extend(scan.records.into_iter().filter(|it| it.position() <= last.position()));
            records.drain(..records.len().saturating_sub(count));
            if !more || scan.through.position() >= last.position() {
                return Ok(Some(records));
            }
            after = scan.through.into();
        }
        Ok(None)
    }
}
