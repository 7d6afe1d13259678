//! Removes what a checker that died, or that is elsewhere, has in the cluster. Only objects with our mark are touched.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams, TypeMeta},
};
use preflight_core::labels;
use preflight_live::{code, explain};

use crate::{
    api::{self, Namespace},
    objects::{self, LIFETIME, MADE_FOR, WORKLOADS},
    observe,
    release::RELEASE_LIMIT,
    submit,
};

const EVERY: Duration = Duration::from_mins(5);
/// Covers clocks that differ, and a checker that is still between creating an object and giving it an owner.
const MARGIN_SECONDS: i64 = 300;
const DEPENDENTS: [(&str, &str); 2] = [("v1", "ConfigMap"), ("v1", "Service")];

pub(crate) async fn forever(namespace: Namespace) {
    loop {
        let swept = async {
            let workloads = list(&namespace, &WORKLOADS, MADE_FOR).await?;
            let dependents = list(&namespace, &DEPENDENTS, MADE_FOR).await?;
            kube::Result::Ok(submit::remove(&namespace, &orphans(&workloads, &dependents, Timestamp::now())).await)
        };
        if let Err(error) = swept.await {
            tracing::debug!(error = explain(&error), "could not sweep");
        }
        tokio::time::sleep(EVERY).await;
    }
}

/// An optional kind that is not installed, or that we may not list, has nothing of ours.
async fn list(namespace: &Namespace, kinds: &[(&str, &str)], selector: &str) -> kube::Result<Vec<DynamicObject>> {
    let params = ListParams::default().labels(selector);
    let mut found = Vec::new();
    for (api_version, kind) in kinds {
        let api = namespace.api(api_version, kind);
        let types = Some(TypeMeta { api_version: (*api_version).to_owned(), kind: (*kind).to_owned() });
        match api::call(api::BRIEFLY, || api.list_metadata(&params)).await {
            Ok(list) => found.extend(list.into_iter().map(|item| DynamicObject {
                types: types.clone(),
                metadata: item.metadata,
                data: serde_json::Value::Null,
            })),
            Err(error) if api_version.contains('.') && matches!(code(&error), Some(403 | 404)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(found)
}

/// Workloads that have outlived their deadlines, as a suspended one does, and dependents that never got an owner.
/// A workload that is still within them is left for a retried check to adopt.
fn orphans(workloads: &[DynamicObject], dependents: &[DynamicObject], now: Timestamp) -> Vec<DynamicObject> {
    let older_than = |object: &DynamicObject, seconds: i64| {
        object.creation_timestamp().is_some_and(|made| now.duration_since(made.0).as_secs() - MARGIN_SECONDS > seconds)
    };
    let expired = |workload: &&DynamicObject| {
        workload
            .annotations()
            .get(LIFETIME)
            .and_then(|text| text.parse().ok())
            .is_some_and(|it| older_than(workload, it))
    };
    let (dead, alive): (Vec<_>, Vec<_>) = workloads.iter().partition(expired);
    let needed = |dependent: &DynamicObject| {
        alive.iter().any(|workload| workload.labels().get(labels::RUN) == dependent.labels().get(labels::RUN))
    };
    let stray = dependents.iter().filter(|it| it.owner_references().is_empty() && older_than(it, 0) && !needed(it));
    dead.into_iter().chain(stray).cloned().collect()
}

/// Ends all that was made for a derivation, and returns once no pod of its runs is live.
pub(crate) async fn cancel(namespace: &Namespace, derivation_id: &str) -> kube::Result<()> {
    end(namespace, &format!("{MADE_FOR}={}", objects::digest(derivation_id)), Vec::new()).await
}

/// The same for one run that this checker is not following.
pub(crate) async fn end_run(namespace: &Namespace, run: &str) -> kube::Result<()> {
    end(namespace, &format!("{MADE_FOR},{}", objects::selector(run)), vec![run.to_owned()]).await
}

async fn end(namespace: &Namespace, selector: &str, mut runs: Vec<String>) -> kube::Result<()> {
    let found = list(namespace, &[&WORKLOADS[..], &DEPENDENTS].concat(), selector).await?;
    // A queued workload has no pods, so their absence does not show that it went.
    submit::try_remove(namespace, &found).await?;

    runs.extend(found.iter().filter_map(|object| object.labels().get(labels::RUN).cloned()));
    let (pods, params) =
        (namespace.pods(), ListParams::default().labels(&format!("{} in ({})", labels::RUN, runs.join(","))));
    let released = async {
        while !runs.is_empty() && api::call(api::PATIENTLY, || pods.list(&params)).await?.iter().any(observe::is_live) {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    };
    api::within(RELEASE_LIMIT, released).await
}

#[cfg(test)]
mod tests {
    use http::{Method, Request, Response};
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    fn object(run: &str, age: i64, owned: bool) -> DynamicObject {
        let owners =
            if owned { json!([{"apiVersion": "batch/v1", "kind": "Job", "name": run, "uid": "u"}]) } else { json!([]) };
        let made = Timestamp::from_second(10_000 - age).unwrap();
        let metadata = json!({
            "name": run, "creationTimestamp": made, "ownerReferences": owners,
            "labels": {labels::RUN: run}, "annotations": {LIFETIME: "1000"},
        });
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    /// Cancels a Job that has no pods yet, and whose deletion gets this status.
    async fn cancel_queued(deletion: u16) -> kube::Result<()> {
        let server = tower::service_fn(move |request: Request<Body>| {
            let (code, body) = if request.method() == Method::DELETE {
                (deletion, json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": deletion}))
            } else {
                let is_jobs = request.uri().path() == "/apis/batch/v1/namespaces/test/jobs";
                let items = Vec::from_iter(is_jobs.then(|| object("queued", 5, false)));
                (200, json!({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": items}))
            };
            std::future::ready(Response::builder().status(code).body(Body::from(body.to_string().into_bytes())))
        });
        cancel(&Namespace { client: kube::Client::new(server, "test"), name: "test".to_owned() }, "derivation").await
    }

    #[tokio::test(start_paused = true)]
    async fn a_queued_workload_that_cannot_be_deleted_is_not_reported_as_cancelled() {
        assert_eq!(code(&cancel_queued(403).await.unwrap_err()), Some(403));
        cancel_queued(404).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn runs_that_cannot_be_listed_are_not_reported_as_cancelled() {
        let body = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 403}).to_string();
        let server = tower::service_fn(move |_: Request<Body>| {
            std::future::ready(Response::builder().status(403).body(Body::from(body.clone().into_bytes())))
        });
        let namespace = Namespace { client: kube::Client::new(server, "test"), name: "test".to_owned() };
        assert_eq!(code(&cancel(&namespace, "derivation").await.unwrap_err()), Some(403));
    }

    #[test]
    fn only_what_no_run_can_still_need_is_swept() {
        let workloads = [object("running", 900, false), object("expired", 2000, false)];
        let dependents = [
            object("running", 900, false),
            object("new", 5, false),
            object("owned", 900, true),
            object("stray", 900, false),
        ];
        let swept = orphans(&workloads, &dependents, Timestamp::from_second(10_000).unwrap());
        assert_eq!(swept.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["expired", "stray"]);
    }
}
