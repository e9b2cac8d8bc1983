//! What can go wrong with a call.

use std::time::Duration;

use longhold_protocol::{ApiError, ErrorCode};

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL, token or key given to the client cannot be sent.
    #[error("{0}")]
    Invalid(String),
    /// The gateway refused the request.
    #[error(transparent)]
    Refused(ApiError),
    /// No whole reply came.
    #[error("no answer from {url}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// The gateway's address.
        url: String,
        /// What the network said.
        cause: String,
        /// False if no attempt got as far as a connection.
        was_sent: bool,
    },
    /// The reply was not a gateway's: a proxy's error page, a redirect or a login form.
    #[error("{url} answered {status}, and not as a longhold gateway does; check the URL")]
    #[non_exhaustive]
    Foreign {
        /// The gateway's address.
        url: String,
        /// The reply's HTTP status.
        status: u16,
    },
}

impl Error {
    /// Whether a publish that failed this way may have been stored all the same.
    pub fn may_have_taken_effect(&self) -> bool {
        match self {
            Self::Invalid(_) => false,
            Self::Refused(error) => error.code == ErrorCode::StoreUnavailable,
            Self::Unreachable { was_sent, .. } => *was_sent,
            Self::Foreign { status, .. } => !(300..500).contains(status),
        }
    }

    /// If the same request may yet succeed, the least time to wait before sending it again.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused(error) if error.retry_after_ms.is_some() => {
                error.retry_after_ms.map(Duration::from_millis)
            }
            Self::Refused(error) => (error.code.status() == 408).then_some(Duration::ZERO),
            Self::Unreachable { .. } | Self::Foreign { status: 408 | 429 | 500.., .. } => {
                Some(Duration::ZERO)
            }
            Self::Invalid(_) | Self::Foreign { .. } => None,
        }
    }
}
