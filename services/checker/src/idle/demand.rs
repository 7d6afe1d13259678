//! Watches for other work that waits for some nodes: pods that cannot be placed, and Kueue's Workloads.

use std::{collections::BTreeMap, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, ResourceExt,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use preflight_core::{json::Json, labels};
use preflight_live::{code, json::condition};
use preflight_rpc::status::root_cause;
use serde_json::Value;
use tokio::time::Instant;

use crate::{api, nodes::Nodes, spec::holds_chips};

/// A pod of the run's own that cannot be placed for this long has lost its node to someone.
const UNPLACED_LIMIT: Duration = Duration::from_secs(20);
/// Kueue's reasons for a Workload that no free slice would help.
const HOPELESS: [&str; 4] = ["Inadmissible", "Misconfigured", "ExceedsMaxQuota", "NoMatchingFlavor"];

pub(super) fn blind(why: &str) -> String {
    format!("it cannot be told whether other work is waiting: {why}")
}

pub(super) struct Lookout<'a> {
    run: &'a str,
    nodes: Nodes,
    events: BoxStream<'static, watcher::Result<Event<DynamicObject>>>,
    /// The kinds that have not yet been listed whole.
    unlisted: usize,
    /// Since when each pod of the run's own could not be placed.
    unplaced: BTreeMap<String, Instant>,
}

impl<'a> Lookout<'a> {
    pub(super) async fn start(client: &Client, run: &'a str, nodes: Nodes) -> kube::Result<Self> {
        let all = watcher::Config::default().page_size(100);
        let mut kinds = vec![("v1", "Pod", all.clone().fields("spec.nodeName=,status.phase=Pending"))];
        for version in ["kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1"] {
            match api::call(api::BRIEFLY, || client.list_api_group_resources(version)).await {
                Ok(served) if served.resources.iter().any(|resource| resource.name == "workloads") => {
                    kinds.push((version, "Workload", all));
                    break;
                }
                Err(error) if code(&error) != Some(404) => return Err(error),
                _ => {}
            }
        }
        let unlisted = kinds.len();
        let watches = kinds.into_iter().map(|(version, kind, config)| {
            let api = Api::all_with(client.clone(), &api::resource(version, kind));
            watcher::watcher(api, config).default_backoff().boxed()
        });
        Ok(Self { run, nodes, events: stream::select_all(watches).boxed(), unlisted, unplaced: BTreeMap::new() })
    }

    /// Why the nodes may not be taken now, if they may not.
    pub(super) async fn survey(&mut self) -> Option<String> {
        while self.unlisted > 0 {
            if let Some(why) = self.next().await {
                return Some(why);
            }
        }
        None
    }

    /// Ends when the nodes must be given up, and says why.
    pub(super) async fn watch(&mut self) -> String {
        loop {
            let since = self.unplaced.values().min().copied();
            tokio::select! {
                biased;
                news = self.next() => if let Some(why) = news { return why },
                () = tokio::time::sleep_until(since.unwrap_or_else(Instant::now) + UNPLACED_LIMIT), if since.is_some() => {
                    return "its nodes were no longer free".to_owned();
                }
            }
        }
    }

    async fn next(&mut self) -> Option<String> {
        let Some(event) = self.events.next().await else { return Some(blind("the watch ended")) };
        match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                if run_of(&object) == self.run && is_unplaced(&object.data) {
                    self.unplaced.entry(object.name_any()).or_insert_with(Instant::now);
                }
                let kind = waits_for(&self.nodes, self.run, &object)?;
                return Some(format!("{kind} {}/{} is waiting", object.namespace()?, object.name_any()));
            }
            Ok(Event::Delete(object)) => drop(self.unplaced.remove(&object.name_any())),
            Ok(Event::Init) => self.unplaced.clear(),
            Ok(Event::InitDone) => self.unlisted = self.unlisted.saturating_sub(1),
            // A watch that has merely broken or expired is made again, and misses nothing that still waits.
            Err(watcher::Error::WatchError(_) | watcher::Error::WatchFailed(_)) => {}
            Err(error) => return Some(blind(&root_cause(&error))),
        }
        None
    }
}

