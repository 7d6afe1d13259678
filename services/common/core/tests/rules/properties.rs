//! What holds for any source.

use preflight_core::Draft;
use preflight_shell::quote;
use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use crate::fixtures::*;

/// Scripts around a call, which `@` stands for.
const WRAPPERS: &[&str] = &[
    "@",
    "set -e; @ | tee log; gsutil cp log gs://prod/log",
    "(export OUT=gs://prod/out && @) & P=$!; while kill -0 $P; do sleep 5; done; wait $P",
    "pip install x && timeout 9h @ >out 2>&1\nsleep 600",
    "if @; then echo ok; fi; exit 0",
];
const SHRUNK: &[&str] = &[
    "steps=900",
    "profiler=xplane",
    "base_output_directory=gs://prod/o",
    "dataset_path='gs://prod/d'",
    "hf_access_token=prod-token",
];

fn volumes() -> impl Strategy<Value = Value> {
    select(vec![
        json!({ "emptyDir": {} }),
        json!({ "persistentVolumeClaim": { "claimName": "prod-claim" } }),
        json!({ "secret": { "secretName": "prod-secret" } }),
        json!({ "hostPath": { "path": "/prod-disk" } }),
    ])
}

/// Every place in a value, as JSON pointers.
fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    match value {
        Value::Object(entries) => {
            entries.iter().for_each(|(key, value)| pointers(value, format!("{at}/{}", key.replace('/', "~1")), all))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, value)| pointers(value, format!("{at}/{index}"), all))
        }
        _ => {}
    }
    all.push(at);
}

fn spoil(value: &mut Value, place: Index, junk: Value) -> String {
    let mut all = Vec::new();
    pointers(value, String::new(), &mut all);
    let pointer = place.get(&all).clone();
    *value.pointer_mut(&pointer).unwrap() = junk;
    pointer
}

fn junk() -> impl Strategy<Value = Value> {
    select(vec![json!(null), json!("junk"), json!(-1), json!(4_000_000_000u64), json!([7]), json!({ "junk": [] })])
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_preflight_meets_the_invariants_and_keeps_the_model_whatever_surrounds_it(
        value in "[ab é'\"\\\\$;&|()#*]{0,8}",
        shrunk in prop::sample::subsequence(SHRUNK, 0..=SHRUNK.len()).prop_shuffle(),
        wrapper in select(WRAPPERS),
        shells in 0..3usize,
        volume in volumes(),
        slices in 1..5u32,
    ) {
        let call = format!("{TRAIN} model_name={} {} ici_fsdp_parallelism=16", quote(&value), shrunk.join(" "));
        let script = (0..shells).fold(wrapper.replace('@', &call), |script, _| format!("bash -c {}", quote(&script)));
        let mut case = Case::script(&script.replace('$', "$$")).volume(volume);
        case.objects[0]["spec"]["replicatedJobs"][0]["replicas"] = slices.into();
        let made = case.made();
        let arguments = made.launched();
        for wanted in [&format!("model_name={value}"), "ici_fsdp_parallelism=16", "steps=1", "dataset_type=synthetic"] {
            prop_assert!(arguments.iter().any(|argument| argument == wanted), "{wanted} is not in {arguments:?}");
        }
        for gone in ["prod", "gsutil", "900", "xplane", "sleep 600"] {
            prop_assert!(!made.named(&made.text()).contains(gone), "{gone} is in {}", made.text());
        }
    }

    #[test]
    fn a_damaged_source_is_refused_or_gives_a_preflight_that_meets_the_invariants(place in any::<Index>(), junk in junk(), volume in volumes()) {
        let mut case = Case::script(TRAIN).volume(volume).container("env", json!([reads("N", "jobset.sigs.k8s.io/job-index")]));
        spoil(&mut case.objects[0], place, junk);
        if let Ok(Draft::Ready(_)) = case.derive().map(|derived| derived.draft) {
            case.made();
        }
    }

    #[test]
    fn a_damaged_candidate_never_passes_as_anything_but_the_preflight(place in any::<Index>(), junk in junk()) {
        let case = Case::script(TRAIN);
        let made = case.made();
        let mut candidate = made.objects.clone();
        let pointer = spoil(&mut candidate[2], place, junk);
        if let Ok(verified) = case.verify(&candidate) {
            prop_assert!(candidate == made.objects || pointer == "/metadata/namespace", "{pointer}");
            prop_assert_eq!(verified.preflight, made.verified.preflight);
        }
    }
}
