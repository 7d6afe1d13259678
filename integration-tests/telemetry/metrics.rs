//! The metrics, as a real Prometheus scrapes them, and the dashboard and alerts that rest on them.

use std::net::TcpListener;

use preflight_testbed::{process::eventually, web::get};
use serde_json::json;

use super::{
    Service, Services,
    collector::Collector,
    exporting,
    prometheus::{Prometheus, assert_documented, dashboard_queries, is_the_controllers, metrics_named},
};
use crate::{
    agents,
    support::{Preflight, assert_says},
};

#[test]
fn the_metrics_count_what_happened_and_serve_every_panel_and_alert() {
    let services =
        Services::start(exporting(Preflight::new().env("PREFLIGHT_LEASE", "10m"), &Collector::start().url, "grpc"));
    let Services { generator, checker, executor, library, .. } = &services;
    let all = [generator, checker, executor, library];
    let prometheus = Prometheus::scraping(&all.map(|service| service.metrics.as_str()));

    let derivation = services.derive(|| {
        eventually("the slice's chips count as held", || checker.metric(r#"preflight_chips{state="held"}"#) == 8.0);
        assert_eq!(
            (checker.metric(r#"preflight_chips{state="queued"}"#), executor.metric("preflight_sandboxes{")),
            (0.0, 1.0)
        );
    });
    let again = json!({"source_manifest": agents::job(), "options": {"trust_tags": true}});
    assert!(generator.grpcurl("preflight.v1.GeneratorService/Derive", &again).output().unwrap().status.success());
    let stranger = Preflight::new();
    let wrong = stranger.file("token", "wrong");
    stranger.run(&["derivations", "list", "--server", &generator.address, "--token-file", &wrong]).exits(3);

    let expected: [(&Service, &str, f64); 11] = [
        (generator, r#"preflight_derivations_total{outcome="pass",level="hardware",blame="none"}"#, 2.0),
        (generator, "preflight_derivations_reused_total", 1.0),
        (generator, r#"preflight_rpc_calls_total{role="generator",method="Derive",code="OK"}"#, 2.0),
        (
            generator,
            r#"preflight_rpc_calls_total{role="generator",method="ListDerivations",code="UNAUTHENTICATED"}"#,
            1.0,
        ),
        (generator, r#"preflight_model_calls_total{agent="generator",result="answered"}"#, 3.0),
        (checker, r#"preflight_model_calls_total{agent="checker",result="answered"}"#, 1.0),
        (checker, r#"preflight_slice_runs_total{chips="released"}"#, 1.0),
        (checker, "preflight_chip_seconds_total", derivation.usage.unwrap().chip_seconds),
        (checker, "preflight_chips{", 0.0),
        (checker, "preflight_phase_seconds_count", 4.0),
        (executor, r#"preflight_sandbox_command_seconds_count{result="failed"}"#, 1.0),
    ];
    for (service, series, value) in expected {
        eventually(&format!("{series} is {value}"), || service.metric(series) == value);
    }

    for query in dashboard_queries().into_iter().chain(metrics_named()) {
        eventually(&format!("Prometheus has data for {query}"), || {
            prometheus.has(&query).is_some_and(|has| has || is_the_controllers(&query))
        });
    }
    all.iter().for_each(|service| assert_documented(&get(&service.metrics, "/metrics").unwrap()));
}

#[test]
fn a_metrics_port_that_is_taken_stops_the_server_and_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let outcome = Preflight::new().run(&["serve", "--listen", "127.0.0.1:0", "--metrics-listen", &address]).exits(3);
    assert_says(&outcome.stderr, &["--metrics-listen", &address]);
}
