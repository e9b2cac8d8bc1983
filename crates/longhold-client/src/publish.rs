//! Adding to the log, and finding its head.

use longhold_protocol::{Cursor, NewEvent};
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize};

use crate::answer::Answer;
use crate::request::header;
use crate::{Client, Error};

impl Client {
    /// Publishes all of the events or none, and returns their ids.
    ///
    /// Every attempt carries the same idempotency key, so a retry never stores an event twice.
    /// Without a key of yours, a random one is used.
    pub async fn publish(
        &self,
        events: &[NewEvent],
        idempotency_key: Option<&str>,
    ) -> Result<Vec<Cursor>, Error> {
        #[derive(Serialize)]
        struct Batch<'a> {
            events: &'a [NewEvent],
        }
        #[derive(Deserialize)]
        struct Published {
            ids: Vec<Cursor>,
        }
        let key = idempotency_key.map_or_else(random_key, |key| Ok(key.into()))?;
        let request = (self.post("events", &Batch { events })?)
            .header("Idempotency-Key", header("the idempotency key", &key)?);
        self.write(request, |answer| answer.json()).await.map(|Published { ids }| ids)
    }

    /// The head of the log. Take it before reading your own data, and subscribe after it.
    pub async fn cursor(&self) -> Result<Cursor, Error> {
        self.read(self.head_request(), decode_head).await
    }

    pub(crate) fn head_request(&self) -> RequestBuilder {
        self.request(Method::GET, &["cursor"], &[])
    }
}

pub fn decode_head(answer: Answer) -> Result<Cursor, Error> {
    #[derive(Deserialize)]
    struct Head {
        cursor: Cursor,
    }
    answer.json().map(|Head { cursor }| cursor)
}

/// An idempotency key that nobody else will use.
pub fn random_key() -> Result<String, Error> {
    let mut key = [0; 16];
    getrandom::fill(&mut key)
        .map_err(|fault| Error::Invalid(format!("no random numbers for a key: {fault}")))?;
    Ok(hex::encode(key))
}
