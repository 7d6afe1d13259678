//! Prometheus metrics. Each is a static beside the code that it measures, and registers itself when first used.
//!
//! ```text
//! static DECISIONS: Counter<1> = Counter::new("gate_decisions", "Workloads that the gate answered", ["answer"]);
//! DECISIONS.inc(["ready"]);   // preflight_gate_decisions_total{answer="ready"}
//! ```
//!
//! A label's value is a `&'static str`, so that no caller's input can make the series grow without bound.

use std::{
    fmt, io,
    sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError, atomic::AtomicU64},
    time::Duration,
};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use prometheus_client::{
    encoding::{EncodeMetric, text},
    metrics::{TypedMetric, counter, family::Family, gauge, histogram},
    registry::Registry,
};
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// In seconds: from a call in memory to an hour in a queue.
const BUCKETS: [f64; 17] =
    [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0];

type Labels<const N: usize> = [&'static str; N];

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix("preflight")));
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Metric<M, const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: Labels<N>,
    fresh: fn() -> M,
    family: OnceLock<Family<[(&'static str, &'static str); N], M>>,
}

impl<M, const N: usize> Metric<M, N>
where
    M: EncodeMetric + TypedMetric + Clone + fmt::Debug + Send + Sync + 'static,
{
    const fn new(name: &'static str, help: &'static str, labels: Labels<N>, fresh: fn() -> M) -> Self {
        Self { name, help, labels, fresh, family: OnceLock::new() }
    }

    fn series(&self, values: Labels<N>) -> M {
        let family = self.family.get_or_init(|| {
            let family = Family::new_with_constructor(self.fresh);
            registry().register(self.name, self.help, family.clone());
            family
        });
        family.get_or_create_owned(&std::array::from_fn(|index| (self.labels[index], values[index])))
    }
}

/// A total that only grows, with `N` labels. Its name gets `_total`.
pub struct Counter<const N: usize>(Metric<counter::Counter<f64, AtomicU64>, N>);

impl<const N: usize> Counter<N> {
    /// `help` has no full stop.
    pub const fn new(name: &'static str, help: &'static str, labels: Labels<N>) -> Self {
        Self(Metric::new(name, help, labels, Default::default))
    }

    /// Adds one.
    pub fn inc(&self, labels: Labels<N>) {
        self.add(labels, 1.0);
    }

    /// Adding zero at start-up lets Prometheus see the first increase, which an alert on a rare event needs.
    pub fn add(&self, labels: Labels<N>, amount: f64) {
        self.0.series(labels).inc_by(amount);
    }
}

/// A level, with `N` labels.
pub struct Gauge<const N: usize>(Metric<gauge::Gauge, N>);

impl<const N: usize> Gauge<N> {
    /// `help` has no full stop.
    pub const fn new(name: &'static str, help: &'static str, labels: Labels<N>) -> Self {
        Self(Metric::new(name, help, labels, Default::default))
    }

    /// For a gauge that nothing holds.
    pub fn set(&self, labels: Labels<N>, level: i64) {
        self.0.series(labels).set(level);
    }

    /// Raises the level until the result is dropped.
    pub fn hold(&self, labels: Labels<N>, amount: i64) -> Held {
        let gauge = self.0.series(labels);
        gauge.inc_by(amount);
        Held { gauge, amount }
    }
}

/// A share of a [`Gauge`].
#[derive(Debug)]
pub struct Held {
    gauge: gauge::Gauge,
    amount: i64,
}

impl Held {
    /// Makes the share this large.
    pub fn resize(&mut self, amount: i64) {
        self.gauge.inc_by(amount - std::mem::replace(&mut self.amount, amount));
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.gauge.dec_by(self.amount);
    }
}

/// Lengths of time, with `N` labels.
pub struct Histogram<const N: usize>(Metric<histogram::Histogram, N>);

impl<const N: usize> Histogram<N> {
    /// `name` ends in `_seconds`, and `help` has no full stop.
    pub const fn new(name: &'static str, help: &'static str, labels: Labels<N>) -> Self {
        Self(Metric::new(name, help, labels, || histogram::Histogram::new(BUCKETS)))
    }

    /// Counts one.
    pub fn observe(&self, labels: Labels<N>, time: Duration) {
        self.0.series(labels).observe(time.as_secs_f64());
    }
}

fn render() -> String {
    let mut page = String::new();
    text::encode(&mut page, &registry()).expect("a String takes any text");
    page
}

/// Answers `GET /metrics` for as long as it is polled.
pub async fn serve(listener: TcpListener) -> io::Result<()> {
    static BUILD: Gauge<1> = Gauge::new("build_info", "Always 1", ["version"]);
    BUILD.set([env!("CARGO_PKG_VERSION")], 1);
    let metrics = get(async || ([(CONTENT_TYPE, OPEN_METRICS)], render()));
    axum::serve(listener, Router::new().route("/metrics", metrics)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_exported_under_its_labels() {
        static LOAVES: Counter<2> = Counter::new("loaves", "Baked", ["flour", "oven"]);
        static TRAYS: Gauge<0> = Gauge::new("trays", "In use", []);
        static BAKING: Histogram<1> = Histogram::new("baking_seconds", "In the oven", ["oven"]);
        LOAVES.inc(["rye", "left"]);
        LOAVES.add(["rye", "left"], 1.5);
        let (kept, returned) = (TRAYS.hold([], 3), TRAYS.hold([], 4));
        drop(returned);
        BAKING.observe(["left"], Duration::from_secs(45));

        let page = render();
        for line in [
            r#"preflight_loaves_total{flour="rye",oven="left"} 2.5"#,
            "preflight_trays 3",
            r#"preflight_baking_seconds_bucket{le="30.0",oven="left"} 0"#,
            r#"preflight_baking_seconds_bucket{le="60.0",oven="left"} 1"#,
        ] {
            assert!(page.lines().any(|it| it == line), "{line} is not in:\n{page}");
        }
        drop(kept);
        assert!(render().contains("preflight_trays 0\n"));
    }
}
