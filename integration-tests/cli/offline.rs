//! With no cluster, key or service.

use std::{fs, io, process::Stdio};

use preflight_proto::v1::{Level, Outcome, State};
use preflight_testbed::Cluster;

use super::{CREDENTIAL, JOBSET, assert_says, small};
use crate::support::{Preflight, repository};

#[test]
fn the_sample_shows_what_changed_and_that_nothing_has_run() {
    let sample = repository("testdata/maxtext-jobset.yaml");
    let preflight = Preflight::new();
    let shown = preflight.run(&["derive", sample.to_str().unwrap()]).exits(0);
    assert_says(&shown.stdout, &["PASS at the static level", "Changes", "steps=1", "Nothing has run on hardware"]);
    assert!(!shown.stdout.contains('\x1b') && shown.stderr.is_empty(), "{shown:?}");
    assert!(preflight.library_files().is_empty());
}

#[test]
fn json_is_the_derivation_and_history_keeps_it() {
    let preflight = Preflight::new();
    let printed = preflight.derive(JOBSET, &[]).exits(0);
    let (derivation, verdict) = (printed.derivation(), printed.verdict());
    assert_eq!(
        (derivation.state(), verdict.outcome(), verdict.level()),
        (State::Succeeded, Outcome::Pass, Level::Static)
    );
    assert_says(&printed.stdout, &["\"hostsPerSlice\": 64", "\"outcome\": \"OUTCOME_PASS\""]);
    assert!(!printed.stdout.contains(CREDENTIAL));

    assert_eq!(preflight.run(&["derivations", "show", &derivation.id, "-o", "json"]).exits(0).derivation(), derivation);
    let second = preflight.derive(&small(), &[]).exits(0).derivation();
    assert_eq!(
        preflight.derivations().iter().map(|listed| &listed.id).collect::<Vec<_>>(),
        [&second.id, &derivation.id]
    );
    assert_says(&preflight.run(&["derivations", "list", "--limit", "1"]).stderr, &["older"]);
    preflight.run(&["derivations", "show", "no-such-id"]).exits(2);
}

#[test]
fn check_passes_our_own_yaml_and_prints_none_that_fails() {
    let preflight = Preflight::new();
    let source = preflight.file("job.yaml", JOBSET);
    let candidate = preflight.run(&["derive", &source, "-o", "yaml"]).exits(0).stdout;
    let check =
        |candidate: &str| preflight.run_with_input(&["check", "-", "--source", &source, "-o", "yaml"], candidate);
    assert!(check(&candidate).exits(0).stdout.contains("kind: Job"));

    let failed = check(&candidate.replace(":nightly", ":other")).exits(1);
    assert_eq!(failed.stdout, "");
    assert_says(&failed.stderr, &["FAIL at the static level", "image"]);
}

#[test]
fn an_unknown_program_is_inconclusive_and_gets_a_recipe_to_fill_in() {
    let unknown = JOBSET.replace("-m MaxText.train MaxText/configs/base.yml", "our_trainer.py");
    let shown = Preflight::new().run_with_input(&["derive", "-"], unknown).exits(3);
    assert_says(&shown.stdout, &["INCONCLUSIVE", "no preflight was made", "NEEDS_RECIPE", "--recipe", "our_trainer"]);
}

#[test]
fn processes_that_share_a_request_id_share_a_derivation() {
    let preflight = Preflight::new();
    let rivals: Vec<_> = (0..6).map(|_| preflight.start_derive(JOBSET, &["--request-id", "nightly-7"])).collect();
    let derivations: Vec<_> = rivals.into_iter().map(|rival| rival.wait().exits(0).derivation()).collect();
    assert!(derivations.iter().all(|derivation| *derivation == derivations[0]));
    assert_says(&preflight.derive(&small(), &["--request-id", "nightly-7"]).exits(2).stderr, &["another request"]);
}

#[test]
fn variables_stand_for_flags_and_flags_win() {
    let preflight = Preflight::new().env("PREFLIGHT_STEPS", "5").env("PREFLIGHT_TRUST_TAGS", "1");
    let manifest = |flags| preflight.derive(JOBSET, flags).exits(0).derivation().preflight.unwrap().manifest;
    assert_says(&manifest(&[]), &["steps=5", "namespace: test-preflight"]);
    assert_says(&manifest(&["--steps", "6", "--namespace", "smoke"]), &["steps=6", "namespace: smoke"]);
}

#[test]
fn a_current_context_is_never_touched() {
    let cluster = Cluster::shared();
    let preflight = Preflight::new().env("KUBECONFIG", cluster.kubeconfig());
    assert_eq!(preflight.derive(JOBSET, &[]).exits(0).verdict().level(), Level::Static);
    assert_says(&preflight.derive(JOBSET, &["--level", "hardware"]).exits(2).stderr, &["--context"]);
    assert_says(&preflight.run(&["derive", "job/train"]).exits(2).stderr, &["no such file", "--context"]);
    assert_says(&preflight.run(&["run", "anything"]).exits(2).stderr, &["--context"]);
    assert_eq!(cluster.requests(), []);
}

#[test]
fn a_closed_pipe_keeps_the_exit_code_and_a_full_disk_does_not() {
    let preflight = Preflight::new();
    let source = preflight.file("job.yaml", JOBSET);
    let exit_code = |stdout: Stdio| {
        let closed = io::pipe().unwrap().1;
        preflight.command(&["derive", &source, "-o", "yaml"]).stdout(stdout).stderr(closed).status().unwrap().code()
    };
    assert_eq!(exit_code(io::pipe().unwrap().1.into()), Some(0));
    assert_eq!(exit_code(fs::File::options().write(true).open("/dev/full").unwrap().into()), Some(3));
}

#[test]
fn a_state_folder_that_cannot_be_used_is_not_the_manifests_fault() {
    let preflight = Preflight::new();
    fs::create_dir(preflight.state_dir()).unwrap();
    let database = preflight.file("state/preflight.db", "something else, and long enough to hold a header\n".repeat(9));
    let before = fs::read(&database).unwrap();
    assert_says(&preflight.derive(JOBSET, &[]).exits(3).stderr, &["state", "not a database"]);
    assert_eq!(fs::read(database).unwrap(), before);
}
