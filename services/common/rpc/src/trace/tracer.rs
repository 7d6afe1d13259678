//! One tracer for the process, which hands each span to its role's provider.

use std::{collections::HashMap, sync::OnceLock};

use opentelemetry::{
    Context,
    trace::{SpanBuilder, Tracer, TracerProvider},
};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span};
use tracing::Subscriber;
use tracing_subscriber::{Layer, filter::filter_fn, registry::LookupSpan};

use super::{Lifespan, SettingError, Worker, export::Export};
use crate::access::Role;

static INSTALLED: OnceLock<ByRole> = OnceLock::new();

pub(super) fn installed() -> Option<&'static ByRole> {
    INSTALLED.get()
}

/// A process's traces.
pub struct Tracing {
    tracer: ByRole,
    export: Option<Export>,
}

impl Tracing {
    /// Sends spans where the `OTEL_*` variables say, if they name a place.
    pub fn from_environment(lifespan: Lifespan) -> Result<Option<Self>, SettingError> {
        let Some(export) = Export::start(lifespan)? else { return Ok(None) };
        let tracers =
            export.providers.iter().map(|(worker, provider)| (*worker, provider.tracer("preflight"))).collect();
        Ok(Some(Self { tracer: ByRole(tracers), export: Some(export) }))
    }

    /// Gives spans their ids, for logs and for the services that are called, and keeps none.
    pub fn unexported() -> Self {
        let tracer = SdkTracerProvider::builder().build().tracer("preflight");
        Self { tracer: ByRole(Worker::all().map(|worker| (worker, tracer.clone())).collect()), export: None }
    }

    /// It takes our own spans, and no log lines: those may quote a workload.
    pub fn layer<S: Subscriber + for<'span> LookupSpan<'span>>(&self) -> impl Layer<S> + use<S> {
        tracing_opentelemetry::layer()
            .with_tracer(INSTALLED.get_or_init(|| self.tracer.clone()).clone())
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_filter(filter_fn(|it| it.is_span() && it.target().starts_with("preflight")))
    }

    /// Sends the spans that have ended, and gives up on a collector that does not answer soon.
    pub fn finish(self) {
        if let Some(export) = self.export {
            export.finish();
        }
    }
}

#[derive(Clone)]
pub(super) struct ByRole(HashMap<Worker, SdkTracer>);

impl Tracer for ByRole {
    type Span = Span;

    fn build_with_context(&self, builder: SpanBuilder, parent: &Context) -> Span {
        // The controller alone works without having been called.
        let worker = parent.get().unwrap_or(&Worker::Service(Role::Controller));
        self.0[worker].build_with_context(builder, parent)
    }
}
