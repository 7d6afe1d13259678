//! Turns Kubernetes objects into the judge's observations.

use kube::{ResourceExt, api::DynamicObject};
use preflight_core::{
    expectation::{Duty, Expectation},
    json::Json,
    labels,
};
use preflight_judge::{
    Observations,
    observations::{Container, Exit, Millis, Pod, Remark},
};
use preflight_live::json::{condition, time};
use serde_json::{Value, json};

use crate::{
    nodes::Nodes,
    spec::{containers, holds_chips},
};

fn millis(at: &Value) -> Option<Millis> {
    time(at)?.as_millisecond().try_into().ok()
}

fn remark(of: &Value, at: Millis) -> Remark {
    Remark { reason: of["reason"].text().to_owned(), message: of["message"].text().to_owned(), at }
}

pub(crate) fn container_statuses(status: &Value) -> impl Iterator<Item = &Value> {
    status["initContainerStatuses"].items().iter().chain(status["containerStatuses"].items())
}

/// Whether the pod holds, or may yet come to hold, a node's resources.
pub(crate) fn is_live(pod: &DynamicObject) -> bool {
    // With no grace left the scheduler has let go of it, though a finalizer may keep the object.
    !matches!(pod.data["status"]["phase"].text(), "Succeeded" | "Failed")
        && pod.metadata.deletion_grace_period_seconds != Some(0)
}

/// Adds what a pod now shows. Whatever went wrong stays recorded, even if the pod no longer shows it.
pub(crate) fn pod(seen: &mut Pod, object: &DynamicObject, now: Millis) {
    let status = &object.data["status"];
    seen.role = object.labels().get(labels::ROLE).cloned().unwrap_or_default();
    seen.node = object.data["spec"]["nodeName"].text().to_owned();
    let note = |time: &mut Option<Millis>, happened: bool| *time = time.or(happened.then_some(now));
    note(&mut seen.bound_at, !seen.node.is_empty());
    note(&mut seen.deleted_at, object.metadata.deletion_timestamp.is_some());
    note(&mut seen.released_at, !is_live(object));
    let unscheduled = condition(status, "PodScheduled", "False").filter(|it| it["reason"] != "SchedulingGated");
    seen.unschedulable = unscheduled.map(|condition| condition["message"].text().to_owned());
    seen.failed = seen.failed.take().or_else(|| (status["phase"] == "Failed").then(|| remark(status, now)));
    seen.disrupted =
        seen.disrupted.take().or_else(|| condition(status, "DisruptionTarget", "True").map(|it| remark(it, now)));
    for status in container_statuses(status) {
        container(seen.containers.entry(status["name"].text().to_owned()).or_default(), status, now);
    }
}

fn container(seen: &mut Container, status: &Value, now: Millis) {
    let ended = status["lastState"].get("terminated").or(status["state"].get("terminated"));
    if ended.is_some() || status["state"].get("running").is_some() {
        seen.started_at.get_or_insert(now);
    }
    // A wait alternates between a cause and its back-off, and is one wait all along.
    let since = seen.waiting.take().filter(|before| !before.message.is_empty()).map_or(now, |before| before.at);
    seen.waiting = status["state"].get("waiting").map(|waiting| remark(waiting, since));
    if let Some(ended) = ended {
        seen.exit.get_or_insert_with(|| Exit {
            code: ended["exitCode"].as_i64().and_then(|code| code.try_into().ok()).unwrap_or(-1),
            remark: remark(ended, now),
            finished_at: millis(&ended["finishedAt"]),
        });
    }
}

/// Gives a pod that began before we followed it the times that the cluster recorded, so that no deadline starts anew.
pub(crate) fn backdate(seen: &mut Pod, object: &DynamicObject) {
    let status = &object.data["status"];
    let earlier =
        |seen: &mut Option<Millis>, recorded| *seen = seen.map(|at| millis(recorded).map_or(at, |it| it.min(at)));
    if let Some(scheduled) = condition(status, "PodScheduled", "True") {
        earlier(&mut seen.bound_at, &scheduled["lastTransitionTime"]);
    }
    for status in container_statuses(status) {
        if let Some(container) = seen.containers.get_mut(status["name"].text()) {
            earlier(&mut container.started_at, &status["state"]["running"]["startedAt"]);
        }
    }
    let last_end = seen.containers.values().filter_map(|container| container.exit.as_ref()?.finished_at).max();
    seen.released_at = seen.released_at.map(|at| last_end.map_or(at, |end| end.min(at)));
}

