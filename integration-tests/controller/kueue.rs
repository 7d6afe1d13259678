//! A stand-in for Kueue's controller, with one ClusterQueue. It takes the steps of Kueue's Workload reconciler
//! (`pkg/controller/core/workload_controller.go`), its evictions (`pkg/workload/evict`) and a first-fit scheduler.
//!
//! On `v1beta1` it is a Kueue from before v0.15, which neither counts nor delays retries.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams},
};
use preflight_core::json::Json;
use preflight_testbed::process::block_on;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

/// The ClusterQueue, and the AdmissionCheck, as the controller's page names them.
pub const QUEUE: &str = "training";
pub const CHECK: &str = "preflight";
/// On a Workload: what the scheduler would add to the assignment of its pod set, as JSON.
pub const ASSIGN: &str = "stand-in/assign";
pub const TPU: &str = "google.com/tpu";

pub fn api(client: &Client, version: &str, kind: &str, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("kueue.x-k8s.io", version, kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

pub fn is(object: &Value, condition: &str) -> bool {
    object["status"]["conditions"].items().iter().any(|it| it["type"] == condition && it["status"] == "True")
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

pub fn set(workload: &mut Value, condition: &str, holds: bool, reason: &str, message: &str) {
    let others = workload["status"]["conditions"].items().iter().filter(|it| it["type"] != condition).cloned();
    let status = if holds { "True" } else { "False" };
    let new =
        json!({"type": condition, "status": status, "reason": reason, "message": message, "lastTransitionTime": now()});
    workload["status"]["conditions"] = others.chain([new]).collect();
}

pub fn pending(check: &Value, message: &str) -> Value {
    json!({"name": check, "state": "Pending", "message": message, "lastTransitionTime": now()})
}

fn is_old(workload: &Value) -> bool {
    workload["apiVersion"] == "kueue.x-k8s.io/v1beta1"
}

fn chips(workload: &Value) -> u64 {
    let set = &workload["spec"]["podSets"][0];
    let each = set["template"]["spec"]["containers"][0]["resources"]["limits"][TPU].as_str();
    set["count"].as_u64().unwrap() * each.map_or(0, |each| each.parse().unwrap())
}

pub fn reserve(workload: &mut Value) {
    let assign = workload["metadata"]["annotations"][ASSIGN].as_str().unwrap_or("{}");
    let mut assignment: Value = serde_json::from_str(assign).unwrap();
    assignment["name"] = workload["spec"]["podSets"][0]["name"].clone();
    workload["status"]["admission"] = json!({"clusterQueue": QUEUE, "podSetAssignments": [assignment]});
    set(workload, "QuotaReserved", true, "QuotaReserved", "");
    if is(workload, "Evicted") {
        set(workload, "Evicted", false, "QuotaReserved", "");
    }
}

pub fn evict(workload: &mut Value, reason: &str, message: &str) {
    set(workload, "Evicted", true, reason, message);
    let is_old = is_old(workload);
    for entry in workload["status"]["admissionChecks"].as_array_mut().into_iter().flatten() {
        if let Some(state @ ("Ready" | "Retry" | "Rejected")) = entry["state"].as_str() {
            let mut reset = pending(&entry["name"], &format!("Reset to Pending after eviction. Previously: {state}"));
            if state == "Retry" && !is_old {
                reset["retryCount"] = (entry["retryCount"].as_u64().unwrap_or(0) + 1).into();
                reset["requeueAfterSeconds"] = entry["requeueAfterSeconds"].clone();
            }
            *entry = reset;
        }
    }
    if !is_old {
        let count = workload["status"]["schedulingStats"]["evictions"][0]["count"].as_u64().unwrap_or(0) + 1;
        workload["status"]["schedulingStats"] =
            json!({"evictions": [{"reason": reason, "underlyingCause": "", "count": count}]});
    }
}

struct Queue {
    checks: Vec<Value>,
    /// Nothing while one of its checks is not active.
    free_chips: Option<u64>,
}

/// One reconciliation of a Workload's status.
fn step(workload: &mut Value, queue: &mut Queue) {
    let entries = workload["status"]["admissionChecks"].items().to_vec();
    let in_state = |state: &str| entries.iter().find(|entry| entry["state"] == state);
    let (is_active, has_quota) = (workload["spec"]["active"] != false, is(workload, "QuotaReserved"));
    if !is_active && !is(workload, "Evicted") {
        let target = workload["status"]["conditions"].items().iter().find(|it| it["type"] == "DeactivationTarget");
        let cause = target.and_then(|it| it["message"].as_str()).unwrap_or_default().to_owned();
        set(workload, "DeactivationTarget", false, "Deactivated", "");
        evict(workload, "Deactivated", &cause);
    } else if entries.iter().map(|entry| &entry["name"]).ne(&queue.checks) {
        let entry =
            |name: &Value| entries.iter().find(|it| it["name"] == *name).cloned().unwrap_or_else(|| pending(name, ""));
        workload["status"]["admissionChecks"] = queue.checks.iter().map(entry).collect();
    } else if has_quota && is(workload, "Evicted") {
        // The job's own reconciler does this, once the job has stopped.
        set(workload, "QuotaReserved", false, "Pending", "");
        set(workload, "Admitted", false, "NoReservation", "");
        workload["status"]["admission"] = Value::Null;
    } else if !has_quota {
        let due = workload["status"]["requeueState"]["requeueAt"].as_str().map(|at| at.parse::<Timestamp>().unwrap());
        let left = queue.free_chips.and_then(|free| free.checked_sub(chips(workload)));
        if is_active && left.is_some() && due.is_none_or(|due| due <= Timestamp::now()) {
            queue.free_chips = left;
            reserve(workload);
        }
    } else if let Some(rejected) = in_state("Rejected") {
        set(workload, "DeactivationTarget", true, "AdmissionCheck", rejected["message"].as_str().unwrap());
    } else if let Some(retry) = in_state("Retry") {
        if let Some(seconds) = retry["requeueAfterSeconds"].as_i64().filter(|_| !is_old(workload)) {
            let due = Timestamp::now() + SignedDuration::from_secs(seconds);
            workload["status"]["requeueState"] = json!({"requeueAt": format!("{due:.0}")});
        }
        evict(workload, "AdmissionCheck", retry["message"].as_str().unwrap());
    } else if in_state("Pending").is_none() && !is(workload, "Admitted") {
        set(workload, "Admitted", true, "Admitted", "");
    }
}

/// The stand-in, which runs until it is dropped.
pub struct Kueue {
    task: AbortHandle,
    /// Each Workload's name with an answer that it was seen to have, since an eviction wipes it.
    answers: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Kueue {
    pub fn start(client: Client, version: &'static str, namespace: &str) -> Self {
        let (answers, namespace) = (Arc::<Mutex<Vec<_>>>::default(), namespace.to_owned());
        let seen = Arc::clone(&answers);
        let reconciling = async move {
            loop {
                // A conflict or a deletion only means that the next round sees something newer.
                reconcile(&client, version, &namespace, &seen).await.ok();
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        Self { task: block_on(async move { tokio::spawn(reconciling).abort_handle() }), answers }
    }

    /// The answers that the gate has given for a Workload, in order.
    pub fn answers(&self, workload: &str) -> Vec<Value> {
        self.answers.lock().unwrap().iter().filter(|(name, _)| name == workload).map(|(_, it)| it.clone()).collect()
    }
}

impl Drop for Kueue {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn reconcile(
    client: &Client,
    version: &str,
    namespace: &str,
    seen: &Mutex<Vec<(String, Value)>>,
) -> kube::Result<()> {
    let (api_of, all) = (|kind| api(client, version, kind, None), ListParams::default());
    let spec = api_of("ClusterQueue").get(QUEUE).await?.data["spec"].take();
    let checks: Vec<_> =
        spec["admissionChecksStrategy"]["admissionChecks"].items().iter().map(|it| it["name"].clone()).collect();
    let known = api_of("AdmissionCheck").list(&all).await?;
    let is_active =
        |name: &Value| known.iter().any(|it| it.metadata.name.as_deref() == name.as_str() && is(&it.data, "Active"));

    let api = api(client, version, "Workload", Some(namespace));
    let workloads: Vec<_> = api.list(&all).await?.iter().map(|it| json!(it)).filter(|it| !is(it, "Finished")).collect();
    let used: u64 = workloads.iter().filter(|it| is(it, "QuotaReserved")).map(chips).sum();
    let quota = spec["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"].as_u64().unwrap();
    let mut queue = Queue { free_chips: checks.iter().all(is_active).then(|| quota.saturating_sub(used)), checks };
    for before in workloads {
        let name = before["metadata"]["name"].as_str().unwrap();
        let answer = before["status"]["admissionChecks"]
            .items()
            .iter()
            .find(|it| it["name"] == CHECK && it["state"] != "Pending");
        if let Some(answer) = answer {
            let mut seen = seen.lock().unwrap();
            let is_known = seen.iter().any(|(of, it)| of == name && it["message"] == answer["message"]);
            seen.extend((!is_known).then(|| (name.to_owned(), answer.clone())));
        }
        let mut after = before.clone();
        if is(&before, "DeactivationTarget") && before["spec"]["active"] != false {
            api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"active": false}}))).await?;
            continue;
        }
        step(&mut after, &mut queue);
        if after != before {
            api.replace_status(name, &PostParams::default(), &serde_json::from_value(after).unwrap()).await?;
        }
    }
    Ok(())
}
