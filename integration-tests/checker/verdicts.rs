//! Outcome and blame, from real pod objects.

use std::fs;

use preflight_proto::v1::{HostState, Level};

use super::*;

#[test]
fn one_failing_host_of_64_is_named_and_nothing_is_stored() {
    let cluster = Cluster::shared();
    cluster.add_pool(&Pool::tpu("large", V5E, "16x16"));
    cluster.script(|host| if host.index == 41 { Script::new().log(TRACEBACK).exit(1) } else { host.healthy() });
    let preflight = Preflight::new().on(&cluster);

    let derivation = fails(preflight.derive(&source_on(V5E, "16x16"), &[]), Blame::Workload, "CRASH");
    let culprit = cluster.pods_run().into_iter().find(|pod| pod.trainer().exit_code == Some(1)).unwrap();
    let finding = &derivation.verdict.as_ref().unwrap().findings[0];
    assert_eq!((&finding.pod, &finding.node), (&culprit.name, &culprit.node));
    assert!(finding.log_excerpt.contains("KeyError: 'labels'"), "{finding:?}");
    assert_eq!(derivation.usage.unwrap().slice_runs, 1);
    assert_eq!(preflight.library_files(), [""; 0]);
    cluster.wait_until_empty();
}

#[test]
fn a_pass_reports_every_host_and_what_it_cost_and_did_not_cover() {
    let (cluster, preflight) = small();
    cluster.script(|host| Script::new().start().sleep(std::time::Duration::from_secs(3)).then(host.healthy()));
    let derivation = preflight.derive(&source(), &[]).exits(0).derivation();
    let verdict = derivation.verdict.unwrap();
    assert_eq!(verdict.level(), Level::Hardware);
    assert!(!verdict.not_covered.is_empty());
    let hosts: Vec<_> = verdict.hosts.iter().map(|host| (host.state(), host.exit_code, host.devices)).collect();
    assert_eq!(hosts, [(HostState::Succeeded, Some(0), 4); 4]);
    assert!(derivation.usage.unwrap().chip_seconds >= 16.0, "{:?}", derivation.usage);
    assert_eq!(preflight.library_files().len(), 2);
    cluster.wait_until_empty();
}

#[test]
fn pods_that_exit_0_with_no_evidence_do_not_pass() {
    let (cluster, preflight) = small();
    cluster.script(|_| Script::new().log(Host::step_line(0)));
    fails(preflight.derive(&source(), &[]), Blame::Workload, "NO_EVIDENCE");
    assert_eq!(preflight.library_files(), [""; 0]);
}

#[test]
fn a_crash_after_the_proof_fails_despite_exit_0() {
    let (cluster, preflight) = small();
    cluster.script(|host| if host.index == 2 { host.healthy().log(TRACEBACK) } else { host.healthy() });
    fails(preflight.derive(&source(), &[]), Blame::Workload, "CRASH");
}

#[test]
fn the_node_with_a_wrong_checksum_is_named() {
    let (cluster, preflight) = small();
    cluster.script(|host| {
        let mut evidence = host.evidence();
        if host.node.ends_with("-3") {
            evidence["sum"] = json!([1]);
        }
        Script::new().log(Host::step_line(0)).evidence(&evidence)
    });
    let verdict = fails(preflight.derive(&source(), &[]), Blame::Cluster, "WRONG_CHECKSUM").verdict.unwrap();
    assert!(verdict.findings[0].node.ends_with("-3"), "{verdict:#?}");
}

#[test]
fn a_straggler_and_a_slower_run_are_warnings_on_a_pass() {
    let (cluster, preflight) = small();
    preflight.derive(&source(), &[]).exits(0);
    cluster.script(|host| {
        let seconds = if host.index == 1 { "9.0" } else { "2.0" };
        Script::new().log(Host::step_line(0).replace("0.412", seconds)).evidence(&host.evidence())
    });
    let findings = preflight.derive(&source(), &[]).exits(0).verdict().findings;
    assert_eq!([&findings[0].code, &findings[1].code], ["STRAGGLER", "STEP_TIME_CHANGED"]);
}

