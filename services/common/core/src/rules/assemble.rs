//! Puts the objects together: no retries, deadlines that hold if the checker dies, and the launcher mounted.

use serde_json::{Value, json};

use super::config_maps::Copy;
use crate::{
    Objects, Source,
    changes::Notes,
    command::DIRECTORY,
    expectation::{self, Duty, Expectation},
    json::{Json, merge},
    kinds::{Frame, MPI_LAUNCHER, RAY_HEAD, RAY_SUBMITTER, Role},
    labels, pod,
    settings::Operator,
    storage::SCRATCH,
    template::{LAUNCHER_VOLUME, NAME, POD_DEADLINE, WORKLOAD_DEADLINE},
};

/// The longest grace period that a candidate may have.
pub(crate) const MAX_GRACE_SECONDS: u64 = 10;
const GRACE_SECONDS: u64 = 2;
/// Long enough for a checker that was restarted to read the logs.
const TTL_SECONDS: u64 = 300;
/// A RayJob's workers hold their chips until its TTL has passed.
const RAY_TTL_SECONDS: u64 = 10;
const ONCE: &str = "a failure is not retried";
const BOUNDED: &str = "the run as a whole ends, and is removed, even if Preflight dies";

pub(super) struct Parts<'a> {
    pub frame: Frame,
    pub roles: Vec<Role>,
    /// The workload's labels and annotations.
    pub metadata: Value,
    /// The files of the launcher's ConfigMap.
    pub launcher: Value,
    pub maps: Vec<Copy>,
    pub expectation: &'a Expectation,
}

pub(super) fn objects(parts: Parts<'_>, source: &Source, operator: &Operator, notes: &mut Notes) -> Objects {
    let Parts { frame, mut roles, metadata, launcher, maps, expectation } = parts;
    let object = |api_version: &str, kind: &str, name: &str, rest: Value| {
        let metadata = json!({ "name": name, "namespace": operator.namespace, "labels": { labels::RUN: NAME } });
        let mut object = json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata });
        merge(&mut object, &rest);
        object
    };
    let mut dependents = vec![object("v1", "ConfigMap", NAME, json!({ "immutable": true, "data": launcher }))];
    for mut map in maps {
        map.contents["immutable"] = true.into();
        dependents.push(object("v1", "ConfigMap", &map.name, map.contents));
    }
    // Under Ray and MPI the launcher also runs in pods whose log is not the trainer's.
    let everywhere = matches!(frame, Frame::Ray(_) | Frame::Mpi(_));
    for (role, duties) in roles.iter_mut().zip(&expectation.roles) {
        finish_pod(role, duties, everywhere, notes);
    }

    let (api_version, kind, name, spec) = match frame {
        Frame::Job(name) => {
            let service =
                json!({ "clusterIP": "None", "publishNotReadyAddresses": true, "selector": { labels::RUN: NAME } });
            dependents.push(object("v1", "Service", NAME, json!({ "spec": service })));
            notes.change("Service", Value::Null, NAME, "the hosts find one another by name");
            ("batch/v1", "Job", name, job(roles.remove(0), notes))
        }
        Frame::JobSet(spec) => {
            ("jobset.x-k8s.io/v1alpha2", "JobSet", NAME.into(), job_set(spec, roles, expectation, notes))
        }
        Frame::Ray(spec) => ("ray.io/v1", "RayJob", NAME.into(), ray_job(spec, roles, notes)),
        Frame::Mpi(spec) => ("kubeflow.org/v2beta1", "MPIJob", NAME.into(), mpi_job(spec, roles, notes)),
    };
    notes.change(
        "kind",
        source.workload["kind"].clone(),
        kind,
        "it is the simplest kind that can run one slice, with deadlines",
    );
    notes.change("metadata.name", source.name(), name.as_str(), "a preflight has a name of its own");
    notes.change(
        "metadata.namespace",
        source.namespace(),
        operator.namespace.as_str(),
        "preflights run in the operator's namespace",
    );
    notes.change("ConfigMap", Value::Null, NAME, "it holds the launcher");
    let mut workload = object(api_version, kind, &name, json!({ "metadata": metadata }));
    workload["spec"] = spec;
    Objects { dependents, workload }
}

