//! Sends spans over OTLP, from a thread of its own and through a bounded queue, so that no collector holds up work.

use std::{
    env, fs, io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use opentelemetry::KeyValue;
use opentelemetry_otlp::{ExporterBuildError, RetryPolicy, SpanExporter, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    runtime::Tokio,
    trace::{self as sdk, SdkTracerProvider, SpanData, span_processor_with_async_runtime::BatchSpanProcessor},
};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::Worker;
use crate::{is_local, metrics::Counter, status::root_cause};

/// How long a process that is ending waits for its collector, unless the exporter's timeout is set.
const LAST_WAIT: Duration = Duration::from_secs(1);
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);

static SPANS: Counter<1> = Counter::new("trace_spans", "Spans sent to the collector", ["result"]);

/// How long the process will live.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifespan {
    /// Somebody is waiting for it to end, so an export that fails is not tried again.
    Command,
    /// Until it is stopped.
    Service,
}

/// Why the `OTEL_*` variables cannot be followed.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    /// It names something other than OTLP.
    #[error("OTEL_TRACES_EXPORTER is {0:?}; use otlp or none")]
    Exporter(String),
    /// It names a protocol that is not built in.
    #[error("the OTLP protocol is {0:?}; use grpc or http/protobuf")]
    Protocol(String),
    /// A certificate or key cannot be read.
    #[error("cannot read {0}: {1}")]
    File(String, #[source] io::Error),
    /// The certificates are unusable.
    #[error("cannot set up TLS: {}", root_cause(.0))]
    Tls(#[from] reqwest::Error),
    /// The endpoint or the compression is unusable.
    #[error(transparent)]
    Build(#[from] ExporterBuildError),
    /// There is no thread to send from.
    #[error("cannot start a thread: {0}")]
    Thread(#[source] io::Error),
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn otlp(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn file(name: &str) -> Result<Option<Vec<u8>>, SettingError> {
    otlp(name).map(|path| fs::read(&path).map_err(|error| SettingError::File(path, error))).transpose()
}

fn is_wanted() -> Result<bool, SettingError> {
    match variable("OTEL_TRACES_EXPORTER").map(|names| names.to_lowercase()) {
        _ if variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true")) => Ok(false),
        None => Ok(otlp("ENDPOINT").is_some()),
        Some(names) if names.split(',').any(|name| name.trim() == "otlp") => Ok(true),
        Some(names) if names == "none" => Ok(false),
        Some(names) => Err(SettingError::Exporter(names)),
    }
}

pub(super) struct Export {
    pub providers: Vec<(Worker, SdkTracerProvider)>,
    last_wait: Duration,
    runtime: Runtime,
}

impl Export {
    pub(super) fn start(lifespan: Lifespan) -> Result<Option<Self>, SettingError> {
        if !is_wanted()? {
            return Ok(None);
        }
        let timeout = otlp("TIMEOUT").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
        let link = Link::new(timeout.unwrap_or(USUAL_TIMEOUT))?;
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("traces").enable_all().build();
        let runtime = runtime.map_err(SettingError::Thread)?;
        let _entered = runtime.enter();
        let exporters = Worker::all().map(|_| link.exporter(lifespan)).collect::<Result<Vec<_>, _>>()?;
        let failing = Arc::<AtomicBool>::default();
        let provider = |(worker, exporter)| {
            let processor = BatchSpanProcessor::builder(Watched { exporter, failing: Arc::clone(&failing) }, Tokio);
            let provider = SdkTracerProvider::builder().with_resource(resource(worker));
            (worker, provider.with_span_processor(processor.build()).build())
        };
        let providers = Worker::all().zip(exporters).map(provider).collect();
        Ok(Some(Self { providers, last_wait: timeout.unwrap_or(LAST_WAIT), runtime }))
    }

    pub(super) fn finish(self) {
        let (until, (done, ended)) = (Instant::now() + self.last_wait, mpsc::channel());
        // Shutting down blocks for as long as the collector takes, whatever limit it is given.
        for (_, provider) in self.providers {
            let done = done.clone();
            thread::spawn(move || done.send(provider.shutdown()).ok());
        }
        drop(done);
        let mut answers =
            std::iter::repeat_with(|| ended.recv_timeout(until.saturating_duration_since(Instant::now())));
        if answers.find_map(Result::err) == Some(RecvTimeoutError::Timeout) {
            tracing::warn!("the last spans may be lost, since the collector did not answer in {:?}", self.last_wait);
        }
        self.runtime.shutdown_background();
    }
}

/// `OTEL_SERVICE_NAME` stands in for `preflight`, so that roles stay apart.
fn resource(worker: Worker) -> Resource {
    let given = Resource::builder_empty().with_detector(Box::new(EnvResourceDetector::new())).build();
    let family = variable("OTEL_SERVICE_NAME").or_else(|| Some(given.get(&"service.name".into())?.to_string()));
    Resource::builder_empty()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(variable("HOSTNAME").map(|name| KeyValue::new("host.name", name)))
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_service_name(format!("{}-{}", family.as_deref().unwrap_or("preflight"), worker.name()))
        .build()
}

/// The exporter reads the endpoint and the headers itself, and leaves TLS to us.
enum Link {
    Grpc(Option<Box<ClientTlsConfig>>),
    Http(reqwest::Client),
}

impl Link {
    fn new(timeout: Duration) -> Result<Self, SettingError> {
        let endpoint = otlp("ENDPOINT").unwrap_or_else(|| "http://localhost".to_owned());
        let insecure = otlp("INSECURE").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let encrypted = endpoint.starts_with("https://") || !endpoint.starts_with("http://") && !insecure;
        let (authority, identity) = (file("CERTIFICATE")?, file("CLIENT_CERTIFICATE")?.zip(file("CLIENT_KEY")?));
        match otlp("PROTOCOL").as_deref().unwrap_or("http/protobuf") {
            "grpc" => {
                let mut tls = match authority {
                    Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                    None => ClientTlsConfig::new().with_native_roots(),
                };
                if let Some((certificate, key)) = identity {
                    tls = tls.identity(Identity::from_pem(certificate, key));
                }
                Ok(Self::Grpc(encrypted.then(|| Box::new(tls))))
            }
            "http/protobuf" => {
                // This fails only if a provider is installed already.
                #[allow(deprecated, reason = "ring is the one provider, as it builds without cmake")]
                let _ = rustls::crypto::ring::default_provider().install_default();
                // A redirect would carry the headers, which may hold a key, to a host that nobody named.
                let mut client =
                    reqwest::Client::builder().timeout(timeout).redirect(reqwest::redirect::Policy::none());
                // Reading the system's certificates takes longer than a static derivation.
                if authority.is_some() || !encrypted {
                    client =
                        client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&authority.unwrap_or_default())?);
                }
                if let Some((certificate, key)) = identity {
                    client = client.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
                }
                Ok(Self::Http(if is_local(&endpoint) { client.no_proxy() } else { client }.build()?))
            }
            other => Err(SettingError::Protocol(other.to_owned())),
        }
    }

    fn exporter(&self, lifespan: Lifespan) -> Result<SpanExporter, ExporterBuildError> {
        let retries = if lifespan == Lifespan::Command { RetryPolicy::disabled() } else { RetryPolicy::default() };
        match self {
            Self::Http(client) => {
                SpanExporter::builder().with_http().with_http_client(client.clone()).with_retry_policy(retries).build()
            }
            Self::Grpc(tls) => {
                let builder = SpanExporter::builder().with_tonic().with_retry_policy(retries);
                tls.iter().fold(builder, |builder, tls| builder.with_tls_config((**tls).clone())).build()
            }
        }
    }
}

/// Counts what is sent, and warns once for each outage.
#[derive(Debug)]
struct Watched {
    exporter: SpanExporter,
    failing: Arc<AtomicBool>,
}

impl sdk::SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len() as f64;
        let result = self.exporter.export(batch).await;
        SPANS.add([if result.is_ok() { "accepted" } else { "lost" }], spans);
        if let (false, Err(error)) = (self.failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            tracing::warn!("spans are being lost, since the collector does not take them: {error}");
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