#[test]
fn a_host_killed_for_memory_is_blamed_and_not_the_peers_that_echo_it() {
    let (cluster, preflight) = small();
    // The pods come up one by one, and an echo that preceded its cause by much would rightly stand alone.
    let all_up = preflight_testbed::Gate::new();
    let gate = all_up.clone();
    cluster.script(move |host| match host.index {
        2 => Script::new().log("loading").until(&gate).oom_killed(),
        _ => Script::new().start().until(&gate).log("UNAVAILABLE: tasks stopped sending heartbeats").hang(),
    });
    let running = preflight.start_derive(&source(), &[]);
    await_running(&cluster, 4);
    all_up.open();
    fails(running.wait(), Blame::Workload, "HOST_OUT_OF_MEMORY");
}

#[test]
fn preemption_is_never_a_failed_job() {
    let (cluster, preflight) = small();
    on_one_host(&cluster, |_| {
        Script::new().log("compiling").condition("DisruptionTarget", "PreemptionByScheduler", "").delete_pod()
    });
    is_inconclusive(preflight.derive(&source(), &[]), Blame::Capacity, "PREEMPTED");
}

#[test]
fn a_lost_node_is_never_a_failed_job() {
    let (cluster, preflight) = small();
    cluster.script(|_| busy());
    let running = preflight.start_derive(&source(), &[]);
    eventually("the run is followed", || running.stderr().contains("0 of 4 trainers"));
    let node = cluster.pods_run().remove(0).node;
    cluster.kubectl(&["delete", "node", &node]);
    let verdict = is_inconclusive(running.wait(), Blame::Capacity, "NODE_LOST").verdict.unwrap();
    assert_eq!(verdict.findings[0].node, node);
}

#[test]
fn what_keeps_a_pod_from_starting_is_named() {
    let (cluster, preflight) = small();
    let cases = [
        (
            Script::new().waiting("ErrImagePull", "failed to resolve reference: not found"),
            Blame::Workload,
            "IMAGE_NOT_FOUND",
        ),
        (
            Script::new().event("FailedMount", "configmap \"tokenizer\" not found").waiting("ContainerCreating", ""),
            Blame::Derivation,
            "REFERENCE_MISSING",
        ),
        (Script::new().fail_pod("UnexpectedAdmissionError", "no healthy devices"), Blame::Cluster, "NODE_REFUSED_POD"),
    ];
    for (script, blame, code) in cases {
        on_one_host(&cluster, move |_| script.clone());
        fails(preflight.derive(&source(), &[]), blame, code);
        assert_no_chips_held(&cluster);
    }
}

#[test]
fn running_out_of_memory_after_dropping_dcn_fsdp_is_the_derivations_fault() {
    let (cluster, preflight) = small();
    on_one_host(&cluster, |_| {
        Script::new().log("XlaRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm").exit(1)
    });
    let sharded = source().replace("steps=9000", "steps=9000 dcn_fsdp_parallelism=2 dcn_data_parallelism=1");
    fails(preflight.derive(&sharded, &[]), Blame::Derivation, "DEVICE_OUT_OF_MEMORY");
    fails(preflight.derive(&source(), &[]), Blame::Workload, "DEVICE_OUT_OF_MEMORY");
}

#[test]
fn saved_observations_are_masked_and_give_the_same_verdict_offline() {
    let (cluster, preflight) = small();
    let token = format!("hf_{}", "Zq3".repeat(12));
    let log = format!("logging in with {token}\n{TRACEBACK}");
    on_one_host(&cluster, move |_| Script::new().log(&log).exit(1));
    let verdict = fails(preflight.derive(&source(), &[]), Blame::Workload, "CRASH").verdict.unwrap();

    let file = fs::read_dir(preflight.state_dir().join("observations")).unwrap().next().unwrap().unwrap().path();
    let offline = Preflight::new();
    assert_eq!(offline.run(&["judge", file.to_str().unwrap(), "-o", "json"]).exits(1).verdict(), verdict);
    for text in [fs::read_to_string(file).unwrap(), format!("{verdict:?}")] {
        assert!(text.contains("logging in with") && !text.contains(&token), "{text}");
    }
    let other = offline.file("other.json", "{}");
    assert!(offline.run(&["judge", &other]).exits(2).stderr.contains("not a run's saved observations"));
}
