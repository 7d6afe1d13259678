//! Production volumes become empty ones at the same paths. Drivers and shared memory stay.

use serde_json::{Value, json};

use crate::{
    Policy,
    changes::Notes,
    command::{DIRECTORY, Emptied},
    expectation::Removal,
    glob,
    json::{Json, item},
    kinds::Role,
    pod,
    stop::Stop,
    storage::{SCRATCH, within},
    template::LAUNCHER_VOLUME,
    verdict::Finding,
};

const GCSFUSE: &str = "gcsfuse.csi.storage.gke.io";
/// Where hosts keep devices, drivers and their sockets, and no job keeps data.
const SYSTEM_PATHS: &[&str] = &[
    "/dev",
    "/sys",
    "/proc",
    "/run",
    "/var/run",
    "/etc/localtime",
    "/etc/infiniband",
    "/etc/libibverbs.d",
    "/etc/nccl.conf",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/src",
    "/usr/local/cuda",
    "/usr/local/gib",
    "/usr/local/nvidia",
    "/usr/local/tcpx",
    "/home/kubernetes/bin",
    "/opt/amazon",
    "/opt/aws",
    "/opt/nvidia",
    "/opt/mellanox",
    "/var/lib/tcpx",
    "/var/lib/tcpxo",
    "/var/lib/gib",
    "/var/lib/nvidia",
];

/// Whether a volume may be in a preflight as it is.
pub(crate) fn is_allowed(volume: &Value, policy: &Policy) -> bool {
    let allow = &policy.allow;
    let secret = |name: &Value| glob::any(&allow.secrets, name.text());
    volume.entries().all(|(kind, source)| match kind.as_str() {
        "name" | "emptyDir" | "configMap" | "downwardAPI" | "image" => true,
        "hostPath" => {
            SYSTEM_PATHS.iter().any(|system| within(system, &preflight_shell::join("/", source["path"].text())))
        }
        "secret" => secret(&source["secretName"]),
        "projected" => source["sources"].items().iter().all(|part| {
            part.entries().all(|(kind, part)| {
                matches!(kind.as_str(), "configMap" | "downwardAPI") || kind == "secret" && secret(&part["name"])
            })
        }),
        "persistentVolumeClaim" => {
            source["readOnly"] == true && glob::any(&allow.read_only_claims, source["claimName"].text())
        }
        "csi" => {
            let bucket = source["volumeAttributes"]["bucketName"].text();
            source["readOnly"] == true && source["driver"] == GCSFUSE && glob::any(&allow.read_only_buckets, bucket)
        }
        _ => false,
    })
}

/// Returns the directories that have lost their contents.
pub(super) fn replace(role: &mut Role, policy: &Policy, notes: &mut Notes) -> Result<Emptied, Stop> {
    check_room(role)?;
    if role.template["spec"]["volumes"].mentions(GCSFUSE)
        && role.template["metadata"]["annotations"]["gke-gcsfuse/volumes"] != "true"
    {
        let message = "the job mounts a bucket without the annotation gke-gcsfuse/volumes, which brings the sidecar that serves it";
        notes.warnings.push(Finding::new(
            "BUCKET_WITHOUT_SIDECAR",
            message,
            "Add it to the pods. A preflight mounts no bucket, so no run would show this.",
        ));
    }
    let mut lost = Vec::new();
    for volume in role.template.slot("spec").items_under("volumes") {
        let path = item(&format!("{}.spec.volumes", role.path), 0, volume);
        let before = volume.clone();
        let remote = ["persistentVolumeClaim", "csi"].into_iter().find(|kind| volume[kind].is_object());
        if let Some(kind) = remote {
            *volume[kind].slot("readOnly") = true.into();
        }
        if is_allowed(volume, policy) {
            if let Some(kind) = remote {
                let (place, was) = (format!("{path}.{kind}.readOnly"), before[kind]["readOnly"].clone());
                notes.change(&place, was, true, "the cluster policy allows it, read-only");
            }
            if ["persistentVolumeClaim", "csi", "secret"].iter().any(|kind| volume[kind].is_object()) {
                notes.may_vary(format!("what is in the volume {} can change", volume["name"].text()));
            }
            continue;
        }
        let host_path = before["hostPath"]["path"].as_str();
        let (replacement, reason) = match host_path {
            Some(_) => (json!({}), "nothing is read from or left on the host's disk"),
            None if before["secret"].is_object() || before["projected"].is_object() => {
                (json!({ "medium": "Memory" }), "no Secret or token goes into a preflight")
            }
            None => (json!({ "medium": "Memory" }), "production storage is neither read nor written"),
        };
        // A host's /tmp is scratch space, as is an ephemeral claim: production finds nothing in them either.
        if !host_path.is_some_and(|path| within("/tmp", path)) && !before["ephemeral"].is_object() {
            lost.push(before["name"].clone());
        }
        *volume = json!({ "name": before["name"], "emptyDir": replacement });
        let source = |mut volume: Value| volume.remove("name").map(|_| volume);
        notes.change(&path, source(before), source(volume.clone()), reason);
    }

    let mounts = pod::containers(&role.template).flat_map(|container| container["volumeMounts"].items());
    let directories: Vec<String> = mounts
        .filter(|mount| lost.contains(&mount["name"]))
        .map(|mount| mount["mountPath"].text().to_owned())
        .collect();
    notes.removals.extend(directories.iter().cloned().map(Removal::Directory));
    if !role.template["spec"]["volumes"].mentions(GCSFUSE)
        && !role.template["spec"]["volumes"].items().iter().any(|volume| volume["persistentVolumeClaim"].is_object())
    {
        let path = format!("{}.metadata", role.path);
        notes.remove_where(role.template.slot("metadata"), &path, "annotations", |key, _| {
            key.starts_with("gke-gcsfuse/").then_some("no bucket is mounted")
        });
    }
    Ok(Emptied(directories))
}

fn check_room(role: &Role) -> Result<(), Stop> {
    let mut mounts = pod::containers(&role.template).flat_map(|container| container["volumeMounts"].items());
    let taken = |mount: &&Value| {
        mount["name"].text().starts_with(LAUNCHER_VOLUME)
            || [DIRECTORY, SCRATCH].iter().any(|ours| within(ours, mount["mountPath"].text()))
    };
    match mounts.find(taken) {
        Some(mount) => Err(Stop::declined(
            format!(
                "the job's mount {} at {} is in the launcher's way",
                mount["name"].text(),
                mount["mountPath"].text()
            ),
            format!("Use another name than `{LAUNCHER_VOLUME}`, and another place than {DIRECTORY} and {SCRATCH}."),
        )),
        None => Ok(()),
    }
}
