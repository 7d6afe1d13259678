//! A real Prometheus, and what `deploy/monitoring` asks of it.

use std::{
    collections::BTreeSet,
    fs,
    process::{Command, Stdio},
};

use preflight_testbed::{
    process::{self, Daemon, eventually, free_ports},
    tools,
    web::get,
};
use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::page::read;

pub fn rules() -> Value {
    preflight_core::yaml::read(&read("deploy/monitoring/alerts.yaml")).unwrap()[0]["spec"].take()
}

pub fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read("deploy/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let filled = |query: &str| query.replace("$__rate_interval", "10m").replace("$__range", "1h");
    targets.flatten().map(|target| filled(target["expr"].as_str().unwrap())).collect()
}

fn found(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// Every metric that the dashboard or an alert names.
pub fn metrics_named() -> BTreeSet<String> {
    found(r"(preflight_\w+)", &(rules().to_string() + &dashboard_queries().join(" ")))
}

/// The controller's tests look for these, since they need Kueue's kinds.
pub fn is_the_controllers(query: &str) -> bool {
    ["controller", "gate", "monitor"].iter().any(|part| query.contains(&format!("preflight_{part}_")))
}

#[track_caller]
pub fn assert_documented(page: &str) {
    let manual = read("docs/telemetry.md");
    for name in found(r"# TYPE preflight_(\w+)", page) {
        assert!([format!("`{name}`"), format!("`{name}_total`")].iter().any(|it| manual.contains(it)), "{name}");
    }
}

pub struct Prometheus {
    address: String,
    _process: Daemon,
    _folder: TempDir,
}

impl Prometheus {
    /// It loads our alerts, and would not start if one were malformed.
    pub fn scraping(targets: &[&str]) -> Self {
        let (folder, [address]) = (process::scratch(), free_ports().map(|port| format!("127.0.0.1:{port}")));
        let job = json!({"job_name": "preflight", "scrape_interval": "1s", "static_configs": [{"targets": targets}]});
        let config = json!({"scrape_configs": [job], "rule_files": ["rules.json"]});
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        fs::write(folder.path().join("rules.json"), rules().to_string()).unwrap();
        let mut command = Command::new(tools::program("prometheus"));
        command.current_dir(folder.path()).args(["--web.listen-address", &address]).stderr(Stdio::null());
        let mut process = Daemon::spawn(command);
        eventually("Prometheus is ready", || {
            assert_eq!(process.0.try_wait().unwrap(), None, "Prometheus has ended");
            get(&address, "/-/ready").is_some()
        });
        Self { address, _process: process, _folder: folder }
    }

    /// Whether the query gives any series, or nothing if it is refused.
    pub fn has(&self, query: &str) -> Option<bool> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = get(&self.address, &format!("/api/v1/query?query={encoded}"))?;
        Some(serde_json::from_str::<Value>(&answer).unwrap()["data"]["result"][0].is_object())
    }
}
