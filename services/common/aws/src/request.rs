//! A call, before it is signed.

use std::{path::PathBuf, time::Duration};

use bytes::Bytes;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{Retry, service::Service};

/// Makes text one segment of a path, or one word of a query.
pub fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// One call of one operation.
pub struct Request {
    pub(crate) service: Service,
    pub(crate) operation: &'static str,
    pub(crate) method: Method,
    /// The path and the query.
    pub(crate) target: String,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// Those of one hop, which a proxy may change.
    pub(crate) unsigned_headers: Vec<(&'static str, String)>,
    pub(crate) body: Body,
    pub(crate) retry: Retry,
    pub(crate) timeout: Duration,
}

pub(crate) enum Body {
    Bytes(Bytes),
    File(PathBuf),
}

impl Request {
    /// A REST call. What `path` holds of names must have been through [`encode`].
    pub fn rest(service: Service, operation: &'static str, method: Method, path: impl Into<String>) -> Self {
        Self {
            service,
            operation,
            method,
            target: path.into(),
            headers: Vec::new(),
            unsigned_headers: Vec::new(),
            body: Body::Bytes(Bytes::new()),
            retry: Retry::UNLESS_RUN,
            timeout: Duration::from_secs(60),
        }
    }

    /// A JSON 1.1 call.
    pub fn rpc(service: Service, operation: &'static str, body: &Value) -> Self {
        Self::rest(service, operation, Method::POST, "/")
            .header("x-amz-target", format!("{}.{operation}", service.target))
            .body("application/x-amz-json-1.1", body.to_string())
    }

    /// A call of the query protocol that has no parameters.
    pub fn action(service: Service, operation: &'static str, version: &str) -> Self {
        Self::rest(service, operation, Method::POST, "/")
            .body("application/x-www-form-urlencoded", format!("Action={operation}&Version={version}"))
    }

    /// Adds to the query. An empty value leaves the name alone, as in S3's `?lifecycle`.
    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.target.push(if self.target.contains('?') { '&' } else { '?' });
        self.target += &encode(name);
        if !value.is_empty() {
            self.target += &format!("={}", encode(value));
        }
        self
    }

    /// Adds a header, which is signed.
    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// Sets the body.
    pub fn body(self, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { body: Body::Bytes(body.into()), ..self }.header("content-type", content_type)
    }

    /// Sets a REST-JSON body.
    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    /// Streams a file as the body, outside the signature, which only S3 allows.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        Self { body: Body::File(path.into()), ..self }
    }

    /// In place of [`Retry::UNLESS_RUN`].
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// How long one try may take, to the end of its reply, in place of a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}
