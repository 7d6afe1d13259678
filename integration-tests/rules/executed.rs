//! Derived commands run against a trainer that records its settings.

use std::time::Duration;

use preflight_testbed::{Image, LocalRun, PodRecord, require};
use serde_json::{Value, json};

use crate::support::Preflight;

const ARGUMENTS: [&str; 9] = [
    "MaxText/train.py",
    "MaxText/base.yml",
    "model_name=big",
    "ici_fsdp_parallelism=4",
    "calibration=fixed, $5 'exactly'",
    "dcn_data_parallelism=2",
    "steps=9000",
    "profiler=xplane",
    "base_output_directory=gs://prod/out",
];

fn call() -> String {
    format!("python3 {}", ARGUMENTS.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).join(" "))
}

fn image() -> Image {
    let config = "profiler: xplane\ngcs_metrics: true\nsteps: 1\ndcn_data_parallelism: -1\n";
    let uploader = "#!/bin/sh\ntouch /tmp/uploaded\n";
    let image = Image::new("jax-old").file("/workspace/MaxText/train.py", include_str!("recorder.py"));
    image
        .file("/workspace/MaxText/base.yml", config)
        .file("/usr/local/bin/gsutil", uploader)
        .file("/usr/local/bin/gcloud", uploader)
}

/// Derives a job of two one-host slices with this container, and runs its preflight twice: well, and with a crash.
fn assert_sound(fields: Value, files: Value) {
    require!(UserNamespaces);
    let mut container = json!({
        "name": "main", "image": "trainer", "resources": { "limits": { "google.com/tpu": 4 } },
        "volumeMounts": [{ "name": "scripts", "mountPath": "/scripts" }],
    });
    container.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let pod = json!({
        "nodeSelector": { "cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice", "cloud.google.com/gke-tpu-topology": "2x2" },
        "containers": [container],
        "volumes": [{ "name": "scripts", "configMap": { "name": "scripts", "defaultMode": 493 } }],
    });
    let source = json!({ "apiVersion": "v1", "kind": "List", "items": [
        { "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "scripts" }, "data": files },
        { "apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": { "name": "big" },
          "spec": { "replicatedJobs": [{ "name": "slice", "replicas": 2, "template": { "spec": { "template": { "spec": pod } } } }] } },
    ]});
    let manifest = Preflight::new().derive(&source.to_string(), &[]).exits(0).derivation().preflight.unwrap().manifest;
    let run = LocalRun::of_manifest(&manifest).timeout(Duration::from_secs(240));

    let pod = run.run(&image()).remove(0);
    assert_eq!(exit_code(&pod), 0, "{pod:#?}");
    let log = pod.trainer().log();
    assert!(log.contains("completed step: 0") && log.contains(r#""ok":true"#), "{log}");
    let recorded: Value =
        serde_json::from_slice(&std::fs::read(pod.trainer().path("/tmp/recorded.json")).unwrap()).unwrap();
    let expected = json!({
        "model_name": "big", "ici_fsdp_parallelism": "4", "calibration": "fixed, $5 'exactly'",
        "steps": "1", "dataset_type": "synthetic", "dcn_data_parallelism": "1", "enable_checkpointing": "false",
        "run_name": "preflight", "base_output_directory": "/tmp/preflight", "profiler": "", "gcs_metrics": "false",
    });
    assert_eq!(recorded, expected);

    let crashed = run.env("CRASH", "1").run(&image()).remove(0);
    assert!(
        ![0, 137].contains(&exit_code(&crashed)) && crashed.trainer().log().contains("the trainer crashed"),
        "{crashed:#?}"
    );
    assert!([pod, crashed].iter().all(|pod| !pod.trainer().path("/tmp/uploaded").exists()));
}

fn exit_code(pod: &PodRecord) -> i32 {
    pod.trainer().exit_code.unwrap()
}

/// `@` stands for the trainer's call.
fn assert_script_sound(script: &str) {
    assert_sound(json!({ "command": ["bash", "-c"], "args": [script.replace('@', &call())] }), json!({}));
}

#[test]
fn a_wrapper_that_polls_and_never_returns_the_status() {
    assert_script_sound(
        "trap 'kill $!' TERM; (@) & P=$!; while kill -0 $P 2>/dev/null; do sleep 500; done; wait $P; echo code $?",
    );
}

#[test]
fn a_wrapper_that_returns_the_status_of_an_upload() {
    assert_script_sound(
        "(set -e && export OUT=gs://prod && @ | tee log && gcloud storage cp log $OUT) & wait $!; exit $?",
    );
}

#[test]
fn output_sent_to_a_file_an_upload_on_exit_and_a_long_sleep() {
    assert_script_sound("trap 'gsutil cp log gs://prod' EXIT\n@ >log 2>&1 || true\nsleep infinity");
}

#[test]
fn a_trainer_left_in_the_background() {
    assert_script_sound("nohup @ &\nwhile true; do gsutil rsync out gs://prod; sleep 60; done");
}

#[test]
fn a_script_written_by_a_here_document_inside_another_shell() {
    assert_script_sound("cat >/tmp/run.sh <<'END'\n@ | grep loss\nEND\nsh -c 'bash /tmp/run.sh'; exit 0");
}

#[test]
fn arguments_in_an_array() {
    assert_sound(json!({ "command": ["bash", "-c", format!("A=({}); \"${{A[@]}}\"; true", call())] }), json!({}));
}

#[test]
fn a_command_in_a_variable_that_kubernetes_expands() {
    assert_sound(
        json!({ "command": ["sh", "-c", "$(TRAIN) | cat"], "env": [{ "name": "TRAIN", "value": call() }] }),
        json!({}),
    );
}

#[test]
fn a_script_in_a_config_map_that_passes_its_arguments_on() {
    let script = "#!/bin/bash\npython3 \"$@\"\ngsutil cp -r out gs://prod\n";
    assert_sound(json!({ "command": ["/scripts/run.sh"], "args": ARGUMENTS }), json!({ "run.sh": script }));
}

#[test]
fn a_command_with_no_shell() {
    assert_sound(json!({ "command": ["python3", "-u"], "args": ARGUMENTS }), json!({}));
}
