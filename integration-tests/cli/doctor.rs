//! `preflight doctor` on a user's own machine.

use std::{collections::HashMap, net::TcpListener};

use preflight_testbed::process::free_ports;
use serde_json::{Value, json};

use super::{CREDENTIAL, assert_says, cluster_with};
use crate::support::Preflight;

/// Each check's status, and its detail and remedy.
#[derive(Debug)]
pub struct Findings(HashMap<String, (String, String)>);

impl Findings {
    #[track_caller]
    pub fn of(preflight: &Preflight, flags: &[&str], code: i32) -> Self {
        let outcome = preflight.run(&[&["doctor", "-o", "json"], flags].concat()).exits(code);
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(report["healthy"], code == 0);
        let checks = report["checks"].as_array().unwrap().iter().map(|check| {
            let [name, status, detail, remedy] =
                ["name", "status", "detail", "remedy"].map(|key| check[key].as_str().unwrap_or_default().to_owned());
            assert_eq!(remedy.is_empty(), status == "ok" || status == "skipped", "{check}");
            (name, (status, format!("{detail}\n{remedy}")))
        });
        Self(checks.collect())
    }

    pub fn status(&self, name: &str) -> &str {
        self.0.get(name).map_or("absent", |(status, _)| status)
    }

    /// Asserts a check's status, and returns its words.
    #[track_caller]
    pub fn with(&self, name: &str, status: &str) -> &str {
        assert_eq!(self.status(name), status, "{name} in {self:#?}");
        &self.0[name].1
    }
}

#[test]
fn a_bare_machine_is_healthy_and_each_bad_setting_gets_its_remedy() {
    let preflight = Preflight::new();
    assert_says(&preflight.run(&["doctor"]).exits(0).stdout, &["✓ library", "- cluster", "No problem was found"]);

    let (file, policy) = (preflight.file("file", ""), preflight.file("policy.yaml", "alow: {}"));
    let flags = ["--state-dir", &file, "--cluster-policy", &policy, "--provider", "gemini", "--kubeconfig", "absent"];
    let found = Findings::of(&preflight, &flags, 1);
    for (name, says) in
        [("library", "--state-dir"), ("policy", "alow"), ("model", "GEMINI_API_KEY"), ("cluster", "absent")]
    {
        assert_says(found.with(name, "problem"), &[says]);
    }
    let unjailed = Findings::of(&preflight.clone().env("PATH", preflight.home()), &["--role", "sandbox"], 1);
    assert_says(unjailed.with("sandbox", "problem"), &["bwrap"]);
    assert_eq!(unjailed.status("library"), "absent");
}

#[test]
fn a_model_is_checked_without_a_call() {
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    provider.set_nonblocking(true).unwrap();
    let url = format!("http://{}/v1", provider.local_addr().unwrap());
    let preflight = Preflight::new().env("OPENAI_API_KEY", CREDENTIAL);
    let flags = ["--provider", "openai", "--model", "m", "--model-base-url", &url, "--sandbox", "none"];
    let found = Findings::of(&preflight, &flags, 0);
    found.with("model", "ok");
    found.with("sandbox", "warning");
    assert!(provider.accept().is_err() && !format!("{found:?}").contains(CREDENTIAL));
}

#[test]
fn a_cluster_is_checked_for_its_namespace_rights_and_pools() {
    let cluster = cluster_with("4x4");
    let preflight = Preflight::new().on(&cluster);
    let found = Findings::of(&preflight, &[], 0);
    assert_says(found.with("pools", "ok"), &["tpu-v5-lite-podslice 4x4, 4 hosts"]);
    assert_eq!(["cluster", "namespace", "rights"].map(|name| found.status(name)), ["ok"; 3], "{found:#?}");
    assert_says(
        Findings::of(&preflight, &["-n", "absent"], 1).with("namespace", "problem"),
        &["absent does not exist"],
    );
    let found = Findings::of(&preflight, &["--service-account", "trainer"], 1);
    assert_says(found.with("namespace", "problem"), &["kubectl create serviceaccount trainer"]);

    cluster.post(
        &format!("/api/v1/namespaces/{}/serviceaccounts", cluster.namespace()),
        json!({"metadata": {"name": "weak"}}),
    );
    let weak = preflight.env("PREFLIGHT_KUBECONFIG", cluster.kubeconfig_of(cluster.namespace(), "weak"));
    assert_says(Findings::of(&weak, &[], 1).with("rights", "problem"), &["create jobs", "get pods/log", "list nodes"]);
    assert!(cluster.leftovers().is_empty());
}

#[test]
fn a_server_is_checked_as_its_caller_sees_it_and_keeps_no_trace() {
    let server = Preflight::new().serve(&[]);
    let client = server.client();
    let found = Findings::of(&client, &[], 0);
    assert_eq!(["server", "token", "library"].map(|name| found.status(name)), ["ok"; 3], "{found:#?}");
    assert_says(found.with("pools", "warning"), &["static"]);
    assert_says(&client.run(&["derivations", "list"]).exits(0).stderr, &["Nothing has been derived"]);

    Findings::of(&client, &["--token-file", &client.file("token", "wrong")], 1).with("token", "problem");
    let [port] = free_ports();
    let found = Findings::of(&client, &["--server", &format!("127.0.0.1:{port}")], 1);
    assert_says(found.with("server", "problem"), &["cannot reach"]);
}
