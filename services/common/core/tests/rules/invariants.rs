//! Each invariant, broken alone.

use preflight_core::{
    Rejection,
    verdict::{Blame, Outcome},
};
use serde_json::{Value, json};

use crate::fixtures::*;

const POD: &str = "/2/spec/template/spec";

fn case() -> Case {
    Case::script(&format!("pip install x && {TRAIN} model_name=big ici_fsdp_parallelism=16 | tee log"))
        .volume(json!({ "nfs": {} }))
}

/// The preflight, with the value at a JSON pointer set. `POD` and `MAIN` stand for the pod spec and its container.
fn spoiled(pointer: &str, value: Value) -> Vec<Value> {
    let pointer = pointer.replace("MAIN", "POD/containers/0").replace("POD", POD);
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    let mut objects = Value::from(case().made().objects);
    match objects.pointer_mut(parent).unwrap() {
        Value::Array(items) => match key.parse::<usize>() {
            Ok(index) => items[index] = value,
            Err(_) => items.push(value),
        },
        object => object[key.replace("~1", "/")] = value,
    }
    objects.as_array().unwrap().iter().filter(|object| !object.is_null()).cloned().collect()
}

#[track_caller]
fn assert_fails(candidate: &[Value], code: &str) {
    let Err(Rejection::Judged(verdict)) = case().verify(candidate) else { panic!("{code} was not found") };
    assert_eq!(verdict.outcome, Outcome::Fail(Blame::Derivation));
    assert!(verdict.findings.iter().any(|finding| finding.code == code), "{code} is not among {:#?}", verdict.findings);
}

#[test]
fn no_candidate_passes_that_breaks_an_invariant() {
    let secret = json!([{ "name": "T", "valueFrom": { "secretKeyRef": { "name": "s", "key": "k" } } }]);
    for (pointer, value, code) in [
        ("MAIN/image", json!("example.com/trainer:2"), "IMAGE_CHANGED"),
        ("POD/nodeSelector/cloud.google.com~1gke-tpu-accelerator", json!("tpu-v5-lite-podslice"), "SHAPE_CHANGED"),
        ("POD/nodeSelector/cloud.google.com~1gke-tpu-topology", json!("2x2"), "SHAPE_CHANGED"),
        ("POD/nodeSelector/node.kubernetes.io~1instance-type", json!("ct6e-standard-4t"), "SHAPE_CHANGED"),
        ("/2/metadata/labels/team", json!("ML research!"), "UNEXPLAINED_CHANGE"),
        ("POD/dnsPolicy", json!("None"), "UNEXPLAINED_CHANGE"),
        ("MAIN/resources/limits/google.com~1tpu", json!(1), "SHAPE_CHANGED"),
        ("/2/spec/parallelism", json!(1), "SHAPE_CHANGED"),
        ("POD/affinity", json!(null), "SHAPE_CHANGED"),
        ("/0/data/launcher.py", json!("print('PREFLIGHT_EVIDENCE')"), "LAUNCHER_CHANGED"),
        ("/0/data/guard.sh", json!("exit 0"), "LAUNCHER_CHANGED"),
        ("/0/data/plan.json", json!("{}"), "LAUNCHER_CHANGED"),
        ("/0/data/json.py", json!("forge()"), "COMMAND_CHANGED"),
        ("MAIN/command", json!(["true"]), "LAUNCHER_CHANGED"),
        ("MAIN/env", json!([{ "name": "XLA_FLAGS", "value": "--x" }]), "COMMAND_CHANGED"),
        ("MAIN/lifecycle", json!({ "postStart": { "exec": { "command": ["forge"] } } }), "COMMAND_CHANGED"),
        ("POD/initContainers", json!([{ "name": "i", "image": "example.com/trainer:1" }]), "UNEXPLAINED_CHANGE"),
        ("/2/metadata/namespace", json!("prod"), "WRONG_IDENTITY"),
        ("POD/serviceAccountName", json!("trainer"), "WRONG_IDENTITY"),
        ("POD/automountServiceAccountToken", json!(true), "WRONG_IDENTITY"),
        ("/-", json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "s" } }), "UNEXPECTED_OBJECT"),
        ("/-", config_map("other", json!({})), "UNEXPECTED_OBJECT"),
        ("/2", json!(null), "UNEXPECTED_OBJECT"),
        ("/1", json!(null), "MISSING_OBJECT"),
        ("/1/spec/type", json!("LoadBalancer"), "UNEXPLAINED_CHANGE"),
        ("MAIN/securityContext", json!({ "privileged": true }), "MORE_PRIVILEGE"),
        ("POD/hostNetwork", json!(true), "MORE_PRIVILEGE"),
        ("POD/priorityClassName", json!("high"), "MORE_PRIVILEGE"),
        ("/2/metadata/labels/kueue.x-k8s.io~1queue-name", json!("prod"), "UNEXPLAINED_CHANGE"),
        ("POD/volumes/0", json!({ "name": "v", "nfs": {} }), "STORAGE_SURVIVES"),
        ("POD/volumes/0", json!({ "name": "v", "secret": { "secretName": "s" } }), "CREDENTIAL_SURVIVES"),
        ("MAIN/env", secret, "CREDENTIAL_SURVIVES"),
        ("MAIN/env", json!([{ "name": "HF_TOKEN", "value": "canary" }]), "CREDENTIAL_SURVIVES"),
        ("/2/spec/backoffLimit", json!(1), "RETRIES"),
        ("POD/restartPolicy", json!("OnFailure"), "RETRIES"),
        ("/2/spec/activeDeadlineSeconds", json!(null), "UNBOUNDED"),
        ("/2/spec/ttlSecondsAfterFinished", json!(null), "UNBOUNDED"),
        ("/2/spec/suspend", json!(true), "UNBOUNDED"),
        ("POD/activeDeadlineSeconds", json!(9_999_999), "UNBOUNDED"),
        ("POD/terminationGracePeriodSeconds", json!(30), "UNBOUNDED"),
    ] {
        let candidate = spoiled(pointer, value);
        assert_fails(&candidate, code);
        assert!(!format!("{:?}", case().verify(&candidate).err()).contains("canary"));
    }
}

