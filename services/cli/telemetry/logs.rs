//! Log lines, as text or as one JSON object each.

use std::{
    fmt, io,
    sync::atomic::{AtomicBool, Ordering},
};

use preflight_core::mask::mask;
use preflight_rpc::trace;
use serde_json::{Map, Value};
use tracing::{
    Event,
    field::{Field, Visit},
};
use tracing_subscriber::{
    Layer, Registry,
    filter::filter_fn,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
};

static JSON: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Whether whoever reads standard error expects nothing there but JSON.
pub fn are_json() -> bool {
    JSON.load(Ordering::Relaxed)
}

pub fn layer(format: LogFormat) -> impl Layer<Registry> {
    JSON.store(format == LogFormat::Json, Ordering::Relaxed);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(console::colors_enabled_stderr()).boxed(),
        LogFormat::Json => lines.event_format(Json).boxed(),
    };
    lines.with_filter(filter_fn(|it| !it.is_span()))
}

/// The subscriber's own JSON knows nothing of trace ids.
struct Json;

impl<N: for<'a> FormatFields<'a> + 'static> FormatEvent<Registry, N> for Json {
    fn format_event(&self, _: &FmtContext<'_, Registry, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = Line::default();
        line.put("timestamp", jiff::Timestamp::now().to_string());
        line.put("level", event.metadata().level().as_str());
        line.put("target", event.metadata().target());
        if let Some((trace_id, span_id)) = trace::ids() {
            line.put("trace_id", trace_id);
            line.put("span_id", span_id);
        }
        event.record(&mut line);
        writeln!(writer, "{}", Value::Object(line.0))
    }
}

#[derive(Default)]
struct Line(Map<String, Value>);

impl Line {
    fn put(&mut self, name: &str, value: impl Into<Value>) {
        self.0.entry(name).or_insert(value.into());
    }
}

impl Visit for Line {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.put(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.put(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.put(field.name(), value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.put(field.name(), mask(value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
