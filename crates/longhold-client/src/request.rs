//! Making one request, once.

use std::future;
use std::sync::Mutex;
use std::time::Duration;

use longhold_protocol::root_cause;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Serialize;

use crate::answer::Answer;
use crate::policy::hold::MARGIN;
use crate::{Client, Error};

/// Just over the most that a gateway can be set to send.
const REPLY_BYTES_MAX: usize = 257 << 20;

pub struct Attempt {
    pub answer: Result<Answer, Error>,
    /// When the request left, which is after its token was fetched.
    pub began: Duration,
    pub lasted: Duration,
}

impl Client {
    pub(crate) fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, String)],
    ) -> RequestBuilder {
        let mut url = self.base.clone();
        (url.path_segments_mut().expect("an HTTP URL has a path"))
            .pop_if_empty()
            .push("v1")
            .extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.http.request(method, url)
    }

    pub(crate) fn post(&self, route: &str, body: &impl Serialize) -> Result<RequestBuilder, Error> {
        let request = self.request(Method::POST, &[route], &[]);
        Ok(request.header(CONTENT_TYPE, "application/json").body(to_json(body)?))
    }

    /// Gives up after `limit`, unless the reply is still arriving.
    pub(crate) async fn attempt(&self, request: RequestBuilder, limit: Duration) -> Attempt {
        self.attempt_beside(request, limit, async {}).await
    }

    /// `meanwhile` starts when the request leaves, and is dropped when it ends.
    pub(crate) async fn attempt_beside(
        &self,
        request: RequestBuilder,
        limit: Duration,
        meanwhile: impl Future<Output = ()>,
    ) -> Attempt {
        let token = self.token.get(&*self.environment).await;
        let began = self.environment.now();
        let beside = async {
            meanwhile.await;
            future::pending().await
        };
        let answer = match token {
            Ok(token) => tokio::select! {
                biased;
                never = beside => never,
                answer = self.send_as(token, request, limit) => answer,
            },
            Err(error) => Err(error),
        };
        Attempt { answer, began, lasted: self.environment.now().saturating_sub(began) }
    }

    async fn send_as(
        &self,
        token: Option<String>,
        mut request: RequestBuilder,
        limit: Duration,
    ) -> Result<Answer, Error> {
        if let Some(token) = &token {
            let mut bearer = header("the token", &format!("Bearer {}", token.trim()))?;
            bearer.set_sensitive(true);
            request = request.header(AUTHORIZATION, bearer);
        }
        let deadline = Deadline(Mutex::new(self.environment.now().saturating_add(limit)));
        let expiry = async {
            while self.environment.now() < deadline.get() {
                self.environment.sleep_until(deadline.get()).await;
            }
        };
        let answer = tokio::select! {
            biased;
            answer = self.receive(request, &deadline) => {
                answer.map_err(|fault| (root_cause(&fault), !fault.is_connect()))
            }
            () = expiry => Err((format!("timed out after {limit:.0?}"), true)),
        };
        let url = || self.base.to_string();
        let answer = answer.map_err(|(cause, was_sent)| Error::Unreachable {
            url: url(),
            cause,
            was_sent,
        })?;
        if let (StatusCode::UNAUTHORIZED, Some(token)) = (answer.status, &token) {
            self.token.forget(token).await;
        }
        Ok(answer)
    }

    async fn receive(
        &self,
        request: RequestBuilder,
        deadline: &Deadline,
    ) -> reqwest::Result<Answer> {
        let mut response = self.environment.send(request).await?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let mut body = Vec::new();
        while body.len() < REPLY_BYTES_MAX
            && let Some(chunk) = response.chunk().await?
        {
            // A large page on a slow link must get through. Heartbeats earn no time.
            if !chunk.trim_ascii().is_empty() {
                deadline.put_off(self.environment.now() + MARGIN);
            }
            body.extend_from_slice(&chunk);
        }
        let arrived = self.environment.date();
        Ok(Answer { url: self.base.to_string(), status, headers, body, arrived })
    }
}

struct Deadline(Mutex<Duration>);

impl Deadline {
    fn get(&self) -> Duration {
        *self.0.lock().expect("no holder panics")
    }

    fn put_off(&self, until: Duration) {
        let later = self.get().max(until);
        *self.0.lock().expect("no holder panics") = later;
    }
}

pub fn to_json(value: &(impl Serialize + ?Sized)) -> Result<String, Error> {
    serde_json::to_string(value)
        .map_err(|fault| Error::Invalid(format!("the value cannot be written as JSON: {fault}")))
}

pub fn header(what: &str, text: &str) -> Result<HeaderValue, Error> {
    HeaderValue::from_bytes(text.as_bytes())
        .map_err(|_| Error::Invalid(format!("{what} has a control character in it; remove that")))
}
