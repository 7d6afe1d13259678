//! What is particular to bubblewrap: where its programs come from, whom it runs as, and where it cannot start.

use std::{fs, path::Path, thread, time::Duration};

use preflight_testbed::{process::eventually, require, tools};
use tonic::Code;

use super::{
    engine::docker,
    rig::{Backend, command, fault, marker, named, outside, public_folder, set_mode, sleeper, wait, write},
};

fn path_first(folder: &Path) -> String {
    format!("{}:{}", folder.display(), tools::path_with(&["bwrap"]).display())
}

#[test]
fn with_no_working_bubblewrap_nothing_runs_and_the_remedy_is_named() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let folder = public_folder();
    let canary = folder.path().join("ran");
    let touch = format!("echo > {}", canary.display());
    let exec = ["sandbox", "exec", &touch];

    let missing = backend.preflight().env("PATH", folder.path()).run(&exec).exits(3);
    assert!(missing.stderr.contains("Install bubblewrap"), "{}", missing.stderr);

    write(
        folder.path(),
        "bwrap",
        "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n",
        0o755,
    );
    let refusing = backend.preflight().env("PATH", path_first(folder.path()));
    let refused = refusing.run(&exec).exits(3);
    assert!(refused.stderr.contains("No permissions") && refused.stderr.contains("user.max_user_namespaces"));
    assert!(!canary.exists());
    let unready = refusing.run(&["serve", "--role", "sandbox-executor", "--listen", "127.0.0.1:0"]).exits(3);
    assert!(unready.stderr.contains("No permissions"), "{}", unready.stderr);

    refusing.run(&[&exec[..], &["--sandbox", "none"]].concat()).exits(0);
    assert!(canary.exists());
}

#[test]
fn started_as_root_it_runs_commands_as_another_user_even_from_a_private_folder() {
    require!(Root);
    let Some(backend) = Backend::find("bwrap") else { return };
    let (folder, marker) = (public_folder(), marker());
    let agent = folder.path().join("preflight");
    fs::copy(env!("CARGO_BIN_EXE_preflight"), &agent).unwrap();
    [&*agent, folder.path()].into_iter().for_each(|path| set_mode(path, 0o700));

    let (_executor, mut sandbox) = backend.open(&["--sandbox-agent", agent.to_str().unwrap()]);
    sandbox.start(&format!("echo started; {}", sleeper(&marker)));
    eventually("the command runs", || !named(&marker).is_empty());
    let status = fs::read_to_string(format!("/proc/{}/status", named(&marker)[0])).unwrap();
    for line in ["Uid:\t65534\t65534\t65534\t65534\n", "Gid:\t65534\t65534\t65534\t65534\n", "Groups:\t \n"] {
        assert!(status.contains(line), "{status}");
    }
}

#[test]
fn a_tool_written_as_a_script_brings_its_interpreter_and_no_neighbour() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let prefix = public_folder();
    let at = prefix.path().display();
    write(prefix.path(), "lib/module", "echo from the module", 0o644);
    write(prefix.path(), "bin/yq", &format!("#!{at}/bin/interpreter\n. {at}/lib/module"), 0o755);
    std::os::unix::fs::symlink("/bin/bash", prefix.path().join("bin/interpreter")).unwrap();
    let neighbours = ["bin/canary", "etc/canary"].map(|name| write(prefix.path(), name, "secret", 0o644)).join(" ");
    assert_eq!(outside(&format!("cat {neighbours}")), "secretsecret");

    let preflight = backend.preflight().env("PATH", path_first(&prefix.path().join("bin")));
    let outcome = preflight.run(&["sandbox", "exec", "yq", &format!("! cat {neighbours}")]).exits(0);
    assert_eq!(outcome.stdout, "from the module\n");
}

