//! Traces: which role a span belongs to, and how W3C trace context gets from one service to the next.
//!
//! Spans are `tracing`'s. Without [`Tracing::layer`] in the subscriber, nothing here has any effect.

mod export;
mod tracer;

use std::{collections::HashMap, time::SystemTime};

use clap::ValueEnum;
use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::{
    Context, KeyValue,
    context::FutureExt,
    propagation::TextMapPropagator,
    trace::{Span as _, SpanBuilder, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub use self::{
    export::{Lifespan, SettingError},
    tracer::Tracing,
};
use crate::{Request, access::Role};

pub(crate) const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";

/// Whose work a span is. Each has its own `service.name`, also where several share a process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Worker {
    /// A command other than `serve`.
    Command,
    Service(Role),
}

impl Worker {
    fn all() -> impl Iterator<Item = Self> {
        Role::value_variants().iter().copied().map(Self::Service).chain([Self::Command])
    }

    fn name(self) -> &'static str {
        match self {
            Self::Command => "cli",
            Self::Service(role) => role.name(),
        }
    }
}

/// The current span as a `traceparent`, or nothing if there is none.
pub fn traceparent() -> String {
    fields().remove(TRACEPARENT).unwrap_or_default()
}

/// The ids of the current trace and span.
pub fn ids() -> Option<(String, String)> {
    Context::map_current(|context| {
        let span = context.span();
        let ids = span.span_context();
        ids.is_valid().then(|| (ids.trace_id().to_string(), ids.span_id().to_string()))
    })
}

/// Makes a span that has not been entered, and all below it, the work of `role` within `traceparent`. If that is empty
/// or malformed, the span begins a trace.
pub fn adopt(span: &Span, role: Role, traceparent: &str) {
    set_parent(span, Worker::Service(role), |name| (name == TRACEPARENT).then_some(traceparent));
}

/// As [`adopt`], for the span of a command other than `serve`.
pub fn adopt_command(span: &Span, traceparent: &str) {
    set_parent(span, Worker::Command, |name| (name == TRACEPARENT).then_some(traceparent));
}

pub(crate) fn adopt_call(span: &Span, role: Role, headers: &HeaderMap) {
    set_parent(span, Worker::Service(role), |name| headers.get(name)?.to_str().ok());
}

fn set_parent<'a>(span: &Span, worker: Worker, field: impl Fn(&str) -> Option<&'a str>) {
    if span.is_disabled() {
        return;
    }
    let named = [TRACEPARENT, TRACESTATE].map(|name| Some((name.to_owned(), field(name)?.to_owned())));
    let fields: HashMap<_, _> = named.into_iter().flatten().collect();
    let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &fields);
    span.set_parent(parent.with_value(worker)).ok();
}

/// Adds attributes to the current span, less those that are empty.
pub fn describe(attributes: &[(&'static str, &str)]) {
    Context::map_current(|context| {
        if context.span().is_recording() {
            let given = attributes.iter().filter(|(_, value)| !value.is_empty());
            context.span().set_attributes(given.map(|(name, value)| KeyValue::new(*name, (*value).to_owned())));
        }
    });
}

/// Keeps the calls of a heartbeat or a poll out of the trace.
pub fn untraced<F: Future>(work: F) -> impl Future<Output = F::Output> {
    work.with_context(Context::new())
}

/// Adds below the current span one that is known only once it is over.
pub fn past_span(name: &'static str, start: SystemTime, end: SystemTime) {
    if let Some(tracer) = tracer::installed() {
        SpanBuilder::from_name(name).with_start_time(start).start(tracer).end_with_timestamp(end);
    }
}

fn fields() -> HashMap<String, String> {
    let mut fields = HashMap::new();
    Context::map_current(|context| TraceContextPropagator::new().inject_context(context, &mut fields));
    fields
}

pub(crate) fn inject(mut request: Request) -> Request {
    for (name, value) in fields().into_iter().filter(|(_, value)| !value.is_empty()) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            request.headers_mut().insert(name, value);
        }
    }
    request
}
