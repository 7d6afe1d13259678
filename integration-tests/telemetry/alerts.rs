//! The alerts' conditions, on a real Prometheus that scrapes made-up figures.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use axum::{Router, routing::get};
use preflight_testbed::{
    process::{block_on, eventually, run},
    tools,
};
use tokio::net::TcpListener;

use super::prometheus::{Prometheus, rules};
use crate::support::{assert_says, repository};

/// `N` grows with each scrape.
const BUSY: &str = r#"preflight_build_info 1
preflight_derivations_total{outcome="fail",blame="workload"} N
preflight_derivations_total{outcome="not_run",blame="none"} N
preflight_rpc_calls_total{role="library",code="NOT_FOUND"} N
preflight_model_calls_total{result="answered"} N
preflight_slice_runs_total{chips="released"} N
preflight_gate_decisions_total{reason="Failed"} N
preflight_chips{state="queued"} 512
preflight_chips{state="held"} 256
preflight_controller_leader 1
"#;
const TROUBLED: &str = r#"preflight_derivations_total{outcome="error",blame="none"} N
preflight_derivations_total{outcome="fail",blame="cluster"} N
preflight_rpc_calls_total{role="library",code="UNAVAILABLE"} N
preflight_rpc_calls_total{role="generator",code="RESOURCE_EXHAUSTED"} N
preflight_model_calls_total{result="failed"} N
preflight_slice_runs_total{chips="stranded"} N
preflight_trace_spans_total{result="lost"} N
preflight_gate_decisions_total{reason="OwnFault"} 1
preflight_chips{state="queued"} 512
preflight_chips{state="held"} 0
preflight_controller_leader 0
"#;

#[test]
fn each_alert_sees_its_trouble_and_none_a_busy_day() {
    let troubled = Arc::new(AtomicBool::new(false));
    let (seen, scrapes) = (Arc::clone(&troubled), Arc::new(AtomicU64::new(0)));
    let page = get(async move || {
        let figures = if seen.load(Relaxed) { TROUBLED } else { BUSY };
        figures.replace(" N\n", &format!(" {}\n", scrapes.fetch_add(1, Relaxed)))
    });
    let address = block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(axum::serve(listener, Router::new().route("/metrics", page)).into_future());
        address
    });
    let (prometheus, rules) = (Prometheus::scraping(&[&address]), rules());
    let alerts = rules["groups"][0]["rules"].as_array().unwrap();
    let conditions: Vec<_> = alerts.iter().map(|alert| alert["expr"].as_str().unwrap()).collect();

    eventually("there are rates", || prometheus.has("rate(preflight_rpc_calls_total[5m]) > 0") == Some(true));
    for condition in &conditions {
        // One scrape that a slow machine misses makes every series absent for a moment.
        eventually(&format!("{condition} is false"), || prometheus.has(condition) == Some(false));
    }
    troubled.store(true, Relaxed);
    for condition in conditions {
        eventually(condition, || prometheus.has(condition) == Some(true));
    }
}

#[test]
fn the_kustomization_holds_the_monitor_the_alerts_and_the_dashboard() {
    let built = run(Command::new(tools::program("kubectl")).arg("kustomize").arg(repository("deploy/monitoring")));
    assert_says(&built, &["PodMonitor", "PrometheusRule", "schemaVersion"]);
}
