//! The controller's metrics and spans.

use preflight_testbed::{
    process::{eventually, free_ports},
    web::get,
};

use super::rig::{Rig, job, on};
use crate::telemetry::{
    collector::Collector,
    exporting,
    prometheus::{assert_documented, is_the_controllers, metrics_named},
    tree::{named, paths},
};

pub fn a_decision_is_one_trace_and_feeds_the_dashboard_and_the_alerts(rig: Rig<'_>) {
    let (collector, [metrics]) = (Collector::start(), free_ports().map(|port| format!("127.0.0.1:{port}")));
    let roles = ["--role", "generator,checker,library,controller", "--leader-namespace", "preflight-system"];
    let operator = exporting(rig.operator.clone(), &collector.url, "grpc");
    let _server = operator.serve(&[&roles[..], &["--gate", "enforce", "--metrics-listen", &metrics]].concat());
    rig.submit(&job("train", ""), &on("spot"));
    rig.is_admitted("train", &["Admitted"]);

    for name in metrics_named().iter().filter(|name| is_the_controllers(name)) {
        eventually(name, || get(&metrics, "/metrics").unwrap().contains(&format!("\n{name}")));
    }
    assert_documented(&get(&metrics, "/metrics").unwrap());
    eventually("the run is below the gate's span", || {
        paths(&collector.spans()).iter().any(|path| path.starts_with("? > gate > ") && path.ends_with("Check > run"))
    });
    let spans = collector.spans();
    assert_eq!(
        ["gate", "run"].map(|name| named(&spans, name).service()),
        ["preflight-controller", "preflight-checker"]
    );
}
