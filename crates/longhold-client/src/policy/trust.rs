//! Whether a hold that is still open shows that the gateway is there.

use std::time::Duration;

/// A hold that has stayed open this long counts as live.
pub const LIVE_AFTER: Duration = Duration::from_millis(1500);
/// One slow failure may be a restart. More look like a path that swallows requests.
const DOUBTS_MAX: u32 = 2;

#[derive(Debug, Default)]
pub struct Trust {
    doubts: u32,
}

impl Trust {
    pub fn is_intact(&self) -> bool {
        self.doubts < DOUBTS_MAX
    }

    pub fn learn(&mut self, asked: Duration, lasted: Duration, has_failed: bool) {
        self.doubts = if !has_failed || lasted < LIVE_AFTER {
            0
        } else if lasted > asked {
            DOUBTS_MAX
        } else {
            self.doubts.saturating_add(1)
        };
    }
}
