//! What a model may write.

use preflight_core::{
    Refusal,
    authored::{self, Brief, Edits},
    yaml,
};
use serde_json::json;

use crate::fixtures::*;

const OWN: &str = "pip install x; python own.py --steps 900 --width 8 --data gs://b/d --save; gsutil cp x gs://b";
const EDITED: &str = "pip install x; python own.py --steps 1 --width 8 --data /tmp/preflight/bucket/ --fake";

fn brief(case: &Case) -> Option<Brief> {
    authored::brief(&case.source().unwrap(), &case.operator, &case.choices).unwrap()
}

fn edits(manifest: &str) -> Result<Edits, Refusal> {
    let case = Case::script(OWN);
    authored::edits_from_manifest(&case.source().unwrap(), manifest, &case.operator, &case.choices)
}

fn recipe(edits: &Edits) -> Result<String, Refusal> {
    let case = Case::script(OWN);
    Ok(authored::recipe(&case.source().unwrap(), edits, &case.operator, &case.choices)?.text.clone().unwrap())
}

#[test]
fn a_model_is_asked_only_where_a_recipe_could_help() {
    assert_eq!(brief(&Case::script(OWN)).unwrap().repository, "example.com/trainer");
    assert!(brief(&Case::script("python own.py gs://b/d")).is_some());
    for hopeless in [TRAIN, "bash run.sh", "python own.py $MORE"] {
        assert!(brief(&Case::script(hopeless)).is_none(), "{hopeless}");
    }
}

#[test]
fn an_edited_source_and_an_edited_draft_give_the_same_recipe_for_any_tag_and_size() {
    let from_source = edits(&yaml::write(&Case::script(EDITED).objects)).unwrap();
    let draft = brief(&Case::script(OWN)).unwrap().draft;
    assert_eq!(edits(&draft.replace("--steps 900", "--steps 1").replace("--save", "--fake")).unwrap(), from_source);

    let mut next = Case::script(&OWN.replace("--width 8", "--width 64"))
        .container("image", json!("example.com/trainer:2"))
        .recipe(&recipe(&from_source).unwrap());
    next.choices.steps = 2;
    let made = next.made();
    assert_eq!(made.launched().join(" "), "own.py --steps 2 --width 64 --data /tmp/preflight/bucket/ --fake");
    assert!(made.verified.model_written);
    next.container("image", json!("example.com/other:1")).stops("NEEDS_RECIPE", "no recipe");
}

#[test]
fn a_model_changes_arguments_and_nothing_else() {
    let refusal = |case: Case| edits(&yaml::write(&case.objects)).and_then(|edits| recipe(&edits)).unwrap_err().message;
    for (case, why) in [
        (Case::script(&format!("{EDITED}; echo PREFLIGHT_EVIDENCE")), "adds the command"),
        (Case::script(&EDITED.replace("install x", "install y")), "adds the command"),
        (Case::script(&EDITED.replace("own.py", "probe.py")), "must run own.py"),
        (Case::script("python -c 'import jax; print(jax.devices())'"), "own Python program"),
        (Case::script(EDITED).container("image", json!("other")), "must run own.py"),
        (Case::of(job_set(&[replicated("w", 1, 1, gpu_pod(EDITED))])), "but the source asks for"),
        (Case::script(&OWN.replace("900", "1")), "names a bucket"),
        (Case::script(&format!("{EDITED} --batch_size 1")), "may not change"),
        (Case::script(&format!("XLA_FLAGS=--x {}", &EDITED[15..])), "may not change"),
    ] {
        let message = refusal(case);
        assert!(message.contains(why), "{message}");
    }
}

#[test]
fn a_models_harness_is_declared_and_gets_host_access_only_by_policy() {
    let edits = Edits { drop: vec!["data".into()], harness: Some("make_data()".into()), ..Edits::default() };
    let mut case =
        Case::script(OWN).recipe(&recipe(&edits).unwrap()).pod(|pod| pod["spec"]["hostNetwork"] = true.into());
    case.operator.own_credentials = true;
    let verified = case.made().verified;
    assert!(verified.forbidden.is_some() && verified.expectation.not_covered.iter().any(|what| what.contains("forge")));
    assert_eq!(case.policy("allow: {hostAccessFrom: [prod]}").made().verified.forbidden, None);
}

#[test]
fn an_inspection_has_the_image_and_nothing_else_of_the_job() {
    let case =
        Case::script(OWN).volume(json!({ "nfs": {} })).container("securityContext", json!({ "privileged": true }));
    let job = authored::inspection(&case.source().unwrap(), &case.operator, &case.choices, "look", "cat $(x)", 60)
        .unwrap()
        .workload;
    let pod = &job["spec"]["template"]["spec"];
    assert_eq!(
        (&pod["containers"][0]["image"], &pod["automountServiceAccountToken"]),
        (&json!("example.com/trainer:1"), &json!(false))
    );
    assert_eq!(argv(&pod["containers"][0])[2], "cat $$(x)");
    assert!(["google.com/tpu", "privileged", "volume"].iter().all(|word| !job.to_string().contains(word)));
}
