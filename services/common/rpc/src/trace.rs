//! Carries W3C trace context from a caller's span to the span of the call it makes.

use std::collections::HashMap;

use http::{HeaderName, HeaderValue};
use opentelemetry::{
    propagation::TextMapPropagator,
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::{Span, Subscriber, field};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, registry::LookupSpan};

use crate::Request;

/// Gives spans their trace ids. Without it in the subscriber there is no context to carry.
pub fn layer<S: Subscriber + for<'span> LookupSpan<'span>>() -> impl Layer<S> {
    tracing_opentelemetry::layer().with_tracer(SdkTracerProvider::builder().build().tracer("preflight"))
}

pub(crate) fn inject(mut request: Request) -> Request {
    let mut fields = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut fields);
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            request.headers_mut().insert(name, value);
        }
    }
    request
}

/// The span in which a call is served.
pub(crate) fn serving(request: &Request) -> Span {
    let method = request.uri().path().trim_start_matches('/');
    let span = tracing::info_span!(parent: None, "rpc", otel.name = method, otel.kind = "server", trace = field::Empty);
    let propagator = TraceContextPropagator::new();
    let fields: HashMap<String, String> = propagator
        .fields()
        .filter_map(|name| Some((name.to_owned(), request.headers().get(name)?.to_str().ok()?.to_owned())))
        .collect();
    if span.set_parent(propagator.extract(&fields)).is_ok() {
        span.record("trace", field::display(span.context().span().span_context().trace_id()));
    }
    span
}
