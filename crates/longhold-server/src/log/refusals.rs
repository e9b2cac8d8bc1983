//! What a caller is told when the log cannot serve it.

use longhold_protocol::{ApiError, ErrorCode, ExpiryReason};

use crate::policy::retry;
use crate::store::{ReadError, StoreError};

pub fn refusal(error: ReadError) -> ApiError {
    match error {
        ReadError::Expired(reason) => expired(reason),
        ReadError::Store(error) => unavailable(&error),
    }
}

pub fn expired(reason: ExpiryReason) -> ApiError {
    let cause = match reason {
        ExpiryReason::Retention => "events after this cursor have been removed by retention",
        _ => "this cursor is from another log, or from history that a restore undid",
    };
    let message =
        format!("{cause}; reload your data from snapshot_url, and resume from its cursor");
    let mut error = ApiError::new(ErrorCode::CursorExpired, message);
    error.reason = Some(reason);
    error
}

pub fn unavailable(error: &StoreError) -> ApiError {
    let message = match error {
        StoreError::Full => "the gateway's disk is full; publishing resumes once space is freed, \
                             so try again later"
            .into(),
        StoreError::Away(_) => return away(),
        StoreError::Backlog => {
            let message = "a backlog that was published in SQL comes first; nothing was stored, \
                           so try again shortly";
            return retry::later(ErrorCode::Overloaded, message, retry::SOON);
        }
        StoreError::Failed(_) | StoreError::Private(_) => format!(
            "the store failed ({}); try again, and retry a publish with the same \
             Idempotency-Key, since it may have been stored",
            public_cause(error)
        ),
    };
    retry::later(ErrorCode::StoreUnavailable, message, retry::SOON)
}

pub fn public_cause(error: &StoreError) -> String {
    match error {
        StoreError::Private(_) | StoreError::Away(_) => "the gateway's log says why".into(),
        error => error.to_string(),
    }
}

pub fn away() -> ApiError {
    let message = "this gateway cannot reach its database; try again, and retry a publish with \
                   the same Idempotency-Key";
    retry::later(ErrorCode::StoreUnavailable, message, retry::SOON)
}

pub fn closed() -> ApiError {
    retry::later(ErrorCode::Draining, "the gateway has shut down; try again shortly", retry::SOON)
}
