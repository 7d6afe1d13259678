//! The controller runs stored preflights again.

use preflight_proto::v1::Derivation;
use preflight_testbed::{Gate, process::eventually};

use super::{
    channel::{Channel, SECRET, Service},
    *,
};
use crate::support::{Running, Server};

/// Any earlier one must be dead. This one need not wait for its lease to run out.
fn controller(cluster: &Cluster, services: &Server, flags: &[&str]) -> Running {
    cluster.kubectl(&["delete", "leases", "--all"]);
    let (url, role) =
        (services.url(), ["serve", "--role", "controller", "--listen", "127.0.0.1:0", "--leader-lease", "5m"]);
    let links = ["--generator-url", &url, "--library-url", &url, "--token-file", &services.token_file];
    Preflight::new().on(cluster).env("PREFLIGHT_LOG", "debug").spawn(&[&role[..], &links, flags].concat())
}

fn awaits_log(controller: &Running, phrase: &str) {
    eventually(&format!("the log says {phrase}"), || controller.stderr().contains(phrase));
}

fn regressions(services: &Server) -> Value {
    let listed = services.client().run(&["library", "regressions", "-o", "json"]);
    serde_json::from_str::<Value>(&listed.stdout).unwrap()["regressions"].take()
}

fn is_running(cluster: &Cluster) -> bool {
    let runs = |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    cluster.list("pods").iter().any(|pod| pod["metadata"]["name"] != "production" && runs(pod))
}

#[test]
fn an_upgraded_pool_is_tested_and_a_regression_is_told_once_with_its_node() {
    let (cluster, operator) = cluster(&["a"]);
    let (services, channel) = (operator.serve(&[]), Channel::open(Service::Slack));
    let name = services.client().derive(&one_host_job("m", ""), &[]).exits(0).derivation().stored_name;
    cluster.add_pool(&Pool::tpu("b", V5E, "2x2"));
    let flags = ["--chat-webhook-url", &channel.url];
    let first = controller(&cluster, &services, &flags);
    awaits_log(&first, "nothing is due");

    // The leader dies in mid-run, and the next one joins that run.
    let crash = Gate::new();
    let crashing = crash.clone();
    script(&cluster, move |_| Script::new().start().until(&crashing).log("RuntimeError: bad <driver> @here").exit(1));
    upgrade(&cluster, "b-0", "v1.35.0");
    eventually("the pool is being tested", || is_running(&cluster));
    drop(first);
    let second = controller(&cluster, &services, &flags);
    crash.open();
    channel.answer_next(&[(503, None)]);
    assert_says(&channel.hears("No longer passes"), &[&name, "bad <driver>", "Nodes: b-0", "v1.35.0 (was v1.34.3)"]);
    awaits_log(&second, "nothing is due");
    assert_eq!(nodes_used(&cluster), ["a-0", "b-0"]);
    assert_says(&second.stderr(), &["No longer passes", "b-0"]);
    assert_says(&services.client().run(&["library", "regressions"]).exits(1).stdout, &["fails", &name, "b-0"]);
    assert!(!second.stderr().contains(SECRET));
    drop(second);

    // The pool is mended, but slow. The failure, which the third leader finds standing, is not told again.
    let slow = Host::step_line(0).replace("0.412", "2.5");
    script(&cluster, move |host| Script::new().log(&slow).evidence(&host.evidence()));
    let third = controller(&cluster, &services, &flags);
    awaits_log(&third, "No longer passes");
    upgrade(&cluster, "b-0", "v1.35.1");
    let said = channel.hears("Has slowed");
    assert_says(&said, &["2.50 s, against 0.41 s"]);
    assert_eq!(said.matches("No longer passes").count(), 1);
    let found = regressions(&services);
    assert_eq!((&found[0]["change"], &found[0]["nodes"], &found[1]), (&json!("slowed"), &json!(["b-0"]), &Value::Null));
}

#[test]
fn a_scheduled_run_keeps_to_the_budget_and_to_idle_nodes_and_gives_way() {
    let (cluster, operator) = cluster(&["a"]);
    let services = operator.serve(&[]);
    let name = services.client().derive(&one_host_job("m", ""), &[]).exits(0).derivation().stored_name;
    script(&cluster, |_| Script::new().log("compiling").hang());
    let ended_with = |phrase: &str| {
        let says = |it: &Derivation| it.verdict.as_ref().is_some_and(|verdict| verdict.summary.contains(phrase));
        eventually(phrase, || services.client().derivations().iter().any(says));
    };

    let poor = controller(&cluster, &services, &["--monitor-interval", "1s", "--daily-chip-hours", "0.1"]);
    awaits_log(&poor, "budget has no room");
    assert_eq!(services.client().derivations().len(), 1);
    drop(poor);

    let monitor = controller(&cluster, &services, &["--monitor-interval", "1s"]);
    eventually("it runs again", || is_running(&cluster));
    let required = &cluster.list("pods")[0]["spec"]["affinity"]["nodeAffinity"].to_string();
    assert_says(required, &[r#""kubernetes.io/hostname""#, r#"["a-0"]"#]);
    submit_production(&cluster, "a");
    ended_with("gave its slice up to other work: pod test-preflight/production is waiting");
    eventually("production runs", || cluster.pods_run().iter().any(|pod| pod.name == "production"));
    let waits = || monitor.stderr().matches("no slice is idle").count();
    let looks = || {
        let before = waits();
        eventually("the monitor has looked twice", || waits() > before + 1);
        services.client().derivations().len()
    };
    assert_eq!((looks(), nodes_used(&cluster).len()), (looks(), 2));

    // A job that Kueue has yet to admit has no pods to show that it waits.
    cluster.define("kueue.x-k8s.io/v1beta1", "Workload");
    let workloads = "/apis/kueue.x-k8s.io/v1beta1/namespaces/training/workloads";
    cluster.kubectl(&["delete", "pod", "production"]);
    eventually("it runs again", || is_running(&cluster));
    let spec = json!({"podSets": [{"template": {"spec": production("a")}}]});
    let workload =
        json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Workload", "metadata": {"name": "big"}, "spec": spec});
    cluster.post(workloads, workload);
    ended_with("gave its slice up to other work: Workload training/big is waiting");
    ended_with("and there is none: Workload training/big is waiting");
    assert_eq!(nodes_used(&cluster).len(), 3);

    // Giving way is no regression, and leaves no mark on the preflight.
    let entry = services.client().run(&["library", "show", &name, "-o", "json"]).exits(0).stdout;
    assert_eq!(serde_json::from_str::<preflight_proto::v1::Entry>(&entry).unwrap().runs.len(), 1);
    assert_eq!(regressions(&services), json!([]));
}

#[test]
fn a_webhook_that_is_refused_or_asked_about_is_not_shown() {
    let preflight = Preflight::new().env("PREFLIGHT_CHAT_WEBHOOK_URL", format!("hooks.example/{SECRET}"));
    let (cluster, role) = (Cluster::shared(), ["serve", "--role", "generator,checker,library,controller"]);
    let (refused, help) = (preflight.clone().on(&cluster).run(&role).exits(2), preflight.run(&["serve", "--help"]));
    assert_says(&refused.stderr, &["--chat-webhook-url", "https://"]);
    assert!(help.stdout.contains("--chat-webhook-url") && !(refused.stderr + &help.stdout).contains(SECRET));
}
