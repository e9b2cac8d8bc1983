//! What `/metrics` says.

use super::api::Reply;

pub const WAITERS: &str = "longhold_waiters";
pub const SHED_WAITERS: &str = r#"longhold_sheds_total{limit="waiters"}"#;

pub struct Metrics {
    pub text: String,
}

impl Metrics {
    #[track_caller]
    pub fn of(reply: Reply) -> Self {
        assert_eq!(reply.status, 200, "{}", reply.body);
        Self { text: reply.body }
    }

    /// `series` is a name with its labels.
    #[track_caller]
    pub fn count(&self, series: &str) -> usize {
        let value = self.text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        let value = value.unwrap_or_else(|| panic!("no {series} in:\n{}", self.text));
        value.parse::<f64>().unwrap() as usize
    }

    #[track_caller]
    pub fn polls(&self, reason: &str) -> usize {
        self.count(&format!(r#"longhold_polls_total{{reason="{reason}"}}"#))
    }

    #[track_caller]
    pub fn polls_marked(&self, reason: &str, detail: &str) -> usize {
        self.count(&format!(r#"longhold_polls_total{{reason="{reason}",detail="{detail}"}}"#))
    }
}