fn finish_pod(role: &mut Role, duties: &expectation::Role, everywhere: bool, notes: &mut Notes) {
    let own = role.template.slot("metadata").slot("labels");
    merge(own, &json!({ labels::RUN: NAME, labels::ROLE: role.name }));
    if duties.chips > 0 {
        *own.slot(labels::HOLDS_CHIPS) = "true".into();
    }
    notes.change(
        &format!("{}.metadata.labels", role.path),
        Value::Null,
        format!("{}*", labels::PREFIX),
        "they mark the preflight's pods",
    );

    let (spec, path) = (role.template.slot("spec"), format!("{}.spec", role.path));
    notes.set(spec, &path, "restartPolicy", "Never", ONCE);
    notes.set(
        spec,
        &path,
        "activeDeadlineSeconds",
        if duties.chips > 0 { POD_DEADLINE } else { WORKLOAD_DEADLINE },
        "each pod has a deadline of its own, which holds even if Preflight dies",
    );
    notes.set(
        spec,
        &path,
        "terminationGracePeriodSeconds",
        GRACE_SECONDS,
        "there is nothing to save, and the chips are wanted",
    );
    let scratch = format!("{LAUNCHER_VOLUME}-scratch");
    let mut mounted = false;
    for (index, container) in spec.items_under("containers").iter_mut().enumerate() {
        let path = pod::container_path(&role.path, "containers", container);
        notes.remove(container, &path, &["restartPolicy", "restartPolicyRules"], ONCE);
        let trains = duties
            .containers
            .iter()
            .any(|duty| container["name"] == *duty.name && matches!(duty.duty, Duty::Train { .. }));
        if trains || everywhere && (index == 0 || pod::accelerators(container).is_some()) {
            let mounts = container.slot("volumeMounts").list();
            mounts.push(json!({ "name": LAUNCHER_VOLUME, "mountPath": DIRECTORY, "readOnly": true }));
            mounts.push(json!({ "name": scratch, "mountPath": SCRATCH }));
            notes.change(
                &format!("{path}.volumeMounts"),
                Value::Null,
                format!("{DIRECTORY}, {SCRATCH}"),
                "the launcher, and room for output",
            );
            mounted = true;
        }
    }
    if mounted {
        let volumes = [
            json!({ "name": LAUNCHER_VOLUME, "configMap": { "name": NAME } }),
            json!({ "name": scratch, "emptyDir": {} }),
        ];
        spec.slot("volumes").list().extend(volumes);
    }
    pod::each_container(&mut role.template, &role.path, |path, container| {
        notes.remove_where(container, path, "lifecycle", |hook, _| {
            (hook == "preStop").then_some("there is nothing to save")
        });
    });
}

/// The spec of an Indexed Job of so many pods.
fn job_spec(role: Role, pods: u32, notes: &mut Notes) -> Value {
    let (mut spec, mut template, path) = (role.fields, role.template, role.path.trim_end_matches(".template"));
    let wired = "the hosts find one another by name";
    notes.set(&mut spec, path, "completionMode", "Indexed", wired);
    for key in ["parallelism", "completions"] {
        let given = pod::count(&spec, path, key).ok().flatten();
        notes.change(&format!("{path}.{key}"), given, pods, "the whole gang of one slice runs at once");
        spec[key] = pods.into();
    }
    notes.set(&mut spec, path, "backoffLimit", 0, ONCE);
    notes.set(&mut spec, path, "activeDeadlineSeconds", WORKLOAD_DEADLINE, BOUNDED);
    let (pod, pod_path) = (template.slot("spec"), format!("{}.spec", role.path));
    notes.remove(pod, &pod_path, &["hostname"], wired);
    notes.set(pod, &pod_path, "subdomain", NAME, wired);
    // Its full name would pass the 64 bytes that a host name may have.
    notes.remove(pod, &pod_path, &["setHostnameAsFQDN"], "the preflight's names are too long for it");
    spec["template"] = template;
    spec
}