#[test]
fn a_descriptor_left_to_the_executor_does_not_reach_the_jail() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let folder = public_folder();
    let canary = write(folder.path(), "canary", "secret", 0o644);
    assert_eq!(outside(&format!("exec 9< {canary}; bash -c 'cat <&9'")), "secret");
    let (path, binary) = (path_first(folder.path()), env!("CARGO_BIN_EXE_preflight"));
    let preflight = format!("env -i PATH={path} TMPDIR={} {binary}", backend.temporary.path().display());
    assert_eq!(outside(&format!("{preflight} sandbox exec 'cat <&9 || echo closed' 9< {canary}")), "closed\n");
}

#[test]
fn the_agent_refuses_to_act_as_a_jail_outside_one() {
    let outcome = crate::support::Preflight::new().run(&["__sandbox-agent-1", "jailed"]).exits(1);
    assert!(outcome.stderr.contains("a jail"), "{}", outcome.stderr);
}

#[test]
fn a_jail_that_is_killed_is_a_fault_and_never_an_exit_code() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let (executor, mut sandbox) = backend.open(&[]);
    let [bwrap] = executor.children()[..] else { panic!("not one child") };
    let killer = thread::spawn(move || outside(&format!("kill -KILL {bwrap}")));
    assert_eq!(fault(sandbox.try_run(command("sleep 600"))).code(), Code::Aborted);
    killer.join().unwrap();
    executor.open().ok("true");
}

#[test]
fn many_jails_at_once_leave_nothing_behind() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let (executor, first) = backend.open(&[]);
    wait(first.0.close()).unwrap();
    let held = || (outside(&format!("ls /proc/{}/fd", executor.server.process.pid())), backend.temporary_files());
    let before = held();
    let mut sandboxes: Vec<_> = thread::scope(|scope| {
        let opening: Vec<_> = (0..50).map(|_| scope.spawn(|| executor.open())).collect();
        opening.into_iter().map(|opening| opening.join().unwrap()).collect()
    });
    assert_eq!(executor.children().len(), 50);
    sandboxes.iter_mut().for_each(|sandbox| assert_eq!(sandbox.ok("ls; ls /tmp; echo > a; echo > /tmp/a"), ""));
    sandboxes.into_iter().for_each(|sandbox| wait(sandbox.0.close()).unwrap());
    assert_eq!(executor.children(), [0; 0]);
    assert_eq!(held(), before);
}

#[test]
#[ignore = "slow"]
fn a_jail_outlives_the_executors_idle_threads() {
    let Some(backend) = Backend::find("bwrap") else { return };
    let (executor, mut sandbox) = backend.open(&[]);
    let threads = executor.status("Threads");
    // Tokio ends a blocking thread after 10 s with no work.
    thread::sleep(Duration::from_secs(10));
    eventually("a thread has ended", || executor.status("Threads") < threads);
    sandbox.ok("true");
}

/// A container has a masked /proc, as a pod does.
#[test]
fn in_a_container_the_jail_has_no_proc_or_else_fails_closed() {
    require!(UserNamespaces);
    let Some(backend) = Backend::find("docker") else { return };
    let binary = format!("--volume={}:/preflight:ro", env!("CARGO_BIN_EXE_preflight"));
    let prefix = format!("--volume={}:/tools:ro", tools::environment("utilities").display());
    let run = |security: &[&str], script: &str| {
        let pod = ["run", "--rm", "--network=none", "--read-only", "--cap-drop=ALL", "--user=1234"];
        let mounts = [&*binary, &prefix, "--env=PATH=/tools/bin:/usr/bin"];
        let command = [&*backend.image.as_ref().unwrap().0, "/preflight", "sandbox", "exec", script];
        let output = docker(&[&pod[..], &mounts, security, &command].concat());
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code(), stdout, stderr)
    };

    let allowed = ["--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined"];
    let script = "echo '[7]' | jq .[0]; test -e /proc || echo no proc; unshare --user true || echo no namespace";
    let (code, stdout, stderr) = run(&allowed, script);
    assert_eq!((code, &*stdout), (Some(0), "7\nno proc\nno namespace\n"), "{stderr}");

    let (code, stdout, stderr) = run(&[], script);
    assert_eq!((code, &*stdout), (Some(3), ""));
    assert!(stderr.contains("seccomp and AppArmor profiles"), "{stderr}");
}
