//! Small tools for tasks that run at once. They know nothing of events.

mod budget;
mod merge;
mod task;

pub use budget::{Budget, Share};
pub use merge::Merger;
pub use task::Task;
