//! The reply to a call.

use bytes::Bytes;
use http::HeaderMap;
use serde::de::DeserializeOwned;

use crate::{Cause, Error, xml};

/// A successful reply.
#[derive(Debug)]
pub struct Response {
    pub(crate) operation: &'static str,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
}

impl Response {
    /// The body, as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|error| self.malformed(error))
    }

    /// The text of the body's first XML element of this name.
    pub(crate) fn xml(&self, tag: &str) -> Result<String, Error> {
        xml::text(&self.body, tag).ok_or_else(|| self.malformed(format!("it has no {tag}")))
    }

    /// The error for a reply that is not as its API describes.
    pub fn malformed(&self, why: impl ToString) -> Error {
        Error { operation: self.operation, cause: Cause::Malformed(why.to_string()) }
    }
}
