//! Reads from the store, for readers behind the tail.

use std::collections::HashMap;
use std::sync::Arc;

use longhold_protocol::Cursor;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::{STORE_TIMEOUT, too_slow};
use crate::store::{Interest, PageLimit, Query, ReadError, Scan, Store};

/// A query without its `through`: a page that ends a little earlier serves just as well.
type Question = (Interest, Option<Cursor>, PageLimit);
type Answer = Arc<OnceCell<Result<Scan, ReadError>>>;

/// Lets identical reads share one trip to the store. Holds one entry per waiting request at most.
#[derive(Default)]
pub struct Backlog(Mutex<HashMap<Question, Answer>>);

impl Backlog {
    pub async fn read(&self, store: &dyn Store, query: Query) -> Result<Scan, ReadError> {
        let question = (query.interest.clone(), query.after, query.limit);
        let answer = Arc::clone(self.0.lock().entry(question.clone()).or_default());
        let asking = Asking { backlog: self, question, answer };
        let scan = timeout(STORE_TIMEOUT, asking.answer.get_or_init(|| store.read(query))).await;
        scan.cloned().unwrap_or_else(|_| Err(too_slow().into()))
    }
}

struct Asking<'a> {
    backlog: &'a Backlog,
    question: Question,
    answer: Answer,
}

/// The first reader to leave removes the entry. The others keep their share of the answer.
impl Drop for Asking<'_> {
    fn drop(&mut self) {
        let mut open = self.backlog.0.lock();
        if open.get(&self.question).is_some_and(|answer| Arc::ptr_eq(answer, &self.answer)) {
            open.remove(&self.question);
        }
    }
}
