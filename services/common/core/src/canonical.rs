//! One spelling for workloads that mean the same, so that a job has one fingerprint in its file and in the cluster.

use serde_json::{Value, json};

use crate::{json::Json, pod, quantity};

/// Leaves out what the API server would fill in or drop, and writes quantities alike.
pub(crate) fn respell(workload: &mut Value) {
    each_pod(workload, |spec| {
        pod_spec(spec);
        quantities(spec);
    });
    // A Job with no labels is given its template's.
    let inherited = workload["spec"]["template"]["metadata"]["labels"].clone();
    workload.slot("metadata").retain_under("labels", |key, value| inherited[key] != *value);
}

/// Leaves out of its pods what the API server would fill in.
pub(crate) fn omit_defaults(workload: &mut Value) {
    each_pod(workload, pod_spec);
}

fn each_pod(workload: &mut Value, visit: fn(&mut Value)) {
    workload.each_mut(&mut |value| {
        if value.at("containers").is_array() {
            visit(value);
        }
    });
}

/// Removes the fields that have these values.
fn omit(object: &mut Value, defaults: &Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, value| defaults.get(key) != Some(value));
    }
}

fn omit_under(object: &mut Value, key: &str, defaults: &Value) {
    object.get_mut(key).into_iter().for_each(|inner| omit(inner, defaults));
}

fn pod_spec(spec: &mut Value) {
    let defaults = json!({
        "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler", "securityContext": {},
        "hostNetwork": false, "hostPID": false, "hostIPC": false, "tolerations": [], "imagePullSecrets": [],
    });
    omit(spec, &defaults);
    let defaults = json!({ "defaultMode": 0o644, "type": "", "medium": "", "readOnly": false });
    for volume in spec.items_under("volumes") {
        for kind in ["configMap", "secret", "downwardAPI", "projected", "hostPath", "emptyDir", "persistentVolumeClaim"]
        {
            omit_under(volume, kind, &defaults);
        }
    }
    for list in pod::CONTAINER_LISTS {
        spec.items_under(list).iter_mut().for_each(container);
    }
    let defaults = json!({ "apiVersion": "v1" });
    spec.each_mut(&mut |value| {
        if value.at("fieldRef").is_object() {
            omit_under(value, "fieldRef", &defaults);
        }
    });
}

fn container(container: &mut Value) {
    let name = container["image"].text().rsplit('/').next().unwrap_or_default();
    let moves = !name.contains(':') || name.split('@').next().is_some_and(|tagged| tagged.ends_with(":latest"));
    let defaults = json!({
        "imagePullPolicy": if moves { "Always" } else { "IfNotPresent" }, "resources": {},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
        "stdin": false, "tty": false, "args": [], "env": [], "ports": [],
    });
    omit(container, &defaults);
    let defaults = json!({ "protocol": "TCP", "value": "", "readOnly": false });
    for list in ["ports", "env", "volumeMounts"] {
        container.items_under(list).iter_mut().for_each(|item| omit(item, &defaults));
    }
    let defaults = json!({
        "timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3,
        "initialDelaySeconds": 0, "scheme": "HTTP", "path": "/",
    });
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        container.get_mut(probe).into_iter().for_each(|probe| probe.each_mut(&mut |part| omit(part, &defaults)));
    }
}

fn quantities(spec: &mut Value) {
    for volume in spec.items_under("volumes") {
        volume.pointer_mut("/emptyDir/sizeLimit").into_iter().for_each(quantity);
    }
    for list in pod::CONTAINER_LISTS {
        for container in spec.items_under(list) {
            for side in ["/resources/limits", "/resources/requests"] {
                let amounts = container.pointer_mut(side).and_then(Value::as_object_mut);
                amounts.into_iter().flatten().for_each(|(_, amount)| quantity(amount));
            }
        }
    }
}

fn quantity(amount: &mut Value) {
    *amount = quantity::canonical(amount).into();
}

#[test]
fn only_spellings_that_mean_the_same_become_one() {
    let respelled = |container: Value| {
        let mut workload = json!({ "spec": { "template": { "spec": { "containers": [container] } } } });
        respell(&mut workload);
        workload
    };
    let pulling = |image: &str, policy: &str| {
        respelled(json!({ "image": image, "imagePullPolicy": policy })) == respelled(json!({ "image": image }))
    };
    assert!(pulling("host:5000/a", "Always") && pulling("a:latest", "Always") && pulling("a@sha256:0", "IfNotPresent"));
    assert!(!pulling("a:1", "Always") && !pulling("a", "IfNotPresent"));

    let asking = |amount: Value| respelled(json!({ "resources": { "limits": { "memory": amount } } }));
    for (one, other) in [(json!(4), json!("4000m")), (json!(0.5), json!("500m")), (json!("1.5Gi"), json!("1536Mi"))] {
        assert_eq!(asking(one), asking(other));
    }
    for (one, other) in [("1G", "1Gi"), ("1m", "1M"), ("0.0001", "0.0002"), ("1e3", "1e4")] {
        assert_ne!(asking(one.into()), asking(other.into()));
    }
}
