//! A whole reply, from the gateway or from whatever stands in its way.

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;

use crate::Error;

pub struct Answer {
    /// The gateway's address.
    pub url: String,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let foreign = || Error::Foreign { url: self.url.clone(), status: self.status.as_u16() };
        if !self.status.is_success() {
            return Err(
                serde_json::from_slice(&self.body).map_or_else(|_| foreign(), Error::Refused)
            );
        }
        serde_json::from_slice(&self.body).map_err(|fault| {
            if !fault.is_eof() {
                return foreign();
            }
            let cause = "the reply was cut short".into();
            Error::Unreachable { url: self.url.clone(), cause, was_sent: true }
        })
    }
}
