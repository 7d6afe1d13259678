//! Installs and downloads in a script that carries on after they fail.

use preflight_core::{shape::Platform::Tpu, verdict::Verdict};

use crate::run::Run;

const REFUSED: &str = "connect=None, read=None, redirect=None, status=None)) after connection broken by 'Refused'";

/// The verdict on a host that logs this, and then trains well.
fn after(lines: &str) -> Verdict {
    let mut run = Run::running(Tpu, 1);
    run.end(0, &format!("{lines}\n{}", run.proof(0)), 0).verdict()
}

#[test]
fn a_trainer_that_runs_after_a_failed_fetch_does_not_pass() {
    let upgrade = format!(
        "Requirement already satisfied: jax in /venv\nWARNING: Retrying (Retry(total=0, {REFUSED}: /simple/jax/"
    );
    let failures = [
        ("NO_EGRESS", &*upgrade),
        ("NO_EGRESS", &format!("{upgrade}\nERROR: No matching distribution found for optax")),
        (
            "NO_EGRESS",
            "fatal: unable to access 'https://git.example/t.git/': Failed to connect to git.example port 443",
        ),
        ("NO_EGRESS", "WARNING: failed to connect to index.example via HTTPS, retrying 1 last time"),
        ("NO_EGRESS", "curl: (6) Could not resolve host: files.example.com"),
        ("NO_EGRESS", "wget: unable to resolve host address ‘files.example.org’"),
        ("NO_EGRESS", "Err:1 http://apt.example\n  Temporary failure resolving 'apt'\nE: Unable to locate package jq"),
        ("NO_EGRESS", "error: Failed to fetch: `https://index.example/simple/jax/`"),
        ("CREDENTIAL_REFUSED", "fatal: could not read Username for 'https://git.example': No such device or address"),
        ("CLOUD_ACCESS", "AccessDeniedException: 403 The caller may not list the bucket"),
        ("SETUP_FAILED", "ERROR: Could not open requirements file: [Errno 2] No such file or directory: 'r.txt'"),
        ("SETUP_FAILED", "  error: subprocess-exited-with-error"),
        ("SETUP_FAILED", "  × No solution found when resolving dependencies:"),
        ("SETUP_FAILED", "fatal: Remote branch next not found in upstream origin"),
        ("SETUP_FAILED", "error: pathspec 'v9' did not match any file(s) known to git"),
    ];
    for (code, lines) in failures {
        assert_eq!(after(lines).findings.first().map(|finding| &*finding.code), Some(code), "{lines}");
    }
}

#[test]
fn the_complaints_of_a_setup_that_worked_do_not_spoil_a_pass() {
    let complaints = [
        &*format!("WARNING: Retrying (Retry(total=4, {REFUSED}: /simple/jax/\nSuccessfully installed jax-1"),
        &format!("WARNING:urllib3.connectionpool:Retrying (Retry(total=0, {REFUSED}: /metrics"),
        "ERROR: pip's dependency resolver does not currently take into account all the packages that are installed.",
        "fatal: not a git repository (or any of the parent directories): .git",
        "fatal: destination path 'trainer' already exists and is not an empty directory.",
        "curl: (6) Could not resolve host: job-0.job",
        "curl: (7) Failed to connect to localhost port 8080: Connection refused",
    ];
    for lines in complaints {
        assert_eq!(after(lines).findings, [], "{lines}");
    }
}
