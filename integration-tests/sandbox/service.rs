//! What every backend must do, jailed or not.

use preflight_proto::v1::{SandboxCommand, SandboxShell, SandboxSpec, SandboxWindow};
use preflight_sandbox_executor::client::Control;
use preflight_testbed::process::eventually;
use tokio::sync::watch;
use tonic::Code;

use super::rig::{Backend, command, fault, marker, named, outside, refusal, sleeper, timed, wait};

pub fn streams_stay_apart_and_a_failure_is_a_result(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    let finished = sandbox.run("echo one; echo two >&2; cat; echo three; exit 3");
    assert_eq!((&*finished.stdout, &*finished.stderr), ("one\nthree\n", "two\n"));
    assert_eq!((finished.exit.exit_code, finished.exit.timed_out, finished.exit.truncated), (3, false, false));
    assert_eq!(sandbox.run("kill -KILL $$").exit.exit_code, 137);
    assert_eq!(sandbox.run("--version").exit.exit_code, 127);
    assert_eq!(sandbox.run("yes | head -n 1; echo ${PIPESTATUS[0]}").stdout, "y\n141\n");
    assert_eq!(sandbox.ok("echo '{\"a\": 7}' | jq .a; echo 'a: 8' | yq .a"), "7\n8\n");
}

/// A jail hands short scripts to a bash that is already waiting, and starts one for the rest.
pub fn a_script_means_what_it_would_to_a_fresh_bash(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    for script in [
        "  printf %s ' a\\n\tb é𝄞 \x01\x7f \r' \\\n \"$0 $# $? $LINENO\"  ",
        "cat <<'END'\n$a \\\nEND\nmissing 2>&1; test -c /dev/stdin && echo null\n\n",
        "trap 'echo left; exit 0' EXIT; set -e; false; echo reached",
        "f() { echo $1; }; f \"$(echo ${#BASH_EXECUTION_STRING} $- ${#IFS})\"",
    ] {
        for size in [script.len(), 4096, 4097] {
            let script = script.to_owned() + &" ".repeat(size - script.len());
            assert_eq!(sandbox.ok(&script), outside(&script), "{size}: {}", script.trim());
        }
    }
}

pub fn output_arrives_before_the_command_ends(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    let control = sandbox.0.control();
    let (seen, mut watching) = watch::channel(String::new());
    let running = sandbox.0.stream(command("echo early; sleep 600"), |it| seen.send_modify(|all| *all += &it.stdout));
    let killing = async {
        drop(watching.wait_for(|all| all == "early\n").await);
        control.kill().await;
    };
    let exit = wait(async { tokio::join!(running, killing).0 }).unwrap();
    assert_eq!((exit.exit_code, exit.timed_out), (137, false));
    assert_eq!(sandbox.ok("echo next"), "next\n");
}

pub fn long_output_keeps_its_head_and_tail_as_valid_text(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    let script = "echo first; yes € | head -n 50000; echo Segmentation fault";
    let finished = sandbox.run(&format!("({script}); ({script}) >&2"));
    for text in [&finished.stdout, &finished.stderr] {
        assert!(text.starts_with("first\n€\n") && text.ends_with("€\nSegmentation fault\n"), "{text}");
        assert!((7900..=8000).contains(&text.len()) && !text.contains('\u{fffd}') && text.contains("truncated"));
    }
    assert!(finished.exit.truncated);
    assert_eq!((finished.exit.stdout_bytes, finished.exit.stderr_bytes), (200_025, 200_025));

    let exact = sandbox.run("yes | head -c 8000");
    assert_eq!((exact.stdout.len(), exact.exit.truncated), (8000, false));
    assert_eq!(sandbox.ok(r"printf 'a\377\0b'"), "a\u{fffd}\0b");
    let roomy = sandbox.try_run(SandboxCommand { max_output_bytes: 1 << 20, ..command(script) }).unwrap();
    assert_eq!((roomy.stdout.len(), roomy.exit.truncated), (200_025, false));
}

pub fn endless_output_times_out_in_flat_memory(backend: &Backend) {
    let (executor, mut sandbox) = backend.open(&[]);
    let finished = sandbox.try_run(timed("trap '' TERM; yes", 1000)).unwrap();
    assert_eq!((finished.exit.timed_out, finished.exit.exit_code), (true, 124));
    assert!(finished.stdout.len() <= 8000);

    let before = executor.status("VmHWM");
    assert_eq!(sandbox.run("yes | head -c 100000000").exit.stdout_bytes, 100_000_000);
    // The kernel's count is approximate, so a peak can seem to fall.
    assert!(executor.status("VmHWM") < before + 20_000, "the executor's peak grew by over 20 MB");
}

