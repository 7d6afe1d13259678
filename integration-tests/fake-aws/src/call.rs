//! A call, as received.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, Method, Uri};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// One call.
#[derive(Clone, Debug)]
pub struct Call {
    /// As in the signature's scope, such as `ecr`.
    pub service: String,
    /// As in the signature's scope.
    pub region: String,
    /// As AWS names it. Empty if the fake knows none for the route.
    pub operation: String,
    /// The method.
    pub method: Method,
    /// The path and the query, as sent.
    pub uri: Uri,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
    pub(crate) upgrade: Option<hyper::upgrade::OnUpgrade>,
}

impl Call {
    /// The path's segments, decoded. A final `/` adds none.
    pub fn segments(&self) -> Vec<String> {
        let segments = self.uri.path().split_terminator('/').skip(1);
        segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into()).collect()
    }

    /// The query, decoded.
    pub fn query(&self) -> BTreeMap<String, String> {
        form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
    }

    /// A header; empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The body; null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}