fn run_of(pod: &DynamicObject) -> &str {
    pod.labels().get(labels::RUN).map_or("", String::as_str)
}

/// A pod that the scheduler has not yet tried may well go to another node.
fn is_unplaced(pod: &Value) -> bool {
    condition(&pod["status"], "PodScheduled", "False").is_some()
}

/// The object's kind, if it is other work that waits, and that could use one of the nodes.
fn waits_for(nodes: &Nodes, run: &str, object: &DynamicObject) -> Option<&'static str> {
    let (spec, status) = (&object.data["spec"], &object.data["status"]);
    // Taints are not asked about: Kueue adds tolerations only when it admits.
    let could_use = |its_run: &str, pod: &Value| {
        its_run != run && holds_chips(pod) && nodes.iter().any(|(name, node)| node.matches(name, pod))
    };
    if object.metadata.deletion_timestamp.is_some() {
        return None;
    } else if spec["podSets"].is_null() {
        return (is_unplaced(&object.data) && could_use(run_of(object), spec)).then_some("pod");
    }
    let is_through = ["Admitted", "Finished"].iter().any(|kind| condition(status, kind, "True").is_some());
    let is_hopeless =
        condition(status, "QuotaReserved", "False").is_some_and(|it| HOPELESS.contains(&it["reason"].text()));
    let mut templates = spec["podSets"].items().iter().map(|set| &set["template"]);
    let waits = spec["active"] != false && !is_through && !is_hopeless;
    (waits && templates.any(|it| could_use(it["metadata"]["labels"][labels::RUN].text(), &it["spec"])))
        .then_some("Workload")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::nodes::tests::{pool, spec};

    fn waits(object: Value) -> Option<&'static str> {
        waits_for(&pool("a", &[4]), "ours", &serde_json::from_value(object).unwrap())
    }

    fn status(kind: &str, is: &str, reason: &str) -> Value {
        json!({"conditions": [{"type": kind, "status": is, "reason": reason}]})
    }

    #[test]
    fn a_pod_waits_if_it_is_anothers_and_could_use_the_nodes_and_has_found_no_other() {
        let pod = |run: &str, spec: Value, status: Value| {
            waits(json!({"metadata": {"labels": {labels::RUN: run}}, "spec": spec, "status": status}))
        };
        let unplaced = || status("PodScheduled", "False", "Unschedulable");
        let mut elsewhere = spec();
        elsewhere["nodeSelector"][labels::NODE_POOL] = "b".into();
        assert_eq!(pod("theirs", spec(), unplaced()), Some("pod"));
        assert_eq!(pod("ours", spec(), unplaced()), None);
        assert_eq!(pod("theirs", spec(), json!({})), None);
        assert_eq!(pod("theirs", elsewhere, unplaced()), None);
        assert_eq!(pod("theirs", json!({"containers": [{}]}), unplaced()), None);
    }

    #[test]
    fn a_workload_waits_until_it_is_admitted_unless_it_never_can_be() {
        let workload = |active: bool, status: Value| {
            let spec = json!({"active": active, "podSets": [{"template": {"spec": spec()}}]});
            waits(json!({"metadata": {}, "spec": spec, "status": status}))
        };
        assert_eq!(workload(true, json!({})), Some("Workload"));
        assert_eq!(workload(true, status("QuotaReserved", "False", "Pending")), Some("Workload"));
        assert_eq!(workload(true, status("QuotaReserved", "True", "QuotaReserved")), Some("Workload"));
        assert_eq!(workload(true, status("QuotaReserved", "False", "Inadmissible")), None);
        assert_eq!(workload(true, status("Admitted", "True", "Admitted")), None);
        assert_eq!(workload(true, status("Finished", "True", "Succeeded")), None);
        assert_eq!(workload(false, json!({})), None);
    }
}
