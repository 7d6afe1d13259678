//! Jobs that have finished.

use preflight_proto::v1::State;
use preflight_testbed::{Script, process::eventually};
use serde_json::{Value, json};

use super::{
    kueue::is,
    rig::{Rig, job, on},
};
use crate::support::{Running, Server};

/// Runs a job to its end on the `spot` flavor, changed as Kueue changes a job that it admits.
fn complete(rig: &Rig<'_>, mut job: Value) {
    job["spec"]["suspend"] = false.into();
    let template = &mut job["spec"]["template"];
    template["spec"]["nodeSelector"]["tier"] = "spot".into();
    template["spec"]["tolerations"] = json!([{"key": "spot", "operator": "Exists"}]);
    template["metadata"] =
        json!({"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"kueue.x-k8s.io/workload": "w"}});
    let name = rig.create(&job)["metadata"]["name"].as_str().unwrap().to_owned();
    let path = format!("/apis/batch/v1/namespaces/{}/jobs/{name}", rig.namespace);
    eventually("the job completes", || is(&rig.cluster.get(&path).unwrap(), "Complete"));
}

fn await_log(controller: &Running, job: &str, words: &str) {
    let is_it = |line: &str| line.contains(&format!("Job/{job}")) && line.contains(words);
    eventually(&format!("the log says of {job}: {words}"), || controller.stderr().lines().any(is_it));
}

fn stop(controller: Running) {
    controller.signal(libc::SIGTERM);
    controller.wait().exits(0);
}

/// The sources of the watcher's derivations, which must have ended.
fn mined(rig: &Rig<'_>, services: &Server) -> Vec<String> {
    let derivations = rig.derivations(services).into_iter().filter(|it| it.request_id.starts_with("watcher/"));
    let mut sources: Vec<_> =
        derivations.inspect(|it| assert_ne!(it.state(), State::Running)).map(|it| it.source).collect();
    sources.sort();
    sources
}

pub fn each_job_that_succeeds_is_derived_once_and_its_pass_admits_the_next(rig: Rig<'_>) {
    let watch = ["--watch-namespace", &rig.namespace];
    let mut ours = job("ours", "per_device_batch_size=2");
    ours["metadata"]["labels"]["preflight.internal/run"] = "ours".into();
    complete(&rig, ours);
    rig.create(&job("queued", "per_device_batch_size=3"));
    complete(&rig, job("before", ""));
    let (services, controller) = rig.enforce(&watch);
    await_log(&controller, "before", "derived: ");

    complete(&rig, job("same", ""));
    await_log(&controller, "same", "the library has its preflight");
    rig.submit(&job("next", ""), &on("spot"));
    rig.is_admitted("next", &["fresh pass"]);

    // One that fails its preflight is not in the library, and is still not derived again.
    rig.cluster.script(|_| Script::new().exit(1));
    complete(&rig, job("odd", "per_device_batch_size=4"));
    await_log(&controller, "odd", "derived: ");
    stop(controller);
    complete(&rig, job("meanwhile", "per_device_batch_size=5"));
    let controller = rig.controller(&services, &watch);
    await_log(&controller, "meanwhile", "derived: ");
    assert_eq!(mined(&rig, &services), ["Job/before", "Job/meanwhile", "Job/odd"]);
}

pub fn the_daily_budget_holds_across_restarts(rig: Rig<'_>) {
    // Ten minutes of a slice of 8 chips, which a run needs to start, and nothing to spare.
    let flags = |chip_hours| ["--watch-namespace", &rig.namespace, "--daily-chip-hours", chip_hours];
    let (day, services) = (jiff::Timestamp::now().strftime("%F").to_string(), rig.operator.serve(&[]));
    rig.cluster.script(|host| Script::new().start().sleep(std::time::Duration::from_millis(300)).then(host.healthy()));
    complete(&rig, job("first", ""));
    let controller = rig.controller(&services, &flags("1.3334"));
    await_log(&controller, "first", "derived: ");
    stop(controller);

    complete(&rig, job("second", "per_device_batch_size=2"));
    let controller = rig.controller(&services, &flags("1.3334"));
    let is_tomorrow = || jiff::Timestamp::now().strftime("%F").to_string() != day;
    eventually("it is put off", || controller.stderr().contains("budget has no room") || is_tomorrow());
    assert!(is_tomorrow() || mined(&rig, &services) == ["Job/first"]);
    stop(controller);

    let controller = rig.controller(&services, &flags("500"));
    eventually("it is derived after all", || controller.stderr().contains("derived: ") || is_tomorrow());
}
