//! Letting callers who ask the same thing at the same time share one answer.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// Holds at most one entry for each waiting caller.
pub struct Merger<Q, A>(Mutex<HashMap<Q, Arc<OnceCell<A>>>>);

impl<Q, A> Default for Merger<Q, A> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Q: Clone + Eq + Hash, A: Clone> Merger<Q, A> {
    /// Runs `work` unless another caller is already at it. If that one is dropped, the next
    /// takes over.
    pub async fn ask(&self, question: Q, work: impl Future<Output = A>) -> A {
        let answer = Arc::clone(self.0.lock().entry(question.clone()).or_default());
        let asking = Asking { merger: self, question, answer };
        asking.answer.get_or_init(|| work).await.clone()
    }
}

struct Asking<'a, Q: Eq + Hash, A> {
    merger: &'a Merger<Q, A>,
    question: Q,
    answer: Arc<OnceCell<A>>,
}

/// The first caller to leave removes the entry. The others keep their share of the answer.
impl<Q: Eq + Hash, A> Drop for Asking<'_, Q, A> {
    fn drop(&mut self) {
        let mut open = self.merger.0.lock();
        if open.get(&self.question).is_some_and(|answer| Arc::ptr_eq(answer, &self.answer)) {
            open.remove(&self.question);
        }
    }
}
