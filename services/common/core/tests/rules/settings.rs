//! The trainer's own settings: what is overridden, what is checked first, and what a fingerprint covers.

use preflight_core::expectation::Removal;
use serde_json::json;

use crate::fixtures::*;

fn with(arguments: &str) -> Case {
    Case::script(&format!("{TRAIN} {arguments}"))
}

#[test]
fn the_model_and_mesh_stay_and_the_rest_is_shrunk() {
    let made = with("model_name=m ici_fsdp_parallelism=16 steps=9 steps=99 dcn_data_parallelism=2 profiler=xplane dataset_path=gs://b/c4 q='a, b'").made();
    let kept = "model_name=m|ici_fsdp_parallelism=16|steps=1|steps=1|dcn_data_parallelism=1|dataset_path=/tmp/preflight/bucket/|q=a, b";
    assert_eq!(made.launched()[3..10].join("|"), kept);
    assert_eq!(made.plan()["overrides"]["removed"], json!(["profiler"]));
    assert_eq!(made.verified.preflight.features["model_name"], "m");
    assert!(made.verified.preflight.changes.iter().all(|change| !change.reason.is_empty() && change.from != change.to));
}

#[test]
fn a_bad_setting_fails_the_job_though_shrinking_would_remove_it() {
    for (arguments, why) in [
        ("dcn_data_parallelism=3", "2 slices"),
        ("dcn_data_parallelism=1", "2 slices"),
        ("dcn_fsdp_parallelism=4", "2 slices"),
        ("dcn_data_parallelism=-1 dcn_fsdp_parallelism=-1", "2 slices"),
        ("num_slices=4", "2 slices"),
        ("steps=many", "steps=many"),
        ("steps=3 profiler=xplane skip_first_n_steps_for_profiler=5", "after the last step"),
        ("load_parameters_path=gs://a load_full_state_path=gs://b", "not both"),
        ("profiler=xplain", "profiler=xplain"),
    ] {
        with(arguments).stops("BAD_SETTING", why);
    }
    with("steps=9").container("env", json!([{ "name": "M_STEPS", "value": "9" }])).stops("BAD_SETTING", "both");
    Case::script(&format!("export M_DCN_DATA_PARALLELISM=3; {TRAIN}")).stops("BAD_SETTING", "2 slices");
    Case::script(&format!("JAX_PLATFORMS=cpu {TRAIN}")).stops("BAD_SETTING", "JAX_PLATFORMS");
    Case::script(&format!("MEGASCALE_NUM_SLICES=4 {TRAIN}")).stops("BAD_SETTING", "2 slices");
    with("hardware=cpu").stops("NEEDS_RECIPE", "hardware=cpu");
    with("dcn_data_parallelism=$((1+1))").stops("NEEDS_RECIPE", "only at run time");
}

#[test]
fn a_slice_count_from_the_job_sets_label_is_checked_as_in_production() {
    let made = with("dcn_data_parallelism=$(N)")
        .container("env", json!([reads("N", "jobset.sigs.k8s.io/replicatedjob-replicas")]))
        .made();
    assert!(made.script().contains("dcn_data_parallelism=1 ") && made.env("N") == "1");
}

#[test]
fn a_batch_or_mesh_that_follows_the_slice_count_is_declined() {
    let case = |script: &str| {
        let variables = json!([reads("N", "jobset.sigs.k8s.io/replicatedjob-replicas")]);
        Case::script(&script.replace("TRAIN", TRAIN)).container("env", variables)
    };
    for (script, name) in [
        ("TRAIN per_device_batch_size=$N", "N"),
        ("export M_PER_DEVICE_BATCH_SIZE=$((64 / N)); TRAIN", "N"),
        ("TRAIN ici_data_parallelism=$(( 8 / $(N) ))", "N"),
        ("CHIPS=$((N * 16)); B=$(expr 64 / $CHIPS); A=\"a=1 per_device_batch_size=$B\"; TRAIN $A b=1", "N"),
        (
            "export MEGASCALE_NUM_SLICES=2; TRAIN max_target_length=$((8 / MEGASCALE_NUM_SLICES))",
            "MEGASCALE_NUM_SLICES",
        ),
    ] {
        case(script).stops("NEEDS_RECIPE", &format!("worked out from {name},"));
    }
    case("A=\"dcn_data_parallelism=$N per_device_batch_size=$((2 * 2))\"; TRAIN $A global_batch_size=$((N * 8))")
        .made();
}

#[test]
fn state_that_was_sharded_over_slices_is_noted() {
    let sharded = |arguments| with(arguments).made().verified.expectation.removals.contains(&Removal::MemoryShare(2));
    assert!(sharded("dcn_fsdp_parallelism=2") && sharded("dcn_data_parallelism=1 dcn_fsdp_parallelism=-1"));
    assert!(!sharded("dcn_data_parallelism=2") && !sharded(""));
}

#[test]
fn settings_in_variables_are_shrunk_too() {
    let variables =
        json!([{ "name": "M_PROFILER", "value": "xplane" }, { "name": "MEGASCALE_NUM_SLICES", "value": "2" }]);
    let made = Case::script(&format!("export M_GCS_METRICS=true; {TRAIN}")).container("env", variables).made();
    assert_eq!((made.env("M_PROFILER"), made.env("MEGASCALE_NUM_SLICES")), (String::new(), "unset".into()));
    assert!(made.script().starts_with("export M_GCS_METRICS=false;"));
}

#[test]
fn a_fingerprint_ignores_only_what_shrinking_removes() {
    let fingerprint = |case: Case| case.made().verified.preflight.fingerprint.clone();
    let base = fingerprint(with("steps=9 dataset_path=gs://a/x profiler=xplane batch=1"));
    let mut other = with("steps=7 dataset_path=gs://b/y/z profiler=nsys batch=1")
        .container("resources", json!({ "limits": { "google.com/tpu": "4" } }));
    other.objects[0]["metadata"]["name"] = "other".into();
    other.objects[0]["spec"]["replicatedJobs"][0]["replicas"] = 5.into();
    other.choices.timeouts.run *= 2;
    assert_eq!(fingerprint(other), base);

    let same = || with("steps=9 dataset_path=gs://a/x profiler=xplane batch=1");
    let mut longer = same();
    longer.choices.steps = 3;
    for different in [
        with("steps=9 dataset_path=gs://a/x profiler=xplane batch=2"),
        with("steps=9 dataset_path=gs://a/x batch=1"),
        same().container("image", json!("example.com/trainer:2")),
        same().container("env", json!([{ "name": "LIBTPU_INIT_ARGS", "value": "--x" }])),
        longer,
    ] {
        assert_ne!(fingerprint(different), base);
    }
}
