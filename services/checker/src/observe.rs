//! Turns Kubernetes objects into the judge's observations.

use kube::{ResourceExt, api::DynamicObject};
use preflight_core::{json::Json, labels};
use preflight_judge::{
    Observations,
    observations::{Container, Exit, Millis, Pod, Remark},
};
use preflight_live::json::{condition, time};
use serde_json::Value;

use crate::nodes::Nodes;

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
