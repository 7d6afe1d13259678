//! An OTLP receiver on loopback, which takes gRPC and HTTP on one port.

use std::sync::{Arc, Mutex};

use axum::{body::Bytes, http::HeaderMap, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
};
use preflight_testbed::process::block_on;
use prost::Message;
use tonic::{
    Request, Response, Status,
    service::Routes,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use super::tree::Span;

/// What has arrived.
#[derive(Default)]
struct Inbox {
    spans: Vec<Span>,
    /// The content type and `x-team` header of each request.
    requests: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    inbox: Arc<Mutex<Inbox>>,
}

impl Collector {
    pub fn start() -> Self {
        Self::start_with(None)
    }

    pub fn start_with(identity: Option<Identity>) -> Self {
        block_on(async move {
            let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
            let scheme = if identity.is_some() { "https" } else { "http" };
            let collector =
                Self { url: format!("{scheme}://{}", incoming.local_addr().unwrap()), inbox: Arc::default() };
            let receiver = collector.clone();
            let http = post(async move |headers: HeaderMap, body: Bytes| {
                receiver.take(&headers, ExportTraceServiceRequest::decode(body).unwrap());
            });
            let router = Routes::new(TraceServiceServer::new(collector.clone())).into_axum_router();
            let mut server = Server::builder().accept_http1(true);
            if let Some(identity) = identity {
                server = server.tls_config(ServerTlsConfig::new().identity(identity)).unwrap();
            }
            tokio::spawn(server.add_routes(router.route("/v1/traces", http).into()).serve_with_incoming(incoming));
            collector
        })
    }

    pub fn spans(&self) -> Vec<Span> {
        self.inbox.lock().unwrap().spans.clone()
    }

    pub fn requests(&self) -> Vec<(String, String)> {
        self.inbox.lock().unwrap().requests.clone()
    }

    fn take(&self, headers: &HeaderMap, request: ExportTraceServiceRequest) {
        let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        let hex = |bytes: &[u8]| hex::encode(bytes);
        let mut inbox = self.inbox.lock().unwrap();
        inbox.requests.push((header("content-type"), header("x-team")));
        for batch in request.resource_spans {
            let resource = batch.resource.unwrap().attributes;
            inbox.spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
                trace: hex(&span.trace_id),
                id: hex(&span.span_id),
                parent: hex(&span.parent_span_id),
                name: span.name,
                nanoseconds: span.start_time_unix_nano.into()..span.end_time_unix_nano.into(),
                attributes: resource.iter().chain(&span.attributes).map(pair).collect(),
            }));
        }
    }
}

fn pair(attribute: &KeyValue) -> (String, String) {
    let value = match attribute.value.clone().unwrap().value.unwrap() {
        Value::StringValue(text) => text,
        Value::IntValue(number) => number.to_string(),
        Value::BoolValue(truth) => truth.to_string(),
        other => format!("{other:?}"),
    };
    (attribute.key.clone(), value)
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let (metadata, _, request) = request.into_parts();
        self.take(&metadata.into_headers(), request);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}