pub fn an_orphan_holding_stdout_does_not_hold_up_the_result(backend: &Backend) {
    let ((_executor, mut sandbox), marker) = (backend.open(&[]), marker());
    let finished = sandbox.run(&format!("{} & echo done", sleeper(&marker)));
    assert_eq!((&*finished.stdout, finished.exit.timed_out), ("done\n", false));
    eventually("the orphan is gone", || named(&marker).is_empty());
}

pub fn files_last_between_commands_and_sandboxes_share_none(backend: &Backend) {
    let (executor, mut first) = backend.open(&[]);
    let mut second = executor.open();
    first.ok("echo kept > file; echo kept > ~/home-file; export GONE=1; cd /");
    assert_eq!(first.ok("cat file ~/home-file; echo ${GONE-unset}"), "kept\nkept\nunset\n");
    assert_eq!(second.ok("ls; ls ~"), "");
}

pub fn variables_reach_commands_as_text(backend: &Backend) {
    let awkward = "a 'b' \"c\" $(echo d) `e`\n\\";
    let env = [("A".into(), awkward.into()), ("B".into(), "sandbox".into())].into();
    let executor = backend.serve(&[]);
    let mut sandbox = executor.try_open(SandboxSpec { env, ..Default::default() }).unwrap();
    let own = SandboxCommand { env: [("B".into(), "own".into())].into(), ..command("printf %s \"$A|$B\"") };
    assert_eq!(sandbox.try_run(own).unwrap().stdout, format!("{awkward}|own"));
    assert_eq!(sandbox.ok("echo $B"), "sandbox\n");

    let bad = SandboxSpec { env: [("A=B".into(), String::new())].into(), ..Default::default() };
    assert_eq!(fault(executor.try_open(bad)).code(), Code::InvalidArgument);
}

pub fn bad_requests_are_refused_and_the_sandbox_lives(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    for (request, reason) in [
        (command(" \n"), "empty"),
        (command("echo \0"), "NUL"),
        (command(&"#".repeat(100_001)), "at most 100000 bytes"),
        (timed("true", 0), "timeout"),
        (timed("true", 3_600_001), "timeout"),
        (SandboxCommand { max_output_bytes: 1, ..command("true") }, "max_output_bytes"),
        (SandboxCommand { env: [("1A".into(), String::new())].into(), ..command("true") }, "not a variable name"),
    ] {
        assert!(refusal(sandbox.try_run(request)).contains(reason), "{reason}");
    }
    assert_eq!(sandbox.ok(&format!("echo alive #{}", "#".repeat(60_000))), "alive\n");
}

pub fn files_come_back_as_they_went(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    let large: Vec<_> = (0..5_000_003u32).map(|index| (index % 251) as u8).collect();
    for (path, data) in
        [("empty", &[][..]), ("a folder/é/it's $here", b"\0\xff\r\n"), ("large", &large), ("large", b"1")]
    {
        wait(sandbox.0.upload(path, data, false)).unwrap();
        assert!(wait(sandbox.0.download(path)).unwrap() == data, "{path}");
    }
    wait(sandbox.0.upload("./run", b"#!/bin/sh\necho ran > result\n", true)).unwrap();
    assert_eq!(sandbox.ok("./run; test ! -x large; ls"), "a folder\nempty\nlarge\nresult\nrun\n");
    assert_eq!(wait(sandbox.0.download("result")).unwrap(), b"ran\n");

    assert!(refusal(wait(sandbox.0.download("missing"))).contains("No such file"));
    assert!(refusal(wait(sandbox.0.upload("large", &vec![0; 33 << 20], false))).contains("at most"));
    assert_eq!(sandbox.ok("cat large"), "1");
}

pub fn transfers_follow_no_link_and_read_no_special_file(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    sandbox.ok("mkdir real; echo canary > real/file; ln -s real/file link; ln -s real parent; mkfifo fifo");
    sandbox.ok("truncate -s 100G sparse");
    let absolute = sandbox.ok("printf %s $PWD/real/file");
    assert_eq!(sandbox.ok(&format!("cat link parent/file real/../real/file {absolute}")), "canary\n".repeat(4));
    assert_eq!(wait(sandbox.0.download("real/file")).unwrap(), b"canary\n");

    for path in ["link", "parent/file", "real/../real/file", &absolute, "fifo", "real", "real/", ".", ""] {
        refusal(wait(sandbox.0.download(path)));
        refusal(wait(sandbox.0.upload(path, b"changed", false)));
    }
    assert!(refusal(wait(sandbox.0.download("sparse"))).contains("over the limit"));
    assert_eq!(sandbox.ok("cat real/file; ls -A real"), "canary\nfile\n");
}

