//! Untyped calls to the API server.

use std::time::Duration;

use http::{Method, header::CONTENT_TYPE};
use serde_json::Value;

use crate::process::PATIENCE;

#[derive(Clone)]
pub(crate) struct Api(pub kube::Client);

impl Api {
    /// Makes one call, repeating it while the server cannot be reached, as during a restart.
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> kube::Result<Value> {
        let media = if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let give_up = tokio::time::Instant::now() + PATIENCE;
        loop {
            let request = http::Request::builder().method(&method).uri(path).header(CONTENT_TYPE, media);
            match self.0.request(request.body(body.clone()).unwrap()).await {
                Err(kube::Error::Api(status)) if status.code < 500 => return Err(kube::Error::Api(status)),
                Err(_) if tokio::time::Instant::now() < give_up => tokio::time::sleep(Duration::from_millis(200)).await,
                result => return result,
            }
        }
    }

    pub async fn get(&self, path: &str) -> Option<Value> {
        self.call(Method::GET, path, &Value::Null).await.ok()
    }
}
