//! `--sandbox agentcore`, as users run it.

use std::{collections::BTreeSet, fs, thread};

use preflight_fake_aws::{FakeAws, Fault, Gate, agentcore::Frame};
use preflight_proto::v1::{SandboxCapabilities, SandboxSpec};
use preflight_testbed::{process::eventually, require};
use tonic::Code;

use super::{apart, on, with_credentials};
use crate::{
    sandbox::rig::{Executor, fault, wait},
    support::{Preflight, repository},
};

const INVOKE: &str = "InvokeAgentRuntimeCommand";

fn account() -> (FakeAws, Preflight) {
    let fake = FakeAws::start();
    let preflight = apart(on(Preflight::new(), &fake));
    (fake, preflight)
}

#[test]
fn sixty_sandboxes_share_one_build_and_one_runtime_and_a_warm_open_is_one_call() {
    require!(UserNamespaces);
    let (fake, preflight) = account();
    let executor = Executor::start(preflight, &[]);
    let sandboxes: Vec<_> = thread::scope(|threads| {
        let opening: Vec<_> = (0..60).map(|_| threads.spawn(|| executor.open())).collect();
        opening.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!([fake.count("StartBuild"), fake.build().pushes(), fake.count("CreateAgentRuntime")], [1; 3]);
    assert_eq!((fake.agentcore().sessions(), fake.count(INVOKE), fake.count("ListAgentRuntimes")), (60, 60, 0));

    fake.take_operations();
    let mut warm = executor.open();
    assert_eq!(fake.take_operations(), [INVOKE]);
    warm.ok("true");
    wait(warm.0.close()).unwrap();
    assert_eq!(fake.take_operations(), [INVOKE, "StopRuntimeSession"]);
    drop(sandboxes);
    eventually("every session is stopped", || fake.agentcore().sessions() == 0);
}

#[test]
fn what_a_microvm_cannot_give_is_refused_before_any_call() {
    let (fake, preflight) = account();
    let executor = Executor::start(preflight.clone(), &[]);
    fake.take_operations();
    let none = SandboxCapabilities::default();
    for (required, name) in [
        (SandboxCapabilities { no_network: true, ..none }, "no-network"),
        (SandboxCapabilities { cluster_access: true, ..none }, "cluster-access"),
        (SandboxCapabilities { side_services: true, ..none }, "side-services"),
        (SandboxCapabilities { snapshots: true, ..none }, "snapshots"),
    ] {
        let refusal = fault(executor.try_open(SandboxSpec { required: Some(required), ..Default::default() }));
        assert!(refusal.code() == Code::FailedPrecondition && refusal.message().contains(name), "{refusal}");
    }

    fs::create_dir(preflight.home().join("context")).unwrap();
    preflight.file("context/Dockerfile", "FROM scratch\n");
    preflight.file("context/compose.yaml", "services: {}\n");
    let outcome = preflight.run(&["sandbox", "exec", "--agentcore-context", "context", "true"]).exits(3);
    assert!(outcome.stderr.contains("side services"), "{outcome:#?}");
    assert_eq!(fake.take_operations(), [""; 0]);
}

#[test]
fn a_bad_setting_is_named_and_makes_no_call() {
    let (fake, preflight) = account();
    for (flag, value) in [
        ("--agentcore-idle-timeout", "59"),
        ("--agentcore-idle-timeout", "90.5s"),
        ("--agentcore-lifetime", "28801"),
        ("--agentcore-lifetime", "soon"),
        ("--agentcore-role", "preflight-runtime"),
    ] {
        assert!(preflight.run(&["sandbox", "exec", flag, value, "true"]).exits(2).stderr.contains(flag));
    }
    let region = preflight.run(&["sandbox", "exec", "--agentcore-region", "US West", "true"]).exits(3);
    assert!(region.stderr.contains("is not a region"), "{region:#?}");
    let roleless =
        with_credentials(Preflight::new(), &fake).run(&["sandbox", "exec", "--sandbox", "agentcore", "true"]);
    assert!(roleless.exits(3).stderr.contains("--agentcore-role is not set"));
    assert_eq!(fake.take_operations(), [""; 0]);
}

#[test]
fn throttling_exits_3_and_a_commands_own_failure_exits_1() {
    require!(UserNamespaces);
    let (fake, preflight) = account();
    assert!(preflight.run(&["sandbox", "exec", "false"]).exits(1).stderr.contains("no kubectl"));
    fake.fail(INVOKE, 1, Fault::Pass);
    fake.fail(INVOKE, 1, Fault::Stream(vec![Frame::Exception("throttlingException")]));
    let outcome = preflight.run(&["sandbox", "exec", "-o", "json", "false"]).exits(3);
    assert!(!outcome.stdout.contains("exitCode") && outcome.stderr.contains("Throttling"), "{outcome:#?}");
    assert_eq!(fake.agentcore().sessions(), 0);
}

#[test]
fn an_interrupt_during_a_build_stops_the_build() {
    let ((fake, preflight), gate) = (account(), Gate::default());
    fake.fail("BatchGetBuilds", 1, Fault::Hold(gate.clone()));
    let running = preflight.spawn(&["sandbox", "exec", "true"]);
    wait(gate.reached());
    running.signal(libc::SIGINT);
    running.wait().exits(3);
    assert_eq!(["StopBuild", "DeleteObject", "CreateAgentRuntime"].map(|name| fake.count(name)), [1, 1, 0]);
}

#[test]
fn cleanup_needs_a_role_to_look_and_deletes_only_once_the_lease_is_over() {
    require!(UserNamespaces);
    let (fake, preflight) = account();
    apart(with_credentials(Preflight::new(), &fake)).run(&["sandbox", "cleanup"]).exits(0);
    assert_eq!(fake.take_operations(), [""; 0]);

    preflight.run(&["sandbox", "exec", "true"]).exits(0);
    let cleanup = |flags: &[&str]| preflight.run(&[&["sandbox", "cleanup", "--min-age", "0"], flags].concat());
    assert!(!cleanup(&[]).exits(0).stdout.contains("preflight_"));
    let runtimes = || fake.agentcore().runtimes.lock().unwrap();
    runtimes()[0].tags.insert("preflight:leased-until".into(), "2020-01-01T00:00:00Z".into());
    runtimes()[0].document["createdAt"] = "2020-01-01T00:00:00Z".into();
    assert!(cleanup(&["--dry-run"]).exits(0).stdout.contains("preflight_default_"));
    assert_eq!(runtimes().len(), 1);

    fake.fail("ListAgentRuntimes", 1, Fault::Error(403, "AccessDeniedException"));
    let denied = cleanup(&[]).exits(3);
    assert!(denied.stderr.contains("agentcore: ") && denied.stdout.contains("none"), "{denied:#?}");
    cleanup(&[]).exits(0);
    assert_eq!(runtimes().len(), 0);
}

#[test]
fn the_manual_lists_exactly_the_flags() {
    let flags = |text: &str| -> BTreeSet<String> {
        regex::Regex::new("--agentcore-[a-z-]+").unwrap().find_iter(text).map(|it| it.as_str().into()).collect()
    };
    let help = Preflight::new().run(&["sandbox", "exec", "--help"]).exits(0).stdout;
    let manual =
        ["docs/agentcore.md", "docs/agentcore-images.md"].map(|page| fs::read_to_string(repository(page)).unwrap());
    assert_eq!(flags(&help), flags(&manual.concat()));
}