pub fn a_shell_has_a_terminal_that_can_be_resized(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    let (screen, mut watching) = watch::channel(String::new());
    let typing = async |control: Control| {
        let mut until = async |text: &str| drop(watching.wait_for(|screen| screen.contains(text)).await);
        control.input("stty size; echo typed > file\n").await;
        until("31 97").await;
        control.resize(SandboxWindow { rows: 42, columns: 123 }).await;
        // One process, because a shell ignores an interrupt that its child has outrun.
        control.input("perl -e 'print `stty size`; sleep 600'\n").await;
        until("42 123").await;
        control.input("\x03").await;
        until("^C").await;
        control.input("exit 5\n").await;
    };
    let shell = SandboxShell { window: Some(SandboxWindow { rows: 31, columns: 97 }), ..Default::default() };
    let show = |data: &[u8]| screen.send_modify(|screen| *screen += &String::from_utf8_lossy(data));
    assert_eq!(wait(sandbox.0.shell(shell, typing, show)).unwrap().exit_code, 5, "{}", *screen.borrow());
    assert_eq!(sandbox.ok("cat file"), "typed\n");
}

pub fn a_shell_with_no_terminal_reads_a_long_script(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    let line = format!("echo {}\n", "x".repeat(999));
    let typing = async |control: Control| {
        for _ in 0..3 {
            control.input(line.repeat(100)).await;
        }
        control.input("").await;
    };
    let mut shown = 0;
    let exit = wait(sandbox.0.shell(SandboxShell::default(), typing, |data| shown += data.len())).unwrap();
    assert_eq!((exit.exit_code, shown), (0, 300_000));
}

pub fn sandboxes_are_capped_and_a_closed_one_frees_its_place(backend: &Backend) {
    let (executor, first) = backend.open(&["--max-sandboxes", "2"]);
    let _second = executor.open();
    let refused = fault(executor.try_open(SandboxSpec::default()));
    assert_eq!(refused.code(), Code::ResourceExhausted);
    assert!(refused.message().contains("--max-sandboxes"));
    wait(first.0.close()).unwrap();
    executor.open().ok("true");
}

pub fn a_sandbox_ends_with_its_stream(backend: &Backend) {
    let ((executor, mut sandbox), marker) = (backend.open(&["--max-sandboxes", "1"]), marker());
    sandbox.start(&format!("echo started; {}", sleeper(&marker)));
    eventually("the command runs", || !named(&marker).is_empty());
    drop(sandbox);
    eventually("the command is gone", || named(&marker).is_empty());

    let mut next = None;
    eventually("its place is free", || {
        next = executor.try_open(SandboxSpec::default()).ok();
        next.is_some()
    });
    wait(next.unwrap().0.close()).unwrap();
    assert_eq!(executor.children(), [0; 0]);
    assert_eq!(super::engine::containers(backend), [""; 0]);
}

pub fn an_idle_sandbox_is_closed_and_that_is_a_fault(backend: &Backend) {
    let (executor, mut sandbox) = backend.open(&["--sandbox-idle-timeout", "100ms"]);
    eventually("it is closed", || executor.server.process.stderr().contains("sandbox closed"));
    assert_eq!(executor.children(), [0; 0]);
    assert_eq!(fault(sandbox.try_run(command("true"))).code(), Code::DeadlineExceeded);
}

pub fn sandboxes_die_with_a_killed_executor(backend: &Backend) {
    let ((executor, mut sandbox), marker) = (backend.open(&[]), marker());
    sandbox.start(&format!("echo started; {}", sleeper(&marker)));
    eventually("the command runs", || !named(&marker).is_empty());
    executor.server.process.signal(libc::SIGKILL);
    eventually("the command is gone", || named(&marker).is_empty());
    fault(sandbox.try_run(command("true")));

    eventually("the container is gone", || super::engine::containers(backend).is_empty());
    backend.preflight().run(&["sandbox", "cleanup", "--min-age", "0"]).exits(0);
    assert_eq!(backend.temporary_files(), [""; 0]);
}