/// Notes what the pod's node is, or that it has been lost.
pub(crate) fn node(seen: &mut Pod, nodes: &Nodes, now: Millis) {
    // A node that the list has never held may just be newer than the list.
    let was_known = !seen.node_version.is_empty() || !seen.pool.is_empty();
    let loss = match nodes.get(&seen.node) {
        Some(node) => {
            (seen.pool, seen.node_version) = (node.pool().to_owned(), node.version.clone());
            let started = seen.containers.values().any(|container| container.started_at.is_some());
            (!node.ready && started).then_some("is not ready")
        }
        None => was_known.then_some("was deleted"),
    };
    if let Some(loss) = loss.filter(|_| seen.released_at.is_none()) {
        let lost = Remark { reason: "NodeLost".to_owned(), message: format!("node {} {loss}", seen.node), at: now };
        seen.disrupted.get_or_insert(lost);
        // No kubelet is there to report the pod's end.
        seen.released_at = Some(now);
    }
}

/// Adds what the workload object now shows. Its success is never taken from it.
pub(crate) fn workload(seen: &mut Observations, object: &DynamicObject) {
    let status = &object.data["status"];
    let ray_failure = (status["jobDeploymentStatus"] == "Failed"
        || status["jobDeploymentStatus"] == "ValidationFailed")
        .then_some(status);
    let failure = condition(status, "FailureTarget", "True").or(condition(status, "Failed", "True")).or(ray_failure);
    seen.failed = seen.failed.take().or_else(|| failure.map(|failure| remark(failure, seen.now)));
    seen.deleted_at = seen.deleted_at.or(object.metadata.deletion_timestamp.as_ref().map(|_| seen.now));
    queue(seen, object);
}

/// Adds why a queue has not admitted the run.
pub(crate) fn queue(seen: &mut Observations, object: &DynamicObject) {
    if let Some(pending) = condition(&object.data["status"], "QuotaReserved", "False") {
        seen.notice(&object.name_any(), pending["reason"].text(), pending["message"].text());
    } else if condition(&object.data["status"], "QuotaReserved", "True").is_some() {
        seen.notices.remove(&object.name_any());
    }
}

/// Adds an event, if it concerns the run. Controllers name what they make after the workload.
pub(crate) fn event(seen: &mut Observations, run: &str, event: &DynamicObject) {
    let (object, reason) = (event.data["involvedObject"]["name"].text(), event.data["reason"].text());
    let routine =
        matches!(reason, "Scheduled" | "Created" | "Started" | "SuccessfulCreate" | "SuccessfulDelete" | "Killing");
    if object.contains(run) && !routine {
        seen.notice(object, reason, event.data["message"].text());
    }
}

/// How a pod's spec differs from its template in what it runs.
pub(crate) fn alteration(
    kind: &str,
    role: &str,
    template: &Value,
    spec: &Value,
    expected: &Expectation,
) -> Option<String> {
    // Ray's and MPI's operators write their servers' commands and add to the environment. Job controllers do not.
    let verbatim = matches!(kind, "Job" | "JobSet");
    let duties = expected.roles.iter().filter(|it| it.name == role).flat_map(|role| &role.containers);
    let trains = |name| duties.clone().any(|it| it.name == name && matches!(it.duty, Duty::Train { .. }));

    let changed = containers(&template["spec"]).find_map(|planned| {
        let name = planned["name"].text();
        let Some(actual) = containers(spec).find(|actual| actual["name"] == name) else {
            return Some(format!("container {name} was removed"));
        };
        let fixed = verbatim || trains(name) && planned.get("command").is_some();
        let field =
            ["command", "args"].into_iter().find(|field| fixed && planned[field].items() != actual[field].items());
        let field =
            field.or((fixed && planned["workingDir"].text() != actual["workingDir"].text()).then_some("workingDir"));
        let field = (planned["image"] != actual["image"]).then_some("image").or(field);
        // Under Ray, MPI and Pathways, the servers that hold the chips do the trainer's work.
        let computes = trains(name) || holds_chips(&json!({"containers": [planned]}));
        let field = field.or_else(|| changed_variable(planned, actual, verbatim, computes))?;
        Some(format!("the {field} of container {name} was changed"))
    });
    changed.or_else(|| {
        let kept = |planned: &Value, actual: &Value| {
            actual["name"] == planned["name"] && actual["configMap"]["name"] == planned["configMap"]["name"]
        };
        let mut mounted = template["spec"]["volumes"].items().iter().filter(|volume| volume.get("configMap").is_some());
        let swapped = mounted.find(|planned| !spec["volumes"].items().iter().any(|actual| kept(planned, actual)))?;
        Some(format!("volume {} was changed", swapped["name"].text()))
    })
}