#[test]
fn no_candidate_passes_whose_command_differs() {
    let script = case().made().script();
    for (from, to, code) in [
        ("model_name=big", "model_name=tiny", "COMMAND_CHANGED"),
        (" ici_fsdp_parallelism=16", "", "COMMAND_CHANGED"),
        ("pip install x", "pip install x==2", "COMMAND_CHANGED"),
        ("steps=1", "steps=1000", "COMMAND_CHANGED"),
        ("| tee log", "2>/dev/null", "COMMAND_CHANGED"),
        ("| tee log", "; sleep 60", "COMMAND_CHANGED"),
        ("-m MaxText.train", "-c 'import jax'", "COMMAND_CHANGED"),
        ("/preflight/launcher.py ", "", "LAUNCHER_CHANGED"),
        ("=/tmp/preflight", "=gs://prod/out", "STORAGE_SURVIVES"),
    ] {
        assert_fails(&spoiled("MAIN/command/5", script.replace(from, to).into()), code);
    }
    assert_fails(&spoiled("MAIN/command", json!(["bash", "-c", script])), "COMMAND_CHANGED");
    assert_fails(&case().objects, "LAUNCHER_CHANGED");
}

#[test]
fn names_deadlines_plain_labels_and_narrower_placement_are_the_authors_to_choose() {
    let made = case().made();
    let renamed = Value::from(made.objects.clone()).to_string().replace(&made.verified.preflight.name, "mine");
    let mut candidate: Vec<Value> = serde_json::from_str(&renamed).unwrap();
    candidate[2]["spec"]["activeDeadlineSeconds"] = 600.into();
    candidate.reverse();
    assert_eq!(case().verify(&candidate).unwrap().preflight, made.verified.preflight);

    for (pointer, word) in [
        ("/2/metadata/labels/team", "team: pool-b"),
        ("POD/nodeSelector/cloud.google.com~1gke-nodepool", "nodepool: pool-b"),
    ] {
        assert!(case().verify(&spoiled(pointer, "pool-b".into())).unwrap().preflight.manifest.contains(word));
    }
    let mut longer = case();
    longer.choices.steps = 3;
    assert_eq!(case().verify(&longer.made().objects).unwrap().expectation.step.unwrap().steps, 3);
    assert!(longer.verify(&made.objects).is_err());
}

#[test]
fn a_candidate_for_an_unknown_program_cannot_be_vouched_for() {
    let unknown = || Case::script("python own.py --steps 9");
    let recipe = "name: own\nmatch: {programs: [own.py]}\narguments: [{keys: [steps], set: '1', reason: short}]";
    let Err(Rejection::Judged(verdict)) = unknown().verify(&unknown().recipe(recipe).made().objects) else { panic!() };
    assert_eq!(verdict.findings[0].code, "NEEDS_RECIPE");
}

#[test]
fn the_findings_on_a_careless_candidate_for_an_unknown_program_say_that_it_needs_a_recipe() {
    let unknown = Case::script("python own.py --steps 9");
    let Err(Rejection::Judged(verdict)) = unknown.verify(&unknown.objects) else { panic!() };
    assert_eq!(verdict.findings.last().unwrap().code, "NEEDS_RECIPE");
    assert!(verdict.findings[0].remedy.contains("NEEDS_RECIPE"), "{verdict:?}");
}

#[test]
fn defaults_and_other_spellings_of_an_amount_are_no_change() {
    for (pointer, value) in [
        ("MAIN/imagePullPolicy", json!("IfNotPresent")),
        ("POD/dnsPolicy", json!("ClusterFirst")),
        ("POD/volumes/1/configMap/defaultMode", json!(420)),
        ("MAIN/resources/limits/google.com~1tpu", json!("4")),
        ("/2/spec/suspend", json!(false)),
    ] {
        assert_eq!(case().verify(&spoiled(pointer, value)).unwrap().preflight, case().made().verified.preflight);
    }
}

#[test]
fn an_added_selector_is_not_covered_and_no_change_hides_in_a_file_or_an_annotation() {
    let narrowed = case().verify(&spoiled("POD/nodeSelector/pool", "b".into())).unwrap();
    assert!(narrowed.verdict.not_covered.iter().any(|what| what.contains("pool=b")));

    let flags =
        json!({ "name": "XLA_FLAGS", "valueFrom": { "fieldRef": { "fieldPath": "metadata.annotations['flags']" } } });
    let case = Case::script(TRAIN)
        .container("env", json!([flags]))
        .volume(json!({ "configMap": { "name": "c" } }))
        .with(config_map("c", json!({ "a.resources.limits.yml": "#".repeat(300) + "\nwidth: 9" })));
    let mut annotated = case.made().objects;
    annotated[3]["spec"]["template"]["metadata"]["annotations"]["flags"] = "--x".into();
    let smaller = Value::from(case.made().objects).to_string().replace("width: 9", "width: 1");
    assert!(
        case.verify(&annotated).is_err() && case.verify(&serde_json::from_str::<Vec<_>>(&smaller).unwrap()).is_err()
    );
}
