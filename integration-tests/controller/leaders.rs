//! Controllers that die, and what takes their place.

use preflight_testbed::process::eventually;
use serde_json::Value;

use super::{
    kueue::is,
    rig::{Rig, job, on},
};

const QUICK: [&str; 2] = ["--leader-lease", "3s"];

fn leader(rig: &Rig<'_>) -> Value {
    let lease = rig.cluster.get("/apis/coordination.k8s.io/v1/namespaces/preflight-system/leases/preflight-controller");
    lease.unwrap_or_default()["spec"]["holderIdentity"].take()
}

pub fn a_standby_takes_over_the_run_of_a_leader_that_was_killed(rig: Rig<'_>) {
    let ((services, first), held) = (rig.enforce(&QUICK), rig.hold_runs());
    rig.submit(&job("train", ""), &on("spot"));
    rig.await_run("train");
    let killed = leader(&rig);
    let standby = rig.controller(&services, &["--gate", "enforce"]);
    drop(first);

    eventually("the standby leads", || leader(&rig) != killed);
    held.open();
    rig.is_admitted("train", &["Admitted"]);
    assert_eq!(rig.runs(), ["spot"]);
    assert!(!rig.answers("train")[0]["message"].to_string().contains("untested"));

    standby.signal(libc::SIGTERM);
    standby.wait().exits(0);
    assert_eq!(leader(&rig), Value::Null, "a leader that is stopped gives up its lease");
}

pub fn a_leader_that_stalls_past_its_lease_stands_down(rig: Rig<'_>) {
    let (services, first) = rig.enforce(&QUICK);
    eventually("it leads", || first.stderr().contains("now leads"));
    first.signal(libc::SIGSTOP);
    let second = rig.controller(&services, &["--gate", "shadow", "--leader-lease", "1h"]);
    eventually("the standby leads", || second.stderr().contains("now leads"));
    first.signal(libc::SIGCONT);
    eventually("the first stands down", || first.stderr().contains("lost its lease"));

    rig.submit(&job("train", ""), &on("spot"));
    rig.is_admitted("train", &["shadow mode"]);
    assert!(!first.stderr().contains("Job/train") && rig.runs().is_empty(), "{}", first.stderr());
}

pub fn a_run_whose_job_left_while_no_controller_ran_is_ended(rig: Rig<'_>) {
    let ((services, first), _never_opened) = (rig.enforce(&[]), rig.hold_runs());
    rig.submit(&job("train", ""), &on("spot"));
    rig.await_run("train");
    first.signal(libc::SIGTERM);
    first.wait().exits(0);
    rig.kubectl(&["delete", "workload", "train"]);
    assert_eq!(rig.cluster.list("jobs").len(), 1, "a controller that stops cancels nothing");

    let _second = rig.controller(&services, &["--gate", "enforce"]);
    rig.cluster.wait_until_empty();
}

pub fn all_roles_in_one_process_survive_being_killed_in_mid_run(rig: Rig<'_>) {
    let roles = [
        "--role",
        "generator,checker,library,controller",
        "--gate",
        "enforce",
        "--leader-namespace",
        "preflight-system",
    ];
    let serve = || rig.operator.serve(&[&roles[..], &QUICK].concat());
    let (first, held) = (serve(), rig.hold_runs());
    rig.submit(&job("train", ""), &on("spot"));
    rig.await_run("train");
    drop(first);

    let _second = serve();
    held.open();
    rig.is_admitted("train", &["Admitted"]);
    assert!(!rig.answers("train")[0]["message"].to_string().contains("untested"), "{:?}", rig.answers("train"));
    assert_eq!(rig.runs(), ["spot"]);
}

pub fn the_documented_bypass_works_with_the_controller_down(rig: Rig<'_>) {
    let ((_services, controller), _never_opened) = (rig.enforce(&[]), rig.hold_runs());
    rig.submit(&job("held", ""), &on("spot"));
    rig.await_run("held");
    drop(controller);
    rig.submit(&job("later", ""), &on("reserved"));
    eventually("it has quota", || is(&rig.workload("later"), "QuotaReserved"));
    assert_eq!([rig.entry("held")["state"].take(), rig.entry("later")["state"].take()], ["Pending", "Pending"]);

    rig.run_documented(r#""admissionChecksStrategy":null"#);
    eventually("both are admitted", || ["held", "later"].iter().all(|name| is(&rig.workload(name), "Admitted")));
}