/// A variable that is not as planned: any planned one where the pod is made `verbatim`, and any that decides what is
/// tested where the container `computes`. Those that GKE's webhook sets for a slice are its to change.
fn changed_variable<'a>(planned: &'a Value, actual: &'a Value, verbatim: bool, computes: bool) -> Option<&'a str> {
    let last = |container: &'a Value, name| {
        let variable = container["env"].items().iter().rfind(|it| it["name"] == name)?;
        Some((variable["value"].text(), variable["valueFrom"].is_object()))
    };
    let names = |container: &'a Value| container["env"].items().iter().map(|variable| variable["name"].text());
    let ours = names(planned).filter(|name| verbatim && !name.starts_with("TPU_") && !name.starts_with("MEGASCALE_"));
    let deciding = names(planned).chain(names(actual)).filter(|name| computes && decides_the_test(name));
    ours.chain(deciding).find(|name| last(planned, *name) != last(actual, *name))
}

/// Whether a variable chooses the compiler's flags, the platform, the code, MaxText's settings or the launcher's.
fn decides_the_test(name: &str) -> bool {
    // KubeRay sets the first on its submitter.
    let harmless = ["PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONFAULTHANDLER", "PYTHONIOENCODING"];
    ["XLA_FLAGS", "LIBTPU_INIT_ARGS", "JAX_PLATFORMS", "LD_PRELOAD"].contains(&name)
        || ["PYTHON", "M_", "PREFLIGHT_"].iter().any(|prefix| name.starts_with(prefix)) && !harmless.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(variables: &[(&str, &str)]) -> Value {
        json!({"env": variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<_>>()})
    }

    #[test]
    fn a_variable_that_decides_the_test_may_not_be_added_changed_or_removed_in_a_trainer_of_any_kind() {
        for name in
            ["XLA_FLAGS", "LIBTPU_INIT_ARGS", "JAX_PLATFORMS", "PYTHONPATH", "LD_PRELOAD", "M_STEPS", "PREFLIGHT_SALT"]
        {
            let (none, one, other) =
                (container(&[]), container(&[(name, "a")]), container(&[(name, "a"), (name, "b")]));
            let (empty, referred) = (container(&[(name, "")]), json!({"env": [{"name": name, "valueFrom": {}}]}));
            for (planned, actual) in [(&none, &one), (&one, &other), (&one, &none), (&empty, &referred)] {
                for verbatim in [true, false] {
                    assert_eq!(changed_variable(planned, actual, verbatim, true), Some(name));
                }
            }
            assert_eq!(changed_variable(&one, &one, true, true), None);
            assert_eq!(changed_variable(&none, &one, true, false), None);
        }
    }

    #[test]
    fn harmless_variables_may_be_added() {
        let added = ["TPU_WORKER_ID", "MEGASCALE_PORT", "PYTHONUNBUFFERED", "MASTER_ADDR", "JOB_COMPLETION_INDEX"];
        let (planned, actual) = (container(&[("TPU_WORKER_ID", "0")]), container(&added.map(|name| (name, "1"))));
        assert_eq!(changed_variable(&planned, &actual, true, true), None);
    }
}
