//! Traces, metrics and logs, from the real binary.

mod alerts;
pub mod collector;
mod metrics;
mod phoenix;
pub mod prometheus;
mod traces;
pub mod tree;

use std::{process::Command, thread};

use preflight_proto::v1::{Derivation, DeriveResponse, Outcome};
use preflight_testbed::{
    Cluster,
    process::{PATIENCE, eventually, free_ports},
    tools,
    web::get,
};
use serde_json::json;

use crate::{
    agents,
    support::{Preflight, Running},
};

const TRACE: &str = "5b8aa5a2d2c872e8321cf37308d69df2";
const CALLER: &str = "051581bf3cb55c13";
const TOKEN: &str = "the-token-that-the-services-share";
const COMMAND: &str = "exit 7";

fn traceparent() -> String {
    format!("00-{TRACE}-{CALLER}-01")
}

/// Exports to `url`, promptly, and waits for it at exit however slow the machine is.
pub fn exporting(preflight: Preflight, url: &str, protocol: &str) -> Preflight {
    let patience = PATIENCE.as_millis().to_string();
    (preflight.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol))
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", &patience)
        .env("OTEL_BSP_EXPORT_TIMEOUT", &patience)
        .env("OTEL_BSP_SCHEDULE_DELAY", "100")
}

/// One role in a process of its own.
struct Service {
    process: Running,
    address: String,
    metrics: String,
}

impl Service {
    fn start(preflight: &Preflight, role: &str, calls: &[(&str, &Service)]) -> Self {
        let [address, metrics] = free_ports().map(|port| format!("127.0.0.1:{port}"));
        let mut preflight = preflight.clone().env("PREFLIGHT_TOKEN_FILE", preflight.file("token", TOKEN));
        for (name, service) in calls {
            preflight = preflight.env(&format!("PREFLIGHT_{name}_URL"), &service.address);
        }
        let flags = ["--role", role, "--listen", &address, "--metrics-listen", &metrics, "--log-format", "json"];
        let mut process = preflight.spawn(&[&["serve"], &flags[..]].concat());
        process.await_address("Serving");
        Self { process, address, metrics }
    }

    /// Calls it as an outside client does.
    fn grpcurl(&self, method: &str, request: &serde_json::Value) -> Command {
        let mut command = Command::new(tools::program("grpcurl"));
        command.args(["-plaintext", "-H", &format!("authorization: Bearer {TOKEN}")]);
        command.args([
            "-H",
            &format!("traceparent: {}", traceparent()),
            "-d",
            &request.to_string(),
            &self.address,
            method,
        ]);
        command
    }

    /// The sum of the series that begin with `prefix`.
    fn metric(&self, prefix: &str) -> f64 {
        let page = get(&self.metrics, "/metrics").unwrap();
        let series = page.lines().filter(|line| line.starts_with(prefix));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// Stops it in order, so that it sends its last spans. Gives its log.
    fn stop(self) -> String {
        self.process.signal(libc::SIGTERM);
        self.process.wait().exits(0).stderr
    }
}

/// The four roles apart, with scripted agents, on a cluster that has one slice for the agents' job.
struct Services {
    cluster: Cluster,
    /// What each of them was started with.
    operator: Preflight,
    generator: Service,
    checker: Service,
    executor: Service,
    library: Service,
}

impl Services {
    fn start(preflight: Preflight) -> Self {
        let cluster = agents::cluster();
        let replies =
            [agents::call("sandbox_run_command", json!({"command": COMMAND})), agents::good(), agents::done()];
        // No jail, so that these tests need no user namespaces. The one command is ours.
        let preflight = preflight.on(&cluster).env("PREFLIGHT_SANDBOX", "none");
        let operator = agents::scripted(&preflight, &replies, &[agents::accept()]);
        let library = Service::start(&operator, "library", &[]);
        let executor = Service::start(&operator, "sandbox-executor", &[]);
        let mut calls = vec![("LIBRARY", &library), ("SANDBOX", &executor)];
        let checker = Service::start(&operator, "checker", &calls);
        calls.push(("CHECKER", &checker));
        let generator = Service::start(&operator, "generator", &calls);
        Self { cluster, operator, generator, checker, executor, library }
    }

    /// Has the agent derive a preflight that passes on hardware, and calls `meanwhile` while its hosts are held.
    fn derive(&self, meanwhile: impl FnOnce()) -> Derivation {
        let gate = self.cluster.hold(agents::trains);
        let mut call =
            self.generator.grpcurl("preflight.v1.GeneratorService/Derive", &json!({"source_manifest": agents::job()}));
        let call = thread::spawn(move || call.output().unwrap());
        eventually("the hosts have started", || call.is_finished() || self.cluster.pods_run().len() >= 2);
        meanwhile();
        gate.open();
        let output = call.join().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let derivation = serde_json::from_slice::<DeriveResponse>(&output.stdout).unwrap().derivation.unwrap();
        assert_eq!(derivation.verdict.as_ref().unwrap().outcome(), Outcome::Pass, "{:#?}", derivation.verdict);
        derivation
    }

    /// Gives their logs.
    fn stop(self) -> String {
        [self.generator, self.checker, self.executor, self.library].map(Service::stop).concat()
    }
}
