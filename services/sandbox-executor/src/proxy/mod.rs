//! The read-only way from a sandbox to the cluster. The identity stays here, outside the jail.

mod policy;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use http::{HeaderValue, Request, Response, StatusCode, header, request::Parts};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tokio::io::{AsyncRead, AsyncWrite};

use self::policy::Refusal;
use crate::AUDIT;

const MAX_REQUEST_BYTES: usize = 32 * 1024;
const MAX_REPORTED_REFUSALS: usize = 20;
const MAX_LOGGED_TARGET: usize = 500;

/// One sandbox's proxy.
#[derive(Clone)]
pub struct Proxy(Arc<Inner>);

struct Inner {
    cluster: Option<kube::Client>,
    namespace: String,
    sandbox: String,
    refused: Mutex<Vec<String>>,
}

impl Proxy {
    pub fn new(cluster: Option<kube::Client>, namespace: String, sandbox: String) -> Self {
        Self(Arc::new(Inner { cluster, namespace, sandbox, refused: Mutex::default() }))
    }

    /// Serves one plain HTTP connection.
    pub async fn serve(self, connection: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request: Request<_>| {
            let (proxy, (request, _body)) = (self.clone(), request.into_parts());
            async move { Ok::<_, Infallible>(proxy.answer(&request).await) }
        });
        let served =
            http1::Builder::new().max_buf_size(MAX_REQUEST_BYTES).serve_connection(TokioIo::new(connection), service);
        if let Err(error) = served.await
            && error.is_parse()
        {
            self.note_refusal("a request", &error);
        }
    }

    /// What was refused since the last call.
    pub fn take_refused(&self) -> Vec<String> {
        self.0.refused.lock().map_or_default(|mut refused| std::mem::take(&mut *refused))
    }

    async fn answer(&self, request: &Parts) -> Response<Body> {
        let Inner { cluster, namespace, sandbox, .. } = &*self.0;
        let line: String = format!("{} {}", request.method, request.uri).chars().take(MAX_LOGGED_TARGET).collect();
        let allowed = policy::judge(request, namespace)
            .and_then(|target| Ok((cluster.as_ref().ok_or(Refusal::NoCluster)?, target)));
        let (cluster, target) = match allowed {
            Ok(allowed) => allowed,
            Err(refusal) => {
                self.note_refusal(&line, &refusal);
                return forbidden(request, &format!("refused by Preflight: {refusal}"));
            }
        };
        tracing::info!(target: AUDIT, sandbox, request = line, "cluster request allowed");
        forward(cluster, &target, request.headers.get(header::ACCEPT)).await.unwrap_or_else(|error| {
            // The error may quote an address or a credential helper's output, so it stays out of the jail.
            tracing::warn!(sandbox, %error, "the cluster did not answer a sandbox's request");
            status(StatusCode::BAD_GATEWAY, "InternalError", "Preflight could not reach the cluster")
        })
    }

    fn note_refusal(&self, request: &str, reason: &dyn std::fmt::Display) {
        tracing::warn!(target: AUDIT, sandbox = self.0.sandbox, request, %reason, "cluster request refused");
        if let Ok(mut refused) = self.0.refused.lock()
            && refused.len() < MAX_REPORTED_REFUSALS
        {
            refused.push(format!("{request}: {reason}"));
        }
    }
}

/// Both messages are built afresh, so no other header crosses in either direction. No redirect is followed.
async fn forward(cluster: &kube::Client, target: &str, accept: Option<&HeaderValue>) -> kube::Result<Response<Body>> {
    let mut request = Request::get(target).body(Body::empty()).map_err(kube::Error::HttpError)?;
    request.headers_mut().extend(accept.map(|value| (header::ACCEPT, value.clone())));
    let (upstream, body) = cluster.send(request).await?.into_parts();
    Ok(response(upstream.status, upstream.headers.get(header::CONTENT_TYPE).cloned(), body))
}

fn forbidden(request: &Parts, message: &str) -> Response<Body> {
    let mut response = status(StatusCode::FORBIDDEN, "Forbidden", message);
    // When discovery is refused kubectl says only "unknown", but it does show a warning.
    let warning = matches!(request.uri.path(), "/api" | "/apis").then(|| format!("299 - {message:?}"));
    response.headers_mut().extend(warning.and_then(|text| Some((header::WARNING, text.try_into().ok()?))));
    response
}

/// The form in which kubectl shows an error's message.
fn status(code: StatusCode, reason: &str, message: &str) -> Response<Body> {
    let status = serde_json::json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": message,
    });
    response(code, Some(HeaderValue::from_static("application/json")), status.to_string().into_bytes().into())
}

fn response(code: StatusCode, content_type: Option<HeaderValue>, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().extend(content_type.map(|value| (header::CONTENT_TYPE, value)));
    response
}
