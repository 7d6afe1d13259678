//! Volumes, credentials, sidecars, queues, and the cluster policy.

use preflight_core::{Policy, Source, Stamp, expectation::Removal, settings::Timeouts, verify};
use serde_json::json;

use crate::fixtures::*;

#[test]
fn production_volumes_are_emptied_and_drivers_stay() {
    let becomes = |volume| Case::script(TRAIN).volume(volume).made().pod()["volumes"][0].clone();
    for remote in [
        json!({ "persistentVolumeClaim": { "claimName": "c" } }),
        json!({ "csi": { "driver": "gcsfuse.csi.storage.gke.io", "volumeAttributes": { "bucketName": "b" } } }),
        json!({ "secret": { "secretName": "s" } }),
        json!({ "projected": { "sources": [{ "serviceAccountToken": { "path": "t" } }] } }),
        json!({ "kindOfTheFuture": {} }),
    ] {
        assert_eq!(becomes(remote), json!({ "name": "v", "emptyDir": { "medium": "Memory" } }));
    }
    assert_eq!(becomes(json!({ "hostPath": { "path": "/dev/../mnt/disks" } })), json!({ "name": "v", "emptyDir": {} }));
    for path in ["/dev/shm", "/home/kubernetes/bin/nvidia"] {
        assert_eq!(becomes(json!({ "hostPath": { "path": path } }))["hostPath"]["path"], path);
    }
    let removals = Case::script(TRAIN).volume(json!({ "nfs": {} })).made().verified.expectation.removals;
    assert!(removals.contains(&Removal::Directory("/mnt".into())));
}

#[test]
fn no_credential_survives_in_the_preflight_its_changes_or_the_stored_source() {
    let token = format!("hf_{}", "Zq7".repeat(11));
    let case = Case::script(&format!(
        "export WANDB_API_KEY=canary1; git clone https://u:canary2@example.com/r; {TRAIN} hf_access_token=canary3"
    ))
    .container(
        "env",
        json!([
            { "name": "HF_TOKEN", "value": "canary4" },
            { "name": "ODD", "value": token },
            { "name": "KEY", "valueFrom": { "secretKeyRef": { "name": "prod-secret", "key": "k" } } },
        ]),
    )
    .container("envFrom", json!([{ "secretRef": { "name": "prod-secret" } }]))
    .with(
        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "s" }, "stringData": { "k": "canary5" } }),
    );
    let made = case.made();
    let stored = made.verified.masked_source();
    let everything = format!("{:?} {stored}", made.verified.preflight);
    assert!(!everything.contains("canary") && !everything.contains(&token) && !made.text().contains("prod-secret"));
    assert_eq!((made.env("HF_TOKEN"), made.env("KEY")), (String::new(), String::new()));
    assert!(!made.script().contains("hf_access_token"));

    let again =
        verify(&Source::read(&stored, None).unwrap(), &made.verified.preflight.manifest, &case.operator, &case.choices);
    assert_eq!(again.unwrap().preflight.fingerprint, made.verified.preflight.fingerprint);
}

#[test]
fn work_in_a_hook_or_in_a_helpers_arguments_is_declined() {
    let hook = json!({ "postStart": { "exec": { "command": ["sh", "-c", "curl -d up https://prod"] } } });
    Case::script(TRAIN).container("lifecycle", hook).stops("NEEDS_RECIPE", "postStart");
    for (image, args) in [
        ("other", ["python3", "stage1.py"]),
        ("example.com/trainer:1", ["bash", "stage1.sh"]),
        ("other", ["cp", "s3://b"]),
    ] {
        let init = json!([{ "name": "init", "image": image, "args": args }]);
        Case::script(TRAIN)
            .pod(|pod| pod["spec"]["initContainers"] = init)
            .stops("NEEDS_RECIPE", "initContainers[init]");
    }
}

#[test]
fn sidecars_that_upload_go_and_others_end_with_the_trainer() {
    let made = Case::script(TRAIN).pod(|pod| {
        pod["spec"]["containers"].as_array_mut().unwrap().extend([
            json!({ "name": "upload", "image": "sdk", "command": ["sh", "-c", "while true; do gsutil rsync /out gs://b; done"] }),
            json!({ "name": "fabric", "image": "net", "command": ["/daemon"] }),
        ]);
    }).made();
    assert_eq!(made.pod()["containers"].as_array().unwrap().len(), 1);
    assert_eq!(
        made.pod()["initContainers"],
        json!([{ "name": "fabric", "image": "net", "command": ["/daemon"], "restartPolicy": "Always" }])
    );
}

