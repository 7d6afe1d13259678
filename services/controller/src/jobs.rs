//! The cluster's accelerator jobs, of every kind that can be a source.

use jiff::Timestamp;
use kube::api::ListParams;
use preflight_core::{json::Json, labels, workload_kinds, yaml};
use preflight_live::{Error, Kind, Kinds, group_of, json::time, resources};
use serde_json::Value;

const PAGE: u32 = 250;

/// How far a job has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Queued or running.
    Active,
    /// Ended well.
    Succeeded,
    /// Ended badly.
    Failed,
}

/// A job that asks for accelerators, is no part of another job, and is no preflight.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    /// Such as `JobSet`.
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Tells it from a later job of the same name.
    pub uid: String,
    /// When it was submitted.
    pub created: Timestamp,
    pub phase: Phase,
    /// When it ended, if it has and says so.
    pub ended: Option<Timestamp>,
    object: Value,
}

impl Job {
    pub(crate) fn read(object: Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let is_part = metadata["ownerReferences"].items().iter().any(is_workload);
        // These two may leave their resources to a runtime or a machine type.
        let may_have_chips =
            matches!(object["kind"].text(), "TrainJob" | "PathwaysJob") || asks_for_chips(&object["spec"]);
        if is_part || is_preflight(&object) || !may_have_chips {
            return None;
        }
        let (phase, ended) = phase(&object);
        Some(Self {
            kind: object["kind"].text().to_owned(),
            namespace: metadata["namespace"].text().to_owned(),
            name: metadata["name"].text().to_owned(),
            uid: metadata["uid"].text().to_owned(),
            created: time(&metadata["creationTimestamp"])?,
            phase,
            ended,
            object,
        })
    }

    /// `KIND/NAME`.
    pub(crate) fn title(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }

    /// The job with its ConfigMaps and runtimes, as `Derive` takes it. The job itself need no longer exist.
    pub(crate) async fn source(&self, kinds: &Kinds) -> Result<String, Error> {
        Ok(yaml::write(&kinds.bundle(self.object.clone()).await?))
    }
}

/// The jobs now in these namespaces.
pub(crate) async fn list(kinds: &Kinds, namespaces: &[String]) -> Result<Vec<Job>, Error> {
    let mut jobs = Vec::new();
    for kind in served(kinds) {
        for namespace in namespaces {
            let (api, mut params) = (kind.api(namespace), ListParams::default().limit(PAGE));
            let unread = |error| Error::new(format!("the {} in {namespace}", kind.resource.plural), error);
            loop {
                let page = api.list(&params).await.map_err(unread)?;
                jobs.extend(page.items.into_iter().filter_map(|object| Job::read(kind.document(object))));
                let Some(token) = page.metadata.continue_.filter(|token| !token.is_empty()) else { break };
                params = params.continue_token(&token);
            }
        }
    }
    Ok(jobs)
}

/// The kinds of job that a cluster has.
pub(crate) fn served(kinds: &Kinds) -> Vec<Kind> {
    workload_kinds().filter_map(|(group, kind)| kinds.find(group, kind).cloned()).collect()
}

/// Whether an object, or a reference to one, is of a kind that can be a source.
pub(crate) fn is_workload(object: &Value) -> bool {
    workload_kinds().any(|kind| kind == (group_of(object["apiVersion"].text()), object["kind"].text()))
}

pub(crate) fn is_preflight(object: &Value) -> bool {
    object["metadata"]["labels"][labels::RUN].is_string()
}

fn asks_for_chips(value: &Value) -> bool {
    match value {
        Value::Object(fields) => resources::chips(value) > 0 || fields.values().any(asks_for_chips),
        Value::Array(list) => list.iter().any(asks_for_chips),
        _ => false,
    }
}

/// Most kinds end with a condition. A RayJob and a Volcano job each have a field of their own.
fn phase(object: &Value) -> (Phase, Option<Timestamp>) {
    let status = &object["status"];
    let conditions = status["conditions"].items().iter().filter(|condition| condition["status"] == "True");
    let words = conditions.map(|condition| (&condition["type"], &condition["lastTransitionTime"])).chain([
        (&status["jobStatus"], &status["endTime"]),
        (&status["state"]["phase"], &status["state"]["lastTransitionTime"]),
    ]);
    let mut endings = words.filter_map(|(word, at)| match word.text() {
        "Complete" | "Completed" | "Succeeded" | "SUCCEEDED" => Some((Phase::Succeeded, time(at))),
        "Failed" | "FAILED" | "STOPPED" | "Terminated" => Some((Phase::Failed, time(at))),
        _ => None,
    });
    endings.next().unwrap_or((Phase::Active, None))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn job(chips: &str) -> Value {
        let container = json!({"name": "main", "resources": {"limits": {"nvidia.com/gpu": chips}}});
        json!({
            "apiVersion": "batch/v1", "kind": "Job",
            "metadata": {"name": "train", "creationTimestamp": "2027-01-01T00:00:00Z"},
            "spec": {"template": {"spec": {"containers": [container]}}},
        })
    }

    #[test]
    fn only_whole_jobs_with_chips_that_are_not_ours_count() {
        let with = |key: &str, value| {
            let mut job = job("8");
            job["metadata"][key] = value;
            Job::read(job).is_some()
        };
        assert!(with("ownerReferences", json!([{"apiVersion": "batch/v1", "kind": "CronJob"}])));
        assert!(!with("ownerReferences", json!([{"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}])));
        assert!(!with("labels", json!({labels::RUN: "preflight-1"})));
        assert!(Job::read(job("0")).is_none());
    }

    #[test]
    fn each_kind_has_its_own_word_for_success() {
        let condition = |kind, status| json!({"conditions": [{"type": kind, "status": status}]});
        for (status, expected) in [
            (condition("Complete", "True"), Phase::Succeeded),
            (condition("Completed", "True"), Phase::Succeeded),
            (condition("Succeeded", "True"), Phase::Succeeded),
            (json!({"jobStatus": "SUCCEEDED"}), Phase::Succeeded),
            (json!({"state": {"phase": "Completed"}}), Phase::Succeeded),
            (condition("Complete", "False"), Phase::Active),
            (condition("Suspended", "True"), Phase::Active),
            (condition("Failed", "True"), Phase::Failed),
            (json!({"jobStatus": "FAILED"}), Phase::Failed),
        ] {
            assert_eq!(phase(&json!({"status": status})).0, expected, "{status}");
        }
    }
}
