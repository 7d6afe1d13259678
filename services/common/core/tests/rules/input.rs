//! Files as people save them, and input that is refused.

use preflight_core::{Draft, Source, derive, yaml};
use serde_json::json;

use crate::fixtures::*;

fn fingerprint(bytes: &[u8]) -> String {
    let source = Source::read(&yaml::decode(bytes).unwrap(), None).unwrap();
    let Draft::Ready(preflight) = derive(&source, &Default::default(), &Default::default()).unwrap().draft else {
        panic!()
    };
    preflight.fingerprint.clone()
}

fn refusal(text: &str) -> String {
    Source::read(text, None).unwrap_err().message
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let case = Case::script(&format!("echo é\n{TRAIN} \\\n  steps=9\n"));
    let clean = yaml::write(&case.objects);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for variant in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("{:#}", case.objects[0]).replace("\n  ", "\n\t").into_bytes(),
        format!("---\n# nothing\n---\n{clean}---\n").into_bytes(),
        clean
            .replace("parallelism: 4", "parallelism: &n '4'")
            .replace("completions: 4", "completions: *n")
            .into_bytes(),
        clean.replace("kind: JobSet", "<<: {kind: JobSet}").replace("namespace: prod", "labels:").into_bytes(),
    ] {
        assert_eq!(fingerprint(&variant), fingerprint(clean.as_bytes()));
    }
}

#[test]
fn scalars_are_read_and_written_as_kubectl_reads_them() {
    let object = &yaml::read("apiVersion: v1\nkind: X\nmode: 0755\nflag: yes").unwrap()[0];
    assert_eq!((&object["mode"], &object["flag"]), (&json!(493), &json!(true)));
    let awkward =
        config_map("c", json!({ "a": "on", "b": "1_000", "c": " x\n\ty \n\n", "d": "0755", "e": "", "f": "a\r\nb" }));
    assert_eq!(yaml::read(&yaml::write(std::slice::from_ref(&awkward))).unwrap(), [awkward]);
}

#[test]
fn bad_input_is_refused_with_its_place_and_cause() {
    assert!(refusal("").contains("empty"));
    assert!(refusal("a: 1\nb: [\n").contains("line"));
    assert!(refusal("a: 1").contains("no `kind`"));
    assert!(refusal("kind: Job\n{{- if .Values.x }}\na: b").contains("template"));
    assert!(yaml::decode(b"\xff\x00\x01").is_err());
    Case::of(object("apps/v1", "Deployment", json!({ "template": tpu_pod(TRAIN) }))).is_refused("server");
    Case::of(job_set(&[replicated("w", 1, 4, cpu_pod(TRAIN))])).is_refused("no accelerator");
    Case::script(TRAIN)
        .container("image", json!("${IMAGE}"))
        .is_refused("containers[main].image: `${IMAGE}` is an unfilled template");
    Case::script(&format!("{TRAIN} dataset_path=gs://<your-bucket>")).is_refused("unfilled template");
    Case::script(TRAIN)
        .container("command", json!("python train.py"))
        .is_refused("containers[main].command: this must be a list");
    Case::script(TRAIN)
        .container("resources", json!({ "limits": { "google.com/tpu": "four" } }))
        .is_refused("`four` is not a count");
    Case { objects: Case::script(TRAIN).made().objects, ..Case::script("") }.is_refused("a preflight already");
}

#[test]
fn of_several_workloads_one_must_be_chosen() {
    let mut other = Case::script(TRAIN).objects.remove(0);
    other["metadata"]["name"] = "other".into();
    let text = yaml::write(&Case::script(TRAIN).with(other).objects);
    assert!(refusal(&text).contains("JobSet/big, JobSet/other"));
    assert_eq!(Source::read(&text, Some("jobset/other")).unwrap().title(), "JobSet/other");
    assert!(Source::read(&text, Some("third")).is_err());

    let mut child = object("batch/v1", "Job", json!({}));
    child["metadata"]["ownerReferences"] = json!([{ "kind": "JobSet", "name": "big" }]);
    assert_eq!(Case::script(TRAIN).with(child).source().unwrap().title(), "JobSet/big");
}

#[test]
fn input_past_a_limit_is_refused() {
    let bomb =
        (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(5000));
    for text in [bomb, wide, "[".repeat(100_000), format!("a: {}", "x".repeat(yaml::MAX_BYTES))] {
        let message = refusal(&text);
        assert!(["limit", "larger"].iter().any(|word| message.contains(word)), "{message}");
    }
}

#[test]
fn json_objects_may_follow_one_another_as_kubectl_prints_them() {
    let objects = [config_map("c", serde_json::json!({ "file": "}\n{" })), Case::script(TRAIN).objects.remove(0)];
    for text in [format!("{}\n{}\n", objects[0], objects[1]), format!("{:#}\r\n{:#}", objects[0], objects[1])] {
        assert_eq!(preflight_core::yaml::read(&text).unwrap(), objects);
    }
}
