//! The one test that can go to AWS: with `PREFLIGHT_TEST_LIVE_AWS=1`. Otherwise it goes to the fake.

use std::env;

use preflight_fake_aws::FakeAws;
use preflight_proto::v1::{SandboxShell, SandboxSpec, SandboxWindow};
use preflight_sandbox_executor::client::Control;
use preflight_testbed::require;

use super::{apart, on};
use crate::{
    sandbox::rig::{Executor, timed, wait},
    support::Preflight,
};

#[test]
fn commands_files_a_shell_and_cleanup_work_from_an_empty_account() {
    let fake = FakeAws::start();
    let preflight = if env::var("PREFLIGHT_TEST_LIVE_AWS").is_ok_and(|live| live == "1") {
        let wanted = ["AWS_", "PREFLIGHT_AGENTCORE_", "DOCKER_", "HOME", "PATH"];
        let ours = env::vars().filter(|(name, _)| wanted.iter().any(|start| name.starts_with(start)));
        ours.fold(Preflight::new().env("PREFLIGHT_SANDBOX", "agentcore"), |it, (name, value)| it.env(&name, value))
    } else {
        require!(UserNamespaces);
        on(Preflight::new(), &fake)
    };
    let first = preflight.run(&["sandbox", "exec", "echo 'a: 1' | yq .a", "echo [2] | jq .[0]"]).exits(0);
    assert_eq!(first.stdout, "1\n2\n");

    let executor = Executor::start(preflight.clone(), &[]);
    let env = [("SECRET".into(), "it's sealed".into())].into();
    let mut sandbox = executor.try_open(SandboxSpec { env, ..Default::default() }).unwrap();
    let finished = sandbox.run("echo $SECRET; echo é >&2; exit 3");
    assert_eq!((&*finished.stdout, &*finished.stderr, finished.exit.exit_code), ("it's sealed\n", "é\n", 3));
    assert!(sandbox.try_run(timed("sleep 600", 500)).unwrap().exit.timed_out);

    let data: Vec<u8> = (0..200_000u32).map(|index| index as u8).collect();
    wait(sandbox.0.upload("a/b", &data, false)).unwrap();
    assert!(wait(sandbox.0.download("a/b")).unwrap() == data);

    let shell = SandboxShell { window: Some(SandboxWindow { rows: 24, columns: 80 }), ..Default::default() };
    let typing = async |control: Control| control.input("echo $SECRET > typed; exit 5\n").await;
    assert_eq!(wait(sandbox.0.shell(shell, typing, |_| {})).unwrap().exit_code, 5);
    assert_eq!(sandbox.ok("cat typed"), "it's sealed\n");
    wait(sandbox.0.close()).unwrap();

    let report = apart(preflight).run(&["sandbox", "cleanup", "--dry-run", "-o", "json"]).exits(0).stdout;
    assert!(report.contains("\"active\""), "{report}");
}
