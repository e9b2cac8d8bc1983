//! Who is asking, and what they may do.

mod grants;
mod local;
mod secret;
mod token;

use std::sync::Arc;

use longhold_protocol::{ApiError, ErrorCode};

pub use grants::Grants;
pub use token::Signer;
use token::Verifier;

use crate::{Error, Settings};

/// The request headers that decide access.
#[derive(Clone, Copy, Default)]
pub struct Credentials<'a> {
    pub authorization: Option<&'a [u8]>,
    pub host: Option<&'a [u8]>,
    pub origin: Option<&'a [u8]>,
}

pub enum Auth {
    Tokens {
        verifier: Box<Verifier>,
        signer: Signer,
    },
    /// Programs on this machine may do anything; web pages of other origins, nothing.
    Off(Arc<Grants>),
}

impl Auth {
    /// Blocks while it reads or generates the secret.
    pub fn open(settings: &Settings) -> Result<Self, Error> {
        if !settings.auth.enabled {
            return Ok(Self::Off(Arc::new(Grants::everything())));
        }
        let secret = secret::find_or_generate(settings)?;
        let verifier = Box::new(Verifier::new(&secret)?);
        Ok(Self::Tokens { verifier, signer: Signer::from_secret(&secret)? })
    }

    pub fn check(&self, credentials: Credentials, now_ms: u64) -> Result<Arc<Grants>, ApiError> {
        match self {
            Self::Tokens { verifier, .. } => {
                let grants = verifier.grants(bearer_token(credentials.authorization)?)?;
                grants.check_time(now_ms)?;
                Ok(grants)
            }
            Self::Off(everything) => {
                local::check(credentials.host, credentials.origin)?;
                Ok(Arc::clone(everything))
            }
        }
    }
}

fn bearer_token(authorization: Option<&[u8]>) -> Result<&[u8], ApiError> {
    const REMEDY: &str = "send `Authorization: Bearer TOKEN`; `longhold token` makes one";
    let Some(header) = authorization else {
        return Err(unauthorized(format!("the request has no token; {REMEDY}")));
    };
    match header.split_at_checked("Bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"Bearer ") => Ok(token.trim_ascii()),
        _ => Err(unauthorized(format!("the Authorization header has no bearer token; {REMEDY}"))),
    }
}

fn unauthorized(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::Unauthorized, message)
}
