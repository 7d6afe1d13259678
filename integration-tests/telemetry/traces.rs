//! What a collector receives, and what the logs say.

use std::{collections::BTreeSet, net::TcpListener};

use preflight_testbed::process::{eventually, free_ports};
use serde_json::{Value, json};
use tonic::transport::Identity;

use super::{
    Service, Services, TOKEN, TRACE,
    collector::Collector,
    exporting, traceparent,
    tree::{Span, assert_whole, named, paths},
};
use crate::{
    cli::small,
    support::{Preflight, assert_says},
};

const PROTOCOLS: [(&str, &str); 2] = [("grpc", "application/grpc"), ("http/protobuf", "application/x-protobuf")];
const HEARTBEATS: &str = r#"preflight_rpc_calls_total{role="library",method="SaveDerivation""#;

#[test]
fn one_derivation_is_one_trace_through_four_processes_and_their_logs() {
    let collector = Collector::start();
    // A lease that lapsed on a slow machine would add spans.
    let services = Services::start(exporting(Preflight::new().env("PREFLIGHT_LEASE", "40s"), &collector.url, "grpc"));
    let derivation = services.derive(|| {
        assert!(services.checker.grpcurl("grpc.health.v1.Health/Check", &json!({})).output().unwrap().status.success());
        eventually("the lease has been renewed", || services.library.metric(HEARTBEATS) >= 2.0);
    });
    let logs = services.stop();

    let spans = collector.spans();
    assert_whole(&spans);
    assert_eq!(named(&spans, "derivation").attributes["preflight.derivation.id"], derivation.id);
    for (name, role) in [
        ("derivation", "generator"),
        ("invoke_agent generator", "generator"),
        ("run", "checker"),
        ("invoke_agent checker", "checker"),
        ("sandbox command", "sandbox-executor"),
        ("RecordRun", "library"),
    ] {
        assert_eq!(named(&spans, name).service(), format!("preflight-{role}"));
    }

    let lines: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for (message, span) in [("sandbox opened", "OpenSandbox"), ("derivation ended", "derivation")] {
        let line = lines.iter().find(|line| line["message"] == message).expect(&logs);
        assert_eq!((&line["trace_id"], &line["span_id"]), (&json!(TRACE), &json!(named(&spans, span).id)));
    }
}

#[test]
fn a_command_sends_its_trace_before_it_exits_over_either_protocol_with_or_without_tls() {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let identity = Identity::from_pem(issued.cert.pem(), issued.signing_key.serialize_pem());
    for ((protocol, content_type), identity) in PROTOCOLS.into_iter().flat_map(|it| [(it, None), (it, Some(&identity))])
    {
        let collector = Collector::start_with(identity.cloned());
        let preflight = exporting(Preflight::new(), &collector.url, protocol);
        let authority = preflight.file("ca.pem", issued.cert.pem());
        (preflight.env("OTEL_EXPORTER_OTLP_CERTIFICATE", authority).env("TRACEPARENT", traceparent()))
            .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=training")
            .env("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test")
            .derive(&small(), &[])
            .exits(0);

        let spans = collector.spans();
        assert!(paths(&spans).iter().all(|path| path.starts_with("preflight derive")), "{:#?}", paths(&spans));
        let services: BTreeSet<_> = spans.iter().map(|span| span.service()).collect();
        assert_eq!(services, ["preflight-cli", "preflight-generator", "preflight-checker", "preflight-library"].into());
        assert_eq!(named(&spans, "StartDerivation").attributes["deployment.environment.name"], "test");
        assert!(collector.requests().iter().all(|it| *it == (content_type.to_owned(), "training".to_owned())));
    }
}

#[test]
fn the_standard_switches_turn_the_export_off() {
    let collector = Collector::start();
    for (name, value) in [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
        ("TRACEPARENT", &traceparent().replace("-01", "-00")),
    ] {
        exporting(Preflight::new(), &collector.url, "grpc").env(name, value).derive(&small(), &[]).exits(0);
        assert!(collector.requests().is_empty(), "{name}");
    }
    let unusable = exporting(Preflight::new(), &collector.url, "http/json").derive(&small(), &[]).exits(0);
    assert_says(&unusable.stderr, &["no traces will be sent", "http/protobuf"]);
}

#[test]
fn a_collector_that_is_down_or_never_answers_holds_up_no_command_and_no_call() {
    let (silent, [closed]) = (TcpListener::bind("127.0.0.1:0").unwrap(), free_ports());
    for (protocol, _) in PROTOCOLS {
        for port in [silent.local_addr().unwrap().port(), closed] {
            let preflight = (Preflight::new().env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol))
                .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"));
            assert_says(&preflight.derive(&small(), &[]).exits(0).stderr, &["lost, since the collector"]);

            // An export that may take a day, behind a queue that is full at once: no call could wait for that.
            let day = "86400000";
            let stuck = preflight.env("OTEL_EXPORTER_OTLP_TIMEOUT", day).env("OTEL_BSP_EXPORT_TIMEOUT", day);
            let server =
                stuck.env("OTEL_BSP_MAX_QUEUE_SIZE", "2").env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1").serve(&[]);
            for _ in 0..3 {
                server.client().derive(&small(), &["--level", "static"]).exits(0);
            }
        }
    }
}

#[test]
fn a_derivation_that_another_generator_finishes_stays_in_its_trace() {
    let collector = Collector::start();
    let services = Services::start(exporting(Preflight::new(), &collector.url, "http/protobuf"));
    let gate = services.cluster.hold(crate::agents::trains);
    let request = json!({"request": {"source_manifest": crate::agents::job()}});
    let started =
        services.generator.grpcurl("preflight.v1.GeneratorService/StartDerivation", &request).output().unwrap();
    let started: Value = serde_json::from_slice(&started.stdout).unwrap();
    eventually("the hosts have started", || services.cluster.pods_run().len() == 2);
    eventually("the first call's span is in", || paths(&collector.spans()).contains(&"StartDerivation".to_owned()));

    let Services { generator, checker, executor, library, operator, cluster: _cluster } = services;
    let calls = [("LIBRARY", &library), ("SANDBOX", &executor), ("CHECKER", &checker)];
    let _second = Service::start(&operator.env("HOSTNAME", "second"), "generator", &calls);
    drop(generator);
    gate.open();

    let has_ended = |span: &Span| span.attributes.contains_key("preflight.outcome");
    eventually("it has ended", || collector.spans().iter().any(has_ended));
    let spans = collector.spans();
    let attributes = &spans.iter().find(|span| has_ended(span)).unwrap().attributes;
    assert_eq!(attributes["preflight.derivation.id"], started["derivation"]["id"]);
    assert_eq!((attributes["host.name"].as_str(), attributes["preflight.outcome"].as_str()), ("second", "pass"));
    assert!(paths(&spans).contains(&"StartDerivation > derivation".to_owned()), "{:#?}", paths(&spans));
    assert!(spans.iter().all(|span| span.trace == TRACE) && !format!("{spans:?}").contains(TOKEN));
}
