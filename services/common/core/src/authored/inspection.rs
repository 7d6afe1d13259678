//! Lets a model look inside an image before it spends a slice.

use serde_json::json;

use super::unknown_program;
use crate::{
    Objects, Refusal, Source,
    json::Json,
    kinds, labels, pod,
    settings::{Choices, Operator},
};

/// A Job that runs a shell command in the image of the source's program, with no chips, token, Secret, volume or host access.
/// `name` is as in a [`Stamp`](crate::Stamp). The one container is called `inspect`.
pub fn inspection(
    source: &Source,
    operator: &Operator,
    choices: &Choices,
    name: &str,
    command: &str,
    deadline_seconds: u64,
) -> Result<Objects, Refusal> {
    let (_, sighting) = unknown_program(source, operator, choices)?;
    let workload = kinds::read(source, &choices.pools)?;
    let (template, original) = (workload.roles.iter())
        .find_map(|role| {
            Some((
                &role.template,
                pod::containers(&role.template).find(|container| container["image"] == *sighting.image)?,
            ))
        })
        .ok_or(Refusal::new("the program's image is not among the source's"))?;

    let mut container = json!({
        "name": "inspect",
        "image": sighting.image,
        "command": ["/bin/sh", "-c", command.replace('$', "$$")],
        "workingDir": original["workingDir"].text(),
        "resources": { "requests": { "cpu": "250m", "memory": "1Gi" }, "limits": { "memory": "8Gi" } },
        "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
    });
    let search_path = original["env"].named("PYTHONPATH").and_then(|variable| variable["value"].as_str());
    let no_devices = [("JAX_PLATFORMS", "cpu"), ("NVIDIA_VISIBLE_DEVICES", "void"), ("TPU_SKIP_MDS_QUERY", "1")];
    for (name, value) in no_devices.into_iter().chain(search_path.map(|path| ("PYTHONPATH", path))) {
        pod::set_env(&mut container, name, &pod::literal(value));
    }
    let pod = json!({
        "containers": [container],
        "imagePullSecrets": template["spec"]["imagePullSecrets"].items(),
        "serviceAccountName": operator.service_account,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
    });
    let labels = json!({ labels::RUN: name, labels::ROLE: "inspect" });
    let workload = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": { "name": name, "namespace": operator.namespace, "labels": labels },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": deadline_seconds,
            "ttlSecondsAfterFinished": 60,
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    });
    Ok(Objects { dependents: Vec::new(), workload })
}
