//! Limits on processes, memory and disk. Every loop here is bounded.

use preflight_testbed::process::eventually;

use super::rig::{Backend, marker, named, refusal, sleeper, timed, wait};

pub fn a_fork_loop_stops_at_the_limit(backend: &Backend) {
    let script = "perl -e 'for (1..300) { $p = fork; defined $p or last; if (!$p) { sleep 600; exit } $n++ } print $n'";
    let (executor, mut sandbox) = backend.open(&[]);
    let started = sandbox.ok(script);
    assert!((120..128).contains(&started.parse().unwrap()), "{started}");
    assert_eq!(sandbox.ok(script), started);

    // A sandbox at its limit takes nothing from another.
    sandbox.start(&script.replace("print $n", "syswrite STDOUT, $n; sleep 600"));
    assert_eq!(executor.open().ok(script), started);

    let (_executor, mut roomy) = backend.open(&["--sandbox-processes", "400"]);
    assert_eq!(roomy.ok(script), "300");
}

pub fn each_scratch_folder_fills_at_its_size(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&["--sandbox-disk-mib", "8"]);
    for (folder, mebibytes) in [("/workspace", 8), ("/tmp", 2), ("/dev/shm", 2), ("/home/sandbox", 2)] {
        sandbox.ok(&format!("head -c {}M /dev/zero > {folder}/file", mebibytes - 1));
        assert!(sandbox.fails(&format!("head -c 2M /dev/zero >> {folder}/file")).contains("No space left"));
    }
    sandbox.ok("rm file; echo old > file");
    assert!(refusal(wait(sandbox.0.upload("file", &vec![0; 9 << 20], false))).contains("No space left"));
    assert_eq!(sandbox.ok("ls -A; cat file"), "file\nold\n");
}

pub fn memory_is_limited_for_one_process_and_for_all(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&["--sandbox-memory-mib", "256"]);
    let hold = |mebibytes: u32, then: &str| format!("perl -e '$x = 1; $x x= {mebibytes} << 20; {then}'");
    sandbox.ok(&hold(100, "sleep 1"));
    // Forks share their parent's pages.
    sandbox.ok(&hold(60, "for (1..9) { fork or sleep 600 } sleep 1"));
    assert!(sandbox.fails(&hold(300, "")).contains("Out of memory"));
    let several = format!("for i in 1 2 3 4; do {} & done; wait", hold(100, "sleep 600"));
    assert!(sandbox.fails(&several).contains("more than 256 MiB of memory"));

    let largest = vec![7; 32 << 20];
    for _ in 0..2 {
        wait(sandbox.0.upload("file", &largest, false)).unwrap();
        assert!(wait(sandbox.0.download("file")).unwrap() == largest);
    }
    sandbox.ok(&hold(200, ""));
}

pub fn empty_files_are_limited_too(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    let make = |count: u32, seconds: u32| format!("perl -e 'open F, \">\", $_ for 1..{count}; sleep {seconds}'");
    sandbox.ok(&make(1000, 1));
    assert!(sandbox.fails(&make(110_000, 600)).contains("more than 100000 files"));
    assert_eq!(sandbox.ok("sleep 0.3; perl -e 'unlink $_ for 1..110000'; ls"), "");
}

pub fn nothing_outlives_its_command(backend: &Backend) {
    let ((_executor, mut sandbox), marker) = (backend.open(&[]), marker());
    let sleeper = sleeper(&marker);
    let scatter = format!("trap '' TERM HUP; setsid {sleeper} & nohup {sleeper} > /dev/null 2>&1 & ({sleeper} &)");
    let all_run = "until [ $(cat /proc/[0-9]*/comm | grep -c ^sleep) = 3 ]; do :; done 2> /dev/null";

    assert_eq!(sandbox.ok(&format!("{scatter}; {all_run}; echo three")), "three\n");
    assert_eq!(named(&marker), [0; 0]);
    assert!(sandbox.try_run(timed(&format!("{scatter}; wait"), 500)).unwrap().exit.timed_out);
    assert_eq!(named(&marker), [0; 0]);

    sandbox.start(&format!("{scatter}; {all_run}; echo three; wait"));
    assert_eq!(named(&marker).len(), 3);
    drop(sandbox);
    eventually("all three are gone", || named(&marker).is_empty());
}
