//! Where a request gets its token.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use crate::environment::Environment;
use crate::{BoxError, Error};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

type Fetch = dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

pub enum Token {
    None,
    AtHand(Box<dyn Fn() -> String + Send + Sync>),
    /// The lock is held while fetching, so that requests which need a token share one fetch.
    Fetched {
        fetch: Box<Fetch>,
        kept: Mutex<Option<String>>,
    },
}

impl Token {
    pub async fn get(&self, environment: &dyn Environment) -> Result<Option<String>, Error> {
        let (fetch, mut kept) = match self {
            Self::None => return Ok(None),
            Self::AtHand(token) => return Ok(Some(token())),
            Self::Fetched { fetch, kept } => (fetch, kept.lock().await),
        };
        if kept.is_none() {
            let fetched = tokio::select! {
                biased;
                fetched = fetch() => fetched,
                () = async { environment.sleep(FETCH_TIMEOUT).await } => {
                    Err(format!("it gave no token in {FETCH_TIMEOUT:?}").into())
                }
            };
            *kept = Some(fetched.map_err(Error::of("token source"))?);
        }
        Ok(kept.clone())
    }

    /// Forgets a token that was refused, unless another request has replaced it already.
    pub async fn forget(&self, refused: &str) {
        if let Self::Fetched { kept, .. } = self {
            kept.lock().await.take_if(|kept| kept == refused);
        }
    }

    pub fn is_renewable(&self) -> bool {
        matches!(self, Self::Fetched { .. })
    }
}
