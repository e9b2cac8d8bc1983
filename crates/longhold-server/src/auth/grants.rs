//! What a verified token allows.

use std::sync::Arc;

use longhold_protocol::{Access, ApiError, Channel, ErrorCode, Pattern, Tenant, quoted};

use super::unauthorized;
use crate::clock;
use crate::store::{ChannelSet, Interest};

#[derive(Debug)]
pub struct Grants {
    pub tenant: Tenant,
    pub user: Option<Arc<str>>,
    pub expires_ms: u64,
    starts_ms: u64,
    subscribe: ChannelSet,
    publish: ChannelSet,
}

impl Grants {
    pub(super) fn new(access: Access, user: Option<&str>, starts_ms: u64, expires_ms: u64) -> Self {
        Self {
            tenant: access.tenant,
            user: user.map(Arc::from),
            expires_ms,
            starts_ms,
            subscribe: ChannelSet::new(access.subscribe),
            publish: ChannelSet::new(access.publish),
        }
    }

    pub(super) fn everything() -> Self {
        let mut access = Access::default();
        access.subscribe.push(Pattern::everything());
        access.publish.push(Pattern::everything());
        Self::new(access, None, 0, u64::MAX)
    }

    pub(super) fn check_time(&self, now_ms: u64) -> Result<(), ApiError> {
        if now_ms >= self.expires_ms {
            let message = format!(
                "the token expired at {}; get a new one and resume from the same cursor",
                clock::rfc3339(self.expires_ms)
            );
            return Err(ApiError::new(ErrorCode::TokenExpired, message));
        }
        if now_ms < self.starts_ms {
            return Err(unauthorized(format!(
                "the token is not valid before {} (nbf); check the signer's clock",
                clock::rfc3339(self.starts_ms)
            )));
        }
        Ok(())
    }

    /// What a read of `wanted` may see: all of it, or nothing. With no channels named, that is
    /// everything the token may read.
    pub fn interest(&self, wanted: Vec<Pattern>) -> Result<Interest, ApiError> {
        if let Some(refused) = wanted.iter().find(|pattern| !self.subscribe.covers(pattern)) {
            return Err(forbidden("read", &quoted(&refused.to_string()), "subscribe"));
        }
        if self.subscribe.patterns().is_empty() {
            return Err(forbidden("read", "any channel", "subscribe"));
        }
        let channels =
            if wanted.is_empty() { self.subscribe.clone() } else { ChannelSet::new(wanted) };
        Ok(Interest { tenant: self.tenant.clone(), channels })
    }

    pub fn check_publish(&self, channel: &Channel) -> Result<(), ApiError> {
        if self.publish.matches(channel.as_str()) {
            return Ok(());
        }
        Err(forbidden("publish to", &quoted(channel.as_str()), "publish"))
    }

    /// About how much memory keeping this takes.
    pub(super) fn footprint(&self) -> usize {
        const ALLOCATION_BYTES: usize = 48;
        let patterns = self.subscribe.patterns().iter().chain(self.publish.patterns());
        let names = [self.tenant.as_str(), self.user.as_deref().unwrap_or_default()];
        let texts = patterns.map(Pattern::stem).chain(names);
        size_of::<Self>() + texts.map(|text| text.len() + ALLOCATION_BYTES).sum::<usize>()
    }
}

fn forbidden(action: &str, what: &str, claim: &str) -> ApiError {
    let message =
        format!("the token may not {action} {what}; grant it in the longhold.{claim} claim");
    ApiError::new(ErrorCode::Forbidden, message)
}
