//! Real MaxText, from manifest to verdict.

use preflight_proto::v1::{Blame, Level, Outcome, Verdict};
use preflight_testbed::{Cluster, Image, Pool, Script, require};

use crate::support::Preflight;

const JOBSET: &str = include_str!("jobset.yaml");

fn image() -> Image {
    Image::new("maxtext").file("/usr/local/bin/gsutil", "#!/bin/sh\ntouch /tmp/uploaded\n")
}

/// Two TPU hosts whose pods really run.
fn slice_of(image: Image) -> Cluster {
    let cluster = Cluster::shared();
    cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", "2x4"));
    cluster.script(move |_| Script::new().run(&image));
    cluster
}

/// Derives a job that must fail, store nothing and leave nothing behind.
fn failure(cluster: &Cluster, manifest: &str) -> Verdict {
    let preflight = Preflight::new().on(cluster);
    let verdict = preflight.derive(manifest, &[]).exits(1).verdict();
    assert_eq!(verdict.outcome(), Outcome::Fail);
    assert_eq!(preflight.library_files(), [""; 0]);
    cluster.wait_until_empty();
    verdict
}

#[track_caller]
fn assert_first_finding_mentions(verdict: &Verdict, words: &str) {
    let finding = &verdict.findings[0];
    assert!(finding.message.contains(words) || finding.log_excerpt.contains(words), "{verdict:#?}");
}

fn with_flag(flag: &str) -> String {
    JOBSET.replace("steps=20000", &format!("steps=20000 {flag}"))
}

#[test]
fn a_production_command_passes_on_two_hosts_after_one_real_step() {
    require!(UserNamespaces);
    let cluster = slice_of(image());
    let preflight = Preflight::new().on(&cluster);

    let outcome = preflight.derive(JOBSET, &[]);

    let (derivation, verdict, pods) = (outcome.derivation(), outcome.verdict(), cluster.pods_run());
    assert_eq!((verdict.outcome(), verdict.level()), (Outcome::Pass, Level::Hardware), "{verdict:#?}\n{pods:#?}");
    outcome.exits(0);
    let usage = derivation.usage.unwrap();
    assert_eq!((usage.model_calls, usage.slice_runs), (0, 1));
    assert_eq!(pods.len(), 2);
    for trainer in pods.iter().map(|pod| pod.trainer()) {
        let log = trainer.log();
        assert_eq!(log.matches("completed step:").count(), 1, "{trainer:?}");
        assert!(log.contains("Config param ici_fsdp_parallelism: 8"), "the mesh is the job's own: {trainer:?}");
        assert!(!trainer.path("/tmp/uploaded").exists());
    }
    assert_eq!(preflight.library_files().len(), 2);
    cluster.wait_until_empty();
}

#[test]
fn the_same_image_with_no_tpu_fails() {
    require!(UserNamespaces);
    let cluster = slice_of(image().without_tpu());
    // With no mesh to contradict it, MaxText by itself would train on the CPU and exit 0.
    for manifest in [JOBSET, &JOBSET.replace(" ici_fsdp_parallelism=8", "")] {
        let verdict = failure(&cluster, manifest);
        assert_eq!(
            (verdict.level(), verdict.findings[0].code.as_str()),
            (Level::Hardware, "WRONG_PLATFORM"),
            "{verdict:#?}"
        );
    }
}

#[test]
fn a_misspelt_flag_fails() {
    require!(UserNamespaces);
    let verdict = failure(&slice_of(image()), &with_flag("learning_rat=0.001"));
    assert_eq!((verdict.level(), verdict.blame()), (Level::Hardware, Blame::Workload), "{verdict:#?}");
    assert_first_finding_mentions(&verdict, "learning_rat");
}

#[test]
fn a_flag_that_the_image_no_longer_knows_fails_though_shrinking_removes_it() {
    require!(UserNamespaces);
    let verdict = failure(&slice_of(image()), &with_flag("enable_profiler=true"));
    assert_eq!((verdict.level(), verdict.blame()), (Level::Hardware, Blame::Workload), "{verdict:#?}");
    assert_first_finding_mentions(&verdict, "enable_profiler");
}

#[test]
fn a_mesh_that_does_not_fit_the_slices_fails_before_any_pod_though_shrinking_removes_it() {
    let cluster = slice_of(image());
    let verdict = failure(&cluster, &JOBSET.replace("dcn_data_parallelism=3", "dcn_data_parallelism=2"));
    assert_eq!(verdict.blame(), Blame::Workload);
    assert_first_finding_mentions(&verdict, "dcn_data_parallelism");
    assert!(cluster.pods_run().is_empty());
}