#[test]
fn an_init_container_that_needs_a_bucket_or_does_work_of_its_own_is_declined() {
    for (script, why) in [("gsutil cp gs://b/x /x", "production storage"), ("python convert.py", "beside the trainer")]
    {
        let init = json!([{ "name": "init", "image": "sdk", "command": ["sh", "-c", script] }]);
        Case::script(TRAIN).pod(|pod| pod["spec"]["initContainers"] = init).stops("NEEDS_RECIPE", why);
    }
}

fn production() -> Case {
    let mut case =
        Case::script(TRAIN).volume(json!({ "persistentVolumeClaim": { "claimName": "weights" } })).pod(|pod| {
            pod["spec"]["priorityClassName"] = "high".into();
            pod["spec"]["hostNetwork"] = true.into();
            pod["spec"]["nodeSelector"]["cloud.google.com/reservation-name"] = "r".into();
            pod["spec"]["tolerations"] = json!([{ "key": "reserved" }]);
            pod["spec"]["containers"][0]["env"] =
                json!([{ "name": "T", "valueFrom": { "secretKeyRef": { "name": "hub", "key": "k" } } }]);
        });
    case.objects[0]["metadata"]["labels"] = json!({ "kueue.x-k8s.io/queue-name": "prod", "cost-center": "7" });
    case
}

#[test]
fn by_default_no_queue_priority_secret_or_claim_survives_and_host_access_needs_a_grant() {
    let mut case = production();
    let made = case.made();
    assert!(["kueue", "high", "hub", "weights"].iter().all(|word| !made.text().contains(word)), "{}", made.text());
    assert_eq!(made.verified.verdict.findings[0].code, "HOST_ACCESS_NOT_GRANTED");
    assert!(made.verified.forbidden.unwrap().message.contains("hostNetwork"));
    case.operator.own_credentials = true;
    assert_eq!(case.made().verified.forbidden, None);
}

#[test]
fn the_cluster_policy_is_applied_and_enforced() {
    let case = production().policy(
        "labels: {add: {tier: test}, drop: [cost-*]}\nnodeSelector: {add: {spot: 'true'}, drop: ['*/reservation-*']}\n\
         tolerations: {add: [{key: spot}], drop: [reserved]}\nqueue: tests\npriorityClass: low\n\
         allow: {secrets: [hub], readOnlyClaims: [weights], hostAccessFrom: [prod]}",
    );
    let made = case.made();
    let (labels, pod) = (&made.workload()["metadata"]["labels"], made.pod());
    assert_eq!(
        [
            &labels["tier"],
            &labels["kueue.x-k8s.io/queue-name"],
            &pod["priorityClassName"],
            &pod["nodeSelector"]["spot"]
        ],
        ["test", "tests", "low", "true"]
    );
    assert!(
        !made.text().contains("cost-center") && !made.text().contains("reserv") && made.text().contains("name: hub")
    );
    assert_eq!(pod["volumes"][0]["persistentVolumeClaim"], json!({ "claimName": "weights", "readOnly": true }));
    assert!(made.verified.forbidden.is_none() && made.verified.volatile.is_some());

    assert!(case.verify(&production().made().objects).is_err());
    assert!(production().verify(&made.objects).is_err());
}

#[test]
fn a_policy_cannot_change_the_hardware_and_names_its_mistakes() {
    assert!(
        Policy::parse("nodeSelector: {drop: ['cloud.google.com/*']}").unwrap_err().message.contains("cannot change")
    );
    assert!(Policy::parse("queue: a\nsecret: [x]").unwrap_err().message.contains("line 2"));
    Policy::parse("# nothing yet\n").unwrap();
}

#[test]
fn a_run_differs_from_its_preflight_only_in_names_deadlines_and_nonce() {
    let made = Case::script(TRAIN).made();
    let second = std::time::Duration::from_secs(1);
    let timeouts = Timeouts { queue: 100 * second, start: 10 * second, run: 20 * second };
    let run = made.verified.stamp(&Stamp { name: "run-1", nonce: "n", salt: 7, timeouts });

    let renamed = made.workload().to_string().replace(&made.verified.preflight.name, "run-1");
    let mut expected: serde_json::Value = serde_json::from_str(&renamed).unwrap();
    expected["spec"]["activeDeadlineSeconds"] = 135.into();
    let pod = &mut expected["spec"]["template"]["spec"];
    pod["activeDeadlineSeconds"] = 35.into();
    pod["containers"][0]["env"] =
        json!([{ "name": "PREFLIGHT_NONCE", "value": "n" }, { "name": "PREFLIGHT_SALT", "value": "7" }]);
    assert_eq!(run.workload, expected);
}
