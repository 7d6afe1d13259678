//! A program cannot tell that the launcher started it.

use preflight_testbed::require;

use super::{Slice, image};

/// Prints what it sees of its start, and has a spawned child unpickle a function of `__main__`.
const WITNESS: &str = r#"
import atexit, multiprocessing, pickle, sys

def double(number):
    return 2 * number

if __name__ == "__main__":
    print("saw", sys.argv, sys.path[:2], globals().get("__file__"), __package__, __spec__ and __spec__.name)
    print("saw", sys.modules["__main__"].double is double, pickle.loads(pickle.dumps(double))(1))
    if sys.argv[0] not in ("-", "-c") and not sys.argv[0].endswith("app"):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print("saw", pool.map(double, [2]))
"#;

#[test]
fn each_way_of_naming_a_program_looks_as_it_does_without_the_launcher() {
    require!(UserNamespaces);
    let ways = [
        "PYTHON tools/witness.py a 'b c' -m",
        "PYTHON ./link.py",
        "PYTHON -m tools.witness --flag=1",
        "PYTHON -c \"$(cat tools/witness.py)\" a",
        "PYTHON - a < tools/witness.py",
        "PYTHON /workspace/app a",
        "python3 -I LAUNCHER tools/witness.py",
    ];
    for environment in ["python", "jax-old"] {
        let image = image(environment).file("/workspace/tools/witness.py", WITNESS);
        let image = image.file("/workspace/app/__main__.py", WITNESS);
        let seen = |launcher: &str| {
            let script = format!("ln -s tools/witness.py link.py\n{}", ways.join("\n"));
            let script = script.replace("PYTHON", "python3 LAUNCHER").replace("LAUNCHER", launcher);
            let log = Slice::tpu(1, 1).run_one(&image, &script).log;
            log.lines().filter(|line| line.starts_with("saw")).map(str::to_owned).collect::<Vec<_>>()
        };
        let plain = seen("");
        assert_eq!(plain.len(), 18, "{plain:#?}");
        assert_eq!(seen("/preflight/launcher.py"), plain);
    }
}

#[test]
fn a_program_that_fails_keeps_its_message_and_exit_code() {
    require!(UserNamespaces);
    for (arguments, code, message) in [
        ("-c 'raise ValueError(\"bad flag\")'", 1, "ValueError: bad flag"),
        ("-c 'raise SystemExit(42)'", 42, ""),
        ("-c 'raise SystemExit(\"no data\")'", 1, "no data"),
        ("-c 'def'", 1, "SyntaxError"),
        ("-m absent", 1, "No module named absent"),
        ("absent.py", 2, "can't open file '/workspace/absent.py'"),
    ] {
        let ending = Slice::tpu(1, 1).run_one(&image("python"), &format!("launch {arguments}"));
        assert_eq!((ending.code, ending.evidence.len()), (code, 0), "{}", ending.log);
        ending.assert_logs(message);
    }
}

#[test]
fn a_failure_is_announced_after_its_reason_and_before_exit_handlers_that_would_wait() {
    require!(UserNamespaces);
    for (failure, status) in
        [("sys.exit(\"no data\")", 1), ("raise ValueError(\"no data\")", 1), ("sys.exit(print(\"no data\") or 3)", 3)]
    {
        let trainer = format!("import atexit, sys; atexit.register(print, \"waiting for peers\"); {failure}");
        let log = Slice::tpu(1, 1).run_one(&image("python"), &format!("launch -c '{trainer}'")).log;
        let last = Vec::from_iter(log.lines().filter(|line| !line.is_empty()).rev().take(3));
        assert_eq!(last[..2], ["waiting for peers", &format!("PREFLIGHT_FAILED {status}")], "{log}");
        assert!(last[2].ends_with("no data"), "{log}");
    }
    let trainer = "import sys, threading as t; t.Thread(target=lambda: t.main_thread().join() or print(\"thread ends\")).start(); sys.exit(3)";
    for environment in ["python", "jax-old"] {
        Slice::tpu(1, 1)
            .run_one(&image(environment), &format!("launch -c '{trainer}'"))
            .assert_logs("PREFLIGHT_FAILED 3\nthread ends");
    }
}

#[test]
fn an_ignored_exception_is_reported_in_one_piece_on_a_line_of_its_own() {
    require!(UserNamespaces);
    let trainer = "import os\nclass Broken:\n  def __del__(self): self.missing\nos.write(2, b\"another rank\"); Broken(); os.kept = Broken(); exit(3)";
    for environment in ["python", "jax-old"] {
        let ending = Slice::tpu(1, 1).run_one(&image(environment), &format!("launch -c '{trainer}'"));
        assert!(ending.log.contains("another rank\nException ignored"), "{}", ending.log);
        assert!(ending.log.contains("AttributeError") && !ending.log.contains("unraisablehook"), "{}", ending.log);
    }
}

#[test]
fn a_forked_child_prints_no_evidence_and_a_closed_stream_loses_none() {
    require!(UserNamespaces);
    let trainer = "import os, sys; os.fork() or sys.exit(0); os.wait(); sys.stdout.close(); os.close(1)";
    Slice::tpu(1, 1)
        .run_one(&image("python"), &format!("launch -c '{trainer}'"))
        .failure("platform", "without starting");
}
