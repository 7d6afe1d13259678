//! The trace as a real backend, Arize Phoenix, gives it back.

use std::{env, fs::File, process::Command, thread};

use preflight_testbed::{
    process::{self, Daemon, eventually, free_ports},
    require, tools,
    web::get,
};
use serde_json::Value;

use super::{
    Services, exporting,
    tree::{Span, assert_whole, paths},
};
use crate::support::Preflight;

const ISOLATED: &str = "PREFLIGHT_TEST_ISOLATED";

#[test]
#[ignore = "slow"]
fn phoenix_shows_one_tree_from_four_processes_over_either_protocol() {
    if env::var_os(ISOLATED).is_none() {
        require!(UserNamespaces);
        return again_with_only_loopback();
    }
    for protocol in ["grpc", "http/protobuf"] {
        let (folder, [http, grpc]) = (process::scratch(), free_ports());
        let mut command = Command::new(tools::program("phoenix"));
        command.arg("serve").env("HOME", folder.path()).env("PHOENIX_WORKING_DIR", folder.path());
        command.env("PHOENIX_HOST", "127.0.0.1").env("PHOENIX_PORT", http.to_string());
        command.env("PHOENIX_GRPC_PORT", grpc.to_string()).env("PHOENIX_DISABLE_AGENT_ASSISTANT", "true");
        command.env("PHOENIX_TELEMETRY_ENABLED", "false").env("PHOENIX_ALLOW_EXTERNAL_RESOURCES", "false");
        command.stdout(File::create(folder.path().join("log")).unwrap());
        let (mut phoenix, address) = (Daemon::spawn(command), format!("127.0.0.1:{http}"));
        eventually("Phoenix is up", || {
            assert_eq!(phoenix.0.try_wait().unwrap(), None, "Phoenix has ended");
            get(&address, "/healthz").is_some()
        });

        let url = format!("http://127.0.0.1:{}", if protocol == "grpc" { grpc } else { http });
        let services = Services::start(exporting(Preflight::new().env("PREFLIGHT_LEASE", "10m"), &url, protocol));
        services.derive(|| {});
        let all = [&services.generator, &services.checker, &services.executor, &services.library];
        let sent = || all.iter().map(|it| it.metric(r#"preflight_trace_spans_total{result="accepted"}"#)).sum::<f64>();
        // Phoenix stores spans some time after it has accepted them.
        let mut spans = Vec::new();
        eventually("Phoenix has every span", || {
            spans = read(&address);
            let paths = paths(&spans);
            let has = |end| paths.iter().any(|path| path.starts_with("Derive") && path.ends_with(end));
            ["SaveDerivation", "sandbox command", "release"].into_iter().all(has) && spans.len() as f64 == sent()
        });
        assert_whole(&spans);
    }
}

/// Phoenix takes gRPC on every interface, whatever it is told. So the whole test gets a network with no other.
fn again_with_only_loopback() {
    for program in ["phoenix", "kube-apiserver", "grpcurl"] {
        tools::program(program);
    }
    let mut command = Command::new(tools::program("bwrap"));
    command.args(["--unshare-user", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]).env(ISOLATED, "1");
    command.arg(env::current_exe().unwrap()).args(["--ignored", "--exact", thread::current().name().unwrap()]);
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

fn read(address: &str) -> Vec<Span> {
    let page = get(address, "/v1/projects/default/spans?limit=1000").unwrap_or_else(|| r#"{"data": []}"#.to_owned());
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap().as_nanosecond();
    let span = |span: &Value| Span {
        trace: text(&span["context"]["trace_id"]),
        id: text(&span["context"]["span_id"]),
        parent: text(&span["parent_id"]),
        name: text(&span["name"]),
        nanoseconds: time(&span["start_time"])..time(&span["end_time"]),
        attributes: span["attributes"].as_object().unwrap().iter().map(|(key, it)| (key.clone(), text(it))).collect(),
    };
    serde_json::from_str::<Value>(&page).unwrap()["data"].as_array().unwrap().iter().map(span).collect()
}
