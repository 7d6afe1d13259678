//! The gate's calls to the API server.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use preflight_core::json::Json;
use preflight_live::{Error, Kind, Kinds, code, explain, json::condition};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    flavors::Flavors,
    workload::{Hold, Workload},
};

/// The `controllerName` of the AdmissionChecks that we answer.
pub(super) const CONTROLLER: &str = "preflight.internal/gate";
const GROUP: &str = "kueue.x-k8s.io";
const WRITES_AT_ONCE: usize = 16;
/// Kueue's webhook sees each write, and a webhook may take 30 s.
const CALL_LIMIT: Duration = Duration::from_secs(40);
const PAUSE: Duration = Duration::from_secs(2);
const MAX_NOTE_BYTES: usize = 1024;

/// Kueue's kinds, in the version that the cluster prefers.
pub(super) struct Kueue {
    pub workloads: Kind,
    pub checks: Kind,
    flavors: Option<Kind>,
    recorder: Recorder,
    writes: Semaphore,
}

/// What came of a write.
pub(super) enum Written {
    Done(Arc<Workload>),
    /// The hold had ended. This is the Workload now, unless it is gone.
    TooLate(Option<Arc<Workload>>),
}

/// Kubernetes' times are in whole seconds.
pub(super) fn now() -> Value {
    format!("{:.0}", Timestamp::now()).into()
}

impl Kueue {
    pub(super) fn find(cluster: &kube::Client, kinds: &Kinds) -> Option<Self> {
        Some(Self {
            workloads: kinds.find(GROUP, "Workload")?.clone(),
            checks: kinds.find(GROUP, "AdmissionCheck")?.clone(),
            flavors: kinds.find(GROUP, "ResourceFlavor").cloned(),
            recorder: Recorder::new(cluster.clone(), CONTROLLER.into()),
            writes: Semaphore::new(WRITES_AT_ONCE),
        })
    }

    /// The flavors that a Workload was given. Any that does not exist is left out.
    pub(super) async fn flavors(&self, workload: &Workload) -> Result<Flavors, Error> {
        let Some(kind) = &self.flavors else { return Ok(Flavors::new()) };
        let names: BTreeSet<_> = workload.pod_sets.iter().flat_map(|set| &set.flavors).collect();
        let found = try_join_all(names.into_iter().map(|name| kind.get("", name))).await?.into_iter().flatten();
        Ok(found.map(|flavor| (flavor["metadata"]["name"].text().to_owned(), flavor["spec"].clone())).collect())
    }

    /// Sets fields of our entries, unless the hold has ended. It keeps trying, since nobody else will answer.
    pub(super) async fn write(&self, mut workload: Arc<Workload>, hold: &Hold, fields: &[(&str, Value)]) -> Written {
        let (api, name) = (self.workloads.api(&workload.namespace), workload.name.clone());
        let read = |object| Arc::new(Workload::read(&self.workloads.document(object)));
        while workload.hold(&hold.checks).as_ref() == Some(hold) {
            let patch = Patch::Merge(workload.patch(hold, fields));
            let attempt = async {
                match api.patch_status(&name, &PatchParams::default(), &patch).await {
                    Err(error) if code(&error) == Some(409) => api.get(&name).await.map(Err),
                    patched => patched.map(Ok),
                }
            };
            let turn = self.writes.acquire().await;
            let cause = match tokio::time::timeout(CALL_LIMIT, attempt).await {
                Ok(Ok(Ok(patched))) => return Written::Done(read(patched)),
                Ok(Ok(Err(newer))) => {
                    workload = read(newer);
                    continue;
                }
                Ok(Err(error)) if code(&error) == Some(404) => return Written::TooLate(None),
                Ok(Err(error)) => explain(&error),
                Err(late) => late.to_string(),
            };
            drop(turn);
            tracing::warn!("cannot answer for {}: {cause}", workload.subject());
            tokio::time::sleep(PAUSE).await;
        }
        Written::TooLate(Some(workload))
    }

    /// Marks an AdmissionCheck active. Until then Kueue admits nothing from a queue that lists it.
    pub(super) async fn activate(&self, check: &Value) {
        if condition(&check["status"], "Active", "True").is_some() {
            return;
        }
        let (metadata, others) = (&check["metadata"], check["status"]["conditions"].items().iter());
        let active = json!({
            "type": "Active", "status": "True", "reason": "Active", "message": "Preflight answers this check",
            "lastTransitionTime": now(), "observedGeneration": metadata["generation"],
        });
        let conditions: Vec<_> = others.filter(|it| it["type"] != "Active").chain([&active]).collect();
        let patch =
            json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": {"conditions": conditions}});
        let (api, name) = (self.checks.everywhere(), metadata["name"].text());
        // After a conflict the watch brings the newer state, and with it another try.
        while let Err(error) = api.patch_status(name, &PatchParams::default(), &Patch::Merge(&patch)).await
            && !matches!(code(&error), Some(404 | 409))
        {
            tracing::warn!("cannot activate the AdmissionCheck {name}: {}", explain(&error));
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Records an event on the job, where `kubectl describe` shows it after Kueue has wiped our entry.
    pub(super) async fn announce(&self, workload: &Workload, reason: &str, is_good: bool, message: &str) {
        let Ok(job) = serde_json::from_value::<ObjectReference>(workload.owner.clone()) else { return };
        let event = Event {
            type_: if is_good { EventType::Normal } else { EventType::Warning },
            reason: format!("Preflight{reason}"),
            note: Some(message[..message.floor_char_boundary(MAX_NOTE_BYTES)].to_owned()),
            action: "Gate".to_owned(),
            secondary: None,
        };
        let job = ObjectReference { namespace: Some(workload.namespace.clone()), ..job };
        let _turn = self.writes.acquire().await;
        if let Ok(Err(error)) = tokio::time::timeout(CALL_LIMIT, self.recorder.publish(&event, &job)).await {
            tracing::warn!("cannot record an event on {}: {}", workload.subject(), explain(&error));
        }
    }
}
