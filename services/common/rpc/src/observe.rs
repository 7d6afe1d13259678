//! Gives each call that is served a span and its metrics. A call lasts until its stream has ended.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Instant,
};

use http::HeaderMap;
use http_body::Frame;
use tonic::{Code, Status, body::Body};
use tracing::{Instrument, Span, field::Empty};

use crate::{
    Reply, Request,
    access::Role,
    metrics::{Counter, Histogram},
    trace,
};

static CALLS: Counter<3> = Counter::new("rpc_calls", "Calls served", ["role", "method", "code"]);
static SECONDS: Histogram<2> = Histogram::new("rpc_seconds", "Time to the end of a call", ["role", "method"]);

/// By number, as the gRPC specification spells them.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// Probes, reflection and paths that no contract has are answered unobserved.
pub(crate) fn call(request: Request, answer: impl FnOnce(Request) -> Reply) -> Reply {
    let Some(mut call) = Call::begin(&request) else { return answer(request) };
    let reply = answer(request).instrument(call.span.clone());
    Box::pin(async move {
        let response = reply.await.inspect_err(|status| call.code = status.code())?;
        Ok(match code_in(response.headers()) {
            Some(code) => {
                call.code = code;
                drop(call);
                response
            }
            None => response.map(|body| Body::new(Observed { body, call: Some(call) })),
        })
    })
}

fn role_serving(service: &str) -> Option<Role> {
    match service.strip_prefix("preflight.v1.")? {
        "GeneratorService" => Some(Role::Generator),
        "CheckerService" => Some(Role::Checker),
        "SandboxService" => Some(Role::SandboxExecutor),
        "LibraryService" => Some(Role::Library),
        _ => None,
    }
}

fn code_in(headers: &HeaderMap) -> Option<Code> {
    headers.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

/// It is counted when it is dropped, so that a call whose caller left counts too.
struct Call {
    role: Role,
    method: &'static str,
    code: Code,
    began: Instant,
    span: Span,
}

impl Call {
    fn begin(request: &Request) -> Option<Self> {
        let name = &preflight_proto::METHODS.iter().find(|path| **path == request.uri().path())?[1..];
        let (service, method) = name.split_once('/')?;
        let role = role_serving(service)?;
        // Services also call each other to renew leases and look for work, and that begins no trace.
        let is_work = role == Role::Generator || matches!(method, "Check" | "OpenSandbox");
        let span = if is_work || request.headers().contains_key(trace::TRACEPARENT) {
            tracing::info_span!(
                parent: None,
                "rpc",
                otel.name = name,
                otel.kind = "server",
                otel.status_code = Empty,
                rpc.system = "grpc",
                rpc.service = service,
                rpc.method = method,
                rpc.grpc.status_code = Empty,
            )
        } else {
            Span::none()
        };
        trace::adopt_call(&span, role, request.headers());
        Some(Self { role, method, code: Code::Cancelled, began: Instant::now(), span })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        CALLS.inc([self.role.name(), self.method, CODES[self.code as usize]]);
        SECONDS.observe([self.role.name(), self.method], self.began.elapsed());
        // A span ends when it was last left.
        let _entered = self.span.enter();
        self.span.record("rpc.grpc.status_code", self.code as i32);
        if is_the_servers_fault(self.code) {
            self.span.record("otel.status_code", "error");
        }
    }
}

/// As OpenTelemetry's conventions have it.
fn is_the_servers_fault(code: Code) -> bool {
    use Code::*;
    matches!(code, Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss)
}

struct Observed {
    body: Body,
    call: Option<Call>,
}

impl http_body::Body for Observed {
    type Data = <Body as http_body::Body>::Data;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Status>>> {
        // In memory a stream is polled within its reader's span, where the polling behind a watch does not belong.
        let _untraced = opentelemetry::Context::new().attach();
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let code = match &frame {
            Some(Ok(frame)) => frame.trailers_ref().and_then(code_in),
            Some(Err(status)) => Some(status.code()),
            None => None,
        };
        if let Some(code) = code
            && let Some(mut call) = self.call.take()
        {
            call.code = code;
        } else if let Some(call) = self.call.as_mut().filter(|_| frame.is_some()) {
            // A reader that has its answer need not wait for the trailers.
            call.code = Code::Ok;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