fn job(role: Role, notes: &mut Notes) -> Value {
    let (pods, path) = (role.pods(), role.path.trim_end_matches(".template").to_owned());
    let mut spec = job_spec(role, pods, notes);
    let template = spec.remove("template");
    notes.set(&mut spec, &path, "ttlSecondsAfterFinished", TTL_SECONDS, BOUNDED);
    spec["template"] = template.into();
    spec
}

fn job_set(mut spec: Value, roles: Vec<Role>, expectation: &Expectation, notes: &mut Notes) -> Value {
    let trains = |role: &&expectation::Role| {
        role.containers.iter().any(|container| matches!(container.duty, Duty::Train { .. }))
    };
    let targets: Vec<&str> = expectation.roles.iter().filter(trains).map(|role| role.name.as_str()).collect();
    notes.set(&mut spec, "spec", "failurePolicy", json!({ "maxRestarts": 0 }), ONCE);
    notes.set(
        &mut spec,
        "spec",
        "successPolicy",
        json!({ "operator": "All", "targetReplicatedJobs": targets }),
        "it ends when every trainer has",
    );
    let network = json!({ "enableDNSHostnames": true, "publishNotReadyAddresses": true, "subdomain": NAME });
    notes.set(&mut spec, "spec", "network", network, "the hosts find one another by name");
    notes.set(&mut spec, "spec", "ttlSecondsAfterFinished", TTL_SECONDS, BOUNDED);
    for mut role in roles {
        let (name, groups, size) = (role.name.clone(), role.groups, role.size);
        role.fields.remove("ttlSecondsAfterFinished");
        let replicated =
            json!({ "name": name, "replicas": groups, "template": { "spec": job_spec(role, size, notes) } });
        spec.slot("replicatedJobs").list().push(replicated);
    }
    spec
}

fn ray_job(mut spec: Value, roles: Vec<Role>, notes: &mut Notes) -> Value {
    notes.set(&mut spec, "spec", "backoffLimit", 0, ONCE);
    notes.set(&mut spec, "spec", "activeDeadlineSeconds", WORKLOAD_DEADLINE, BOUNDED);
    notes.set(&mut spec, "spec", "shutdownAfterJobFinishes", true, BOUNDED);
    notes.set(&mut spec, "spec", "ttlSecondsAfterFinished", RAY_TTL_SECONDS, BOUNDED);
    merge(&mut spec, &json!({ "submissionMode": "K8sJobMode", "submitterConfig": { "backoffLimit": 0 } }));
    for Role { name, path, template, groups, size, mut fields, .. } in roles {
        if name == RAY_SUBMITTER {
            spec["submitterPodTemplate"] = template;
            continue;
        }
        let cluster = spec.slot("rayClusterSpec");
        *fields.slot("template") = template;
        if name == RAY_HEAD {
            *cluster.slot("headGroupSpec") = fields;
        } else {
            for key in ["replicas", "minReplicas", "maxReplicas"] {
                notes.set(
                    &mut fields,
                    path.trim_end_matches(".template"),
                    key,
                    groups,
                    "the gang of one slice has one size",
                );
            }
            fields["numOfHosts"] = size.into();
            cluster.slot("workerGroupSpecs").list().push(fields);
        }
    }
    spec
}

fn mpi_job(mut spec: Value, roles: Vec<Role>, notes: &mut Notes) -> Value {
    let policy = json!({
        "backoffLimit": 0,
        "cleanPodPolicy": "Running",
        "activeDeadlineSeconds": WORKLOAD_DEADLINE,
        "ttlSecondsAfterFinished": TTL_SECONDS,
    });
    notes.set(&mut spec, "spec", "runPolicy", policy, BOUNDED);
    notes.set(
        &mut spec,
        "spec",
        "launcherCreationPolicy",
        "WaitForWorkersReady",
        "with no retries, mpirun must find its workers up",
    );
    for role in roles {
        let name = if role.name == MPI_LAUNCHER { "Launcher" } else { "Worker" };
        *spec.slot("mpiReplicaSpecs").slot(name) =
            json!({ "replicas": role.pods(), "restartPolicy": "Never", "template": role.template });
    }
    spec
}
