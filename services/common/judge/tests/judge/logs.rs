//! The scanner, on logs as they really come.

use preflight_core::{shape::Platform::Tpu, verdict::Outcome};
use preflight_judge::log::Reach;

use crate::run::Run;

#[test]
fn proof_counts_behind_a_rank_prefix_in_colour_and_after_a_progress_bar() {
    let prefixes = [
        "[rank0]: ",
        "[default3]:",
        "[1,0]<stdout>:",
        " 7: ",
        "worker-1: ",
        "\x1b[36m(Trainer pid=41, ip=10.0.0.3)\x1b[0m ",
        "2026-03-04T10:00:00.123Z ",
        " 50%|#####     |\r",
    ];
    for prefix in prefixes {
        let mut run = Run::running(Tpu, 1);
        let log: String = run.proof(0).lines().map(|line| format!("{prefix}{line}\r\n")).collect();
        assert_eq!(run.end(0, &log, 0).verdict().outcome, Outcome::Pass, "{prefix:?}");
    }
}

#[test]
fn how_the_bytes_are_split_makes_no_difference() {
    let run = Run::running(Tpu, 1);
    let text = format!("é{}\n{}Traceback (most recent call last):\nKeyError: 'ü'", "x".repeat(40_000), run.proof(0));
    for size in [1, 7, 16_384] {
        let mut scanner = run.scanner();
        text.as_bytes().chunks(size).for_each(|chunk| _ = scanner.feed(chunk, 0));
        scanner.close(Reach::Whole);
        assert_eq!(*scanner.log(), run.scan(&text, Reach::Whole), "{size}");
    }
}

#[test]
fn a_crash_is_seen_at_the_end_of_a_huge_line_of_invalid_text() {
    let mut run = Run::running(Tpu, 1);
    let mut scanner = run.scanner();
    scanner.feed(run.proof(0).as_bytes(), 0);
    scanner.feed(&[0xff, 0, b'x'].repeat(100_000), 0);
    scanner.feed(b" Fatal Python error: Aborted", 0);
    scanner.close(Reach::Whole);
    run.finish().container(0).log = scanner.log().clone();
    assert_eq!(run.verdict().findings[0].code, "CRASH");
}

#[test]
fn what_is_kept_of_a_log_does_not_grow_with_it() {
    let run = Run::running(Tpu, 1);
    let noise = format!("{}No such file or directory {}\nValueError: x\n", run.proof(0), "y".repeat(2000));
    let kept = |times| serde_json::to_string(&run.scan(&noise.repeat(times), Reach::Whole)).unwrap().len();
    assert!(kept(200) < kept(20) + 100, "{} against {}", kept(200), kept(20));
}

#[test]
fn a_log_that_lacks_the_start_line_which_its_evidence_names_is_no_pass() {
    for (start, passes) in
        [("[rank0]: PREFLIGHT_START 00c0ffee\n", true), ("PREFLIGHT_START 0bad\n", false), ("", false)]
    {
        let mut run = Run::running(Tpu, 1);
        let log = start.to_owned() + &run.proof(0).replace(r#""nonce":"#, r#""start":"00c0ffee","nonce":"#);
        let verdict = run.end(0, &log, 0).verdict();
        assert_eq!(verdict.outcome == Outcome::Pass, passes, "{verdict:?}");
        assert!(passes || verdict.findings[0].code == "LOG_UNREADABLE", "{verdict:?}");
    }
}

#[test]
fn a_wait_is_a_hang_only_while_little_else_has_been_logged_since() {
    let (waits, goes_on) = ("Still waiting for 3 hosts to join\n", "compiling\n".repeat(50));
    for (log, code) in [(format!("{waits}{goes_on}"), "RUN_TIMEOUT"), (format!("{waits}{goes_on}{waits}"), "HANG")] {
        assert_eq!(Run::running(Tpu, 1).log(0, &log).verdict().findings[0].code, code);
    }
}
