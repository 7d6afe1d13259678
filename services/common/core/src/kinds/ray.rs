//! KubeRay's RayJob. Its roles are the head, each worker group, and the pod that submits the job and relays its log.

use serde_json::{Value, json};

use super::{Frame, Reader, Role, Slice, measure::measure};
use crate::{Refusal, json::Json, pod};

pub(crate) const HEAD: &str = "head";
pub(crate) const SUBMITTER: &str = "submitter";

pub(super) fn read(job: &Value, reader: &mut Reader<'_>) -> Result<Slice, Refusal> {
    let mut spec = job["spec"].clone();
    if spec["clusterSelector"].entries().next().is_some() {
        return Err(Refusal::at(
            "spec.clusterSelector",
            "the job runs on a cluster that it does not describe; give `rayClusterSpec`",
        ));
    }
    if spec["entrypoint"].text().trim().is_empty() {
        return Err(Refusal::at("spec.entrypoint", "there is no program to run"));
    }
    if spec["shutdownAfterJobFinishes"] != true
        && (spec["suspend"] == true || spec["ttlSecondsAfterFinished"].as_u64() > Some(0))
    {
        let message = "KubeRay refuses a TTL, or `suspend`, unless `shutdownAfterJobFinishes` is true";
        reader.invalid(message, "Set `shutdownAfterJobFinishes: true`.");
    }
    if spec["submitterPodTemplate"].is_object() {
        reader.notes.does_not_cover("the job's own submitter pod");
    }
    let cluster = spec.slot("rayClusterSpec");
    let group = |name: &str, path: String, mut fields: Value, groups, size| {
        let template = fields.remove("template").unwrap_or_default();
        Ok::<_, Refusal>(Role { fields, ..Role::new(name, format!("{path}.template"), &template, groups, size)? })
    };
    let head = cluster.remove("headGroupSpec").unwrap_or_default();
    let mut roles = vec![group(HEAD, "spec.rayClusterSpec.headGroupSpec".into(), head, 1, 1)?];
    for (index, workers) in cluster.remove("workerGroupSpecs").unwrap_or_default().items().iter().enumerate() {
        let path = format!("spec.rayClusterSpec.workerGroupSpecs[{index}]");
        let count = |key| pod::count(workers, &path, key);
        // A group that the autoscaler starts from nothing is tested at its smallest.
        let least = u32::from(cluster["enableInTreeAutoscaling"] == true && pod::chips(&workers["template"]) > 0);
        let asked = count("replicas")?.max(count("minReplicas")?).unwrap_or(0).max(least);
        // Its default, which a live export shows, is past any count that is read.
        let most = workers["maxReplicas"].as_u64().and_then(|most| u32::try_from(most).ok());
        let (groups, size) = (most.map_or(asked, |most| asked.min(most)), count("numOfHosts")?);
        roles.push(group(&format!("workers-{index}"), path.clone(), workers.clone(), groups, size.unwrap_or(1))?);
    }
    let shape = measure(&mut roles, reader)?;

    let notes = &mut reader.notes;
    let autoscaling = ["enableInTreeAutoscaling", "autoscalerOptions"];
    notes.remove(cluster, "spec.rayClusterSpec", &autoscaling, "the gang has one size");
    let shared = ["gcsFaultToleranceOptions", "authOptions", "suspend", "managedBy"];
    notes.remove(cluster, "spec.rayClusterSpec", &shared, "it belongs to the production cluster");
    notes.remove(
        &mut roles[0].fields,
        "spec.rayClusterSpec.headGroupSpec",
        &["serviceType", "headService", "enableIngress"],
        "nothing is exposed",
    );
    let Role { template, path, .. } = &mut roles[0];
    pod::each_container(template, path, |path, container| {
        notes.remove_where(container, path, "env", |name, _| {
            (name == "RAY_REDIS_ADDRESS").then_some("the head would keep its state in production's Redis")
        });
    });
    let replaced = [
        "submitterPodTemplate",
        "submitterConfig",
        "submissionMode",
        "deletionStrategy",
        "jobId",
        "suspend",
        "managedBy",
    ];
    notes.remove(&mut spec, "spec", &replaced, "the job is submitted once, by a pod whose log can be read");

    // What KubeRay would make, written out so that the rules apply to it too.
    let head = &roles[0].template["spec"];
    let resources =
        json!({ "limits": { "cpu": "1", "memory": "1Gi" }, "requests": { "cpu": "500m", "memory": "200Mi" } });
    let container =
        json!({ "name": "ray-job-submitter", "image": head["containers"][0]["image"], "resources": resources });
    let mut submitter = json!({ "spec": { "containers": [container] } });
    if let Some(secrets) = head.get("imagePullSecrets") {
        submitter["spec"]["imagePullSecrets"] = secrets.clone();
    }
    roles.push(Role::new(SUBMITTER, "spec.submitterPodTemplate".into(), &submitter, 1, 1)?);
    Ok(Slice { shape, frame: Frame::Ray(spec), roles, renames: Vec::new() })
}
