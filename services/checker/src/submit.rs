//! Creates a run's objects, or takes over those that an earlier call created.

use futures::future::join_all;
use kube::{
    ResourceExt,
    api::{DynamicObject, Patch, PatchParams, PostParams},
};
use preflight_core::expectation::Expectation;
use preflight_judge::Cause;
use preflight_live::{code, explain};
use serde_json::{Value, json};

use crate::{
    admission::{Stop, dry_run},
    api::{self, Namespace},
    objects::{Chosen, MADE_FOR, Plan},
};

/// A run's objects, as they are in the cluster.
pub(crate) struct Submitted {
    pub plan: Plan,
    pub workload: DynamicObject,
    pub dependents: Vec<DynamicObject>,
    /// An earlier call created it.
    pub adopted: bool,
    /// What the dry run found that webhooks may add to `envFrom`.
    pub harmless: Vec<Value>,
}

pub(crate) enum Submission {
    Made(Box<Submitted>),
    /// Another call was quicker, and made this workload.
    Beaten(Box<DynamicObject>),
}

/// The workload of this run's name, if there is one.
pub(crate) async fn existing(namespace: &Namespace, plan: &Plan) -> kube::Result<Option<DynamicObject>> {
    let (api, name) = (namespace.api_of(&plan.workload), plan.workload.name_any());
    match api::call(api::BRIEFLY, || api.get(&name)).await {
        Err(error) if code(&error) == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Creates the object, or returns the one that already has its name.
pub(crate) async fn create(namespace: &Namespace, object: &DynamicObject) -> kube::Result<DynamicObject> {
    let (api, name, params) = (namespace.api_of(object), object.name_any(), PostParams::default());
    match api::call(api::PATIENTLY, || api.create(&params, object)).await {
        Err(error) if code(&error) == Some(409) => api::call(api::PATIENTLY, || api.get(&name)).await,
        answer => answer,
    }
}

/// Dependents come first, so that no pod waits for them on its chips. A failure leaves nothing behind.
pub(crate) async fn submit(namespace: &Namespace, plan: Plan, expected: &Expectation) -> Result<Submission, Stop> {
    let (mut dependents, mut stop) = (Vec::new(), None);
    for (made, planned) in
        join_all(plan.dependents.iter().map(|it| create(namespace, it))).await.into_iter().zip(&plan.dependents)
    {
        match made {
            Ok(made) if is_as_planned(&made, planned) => dependents.push(made),
            Ok(other) => stop = Some(taken(&other)),
            Err(error) => stop = Some(api::obstacle(&error, expected)),
        }
    }
    if let Some(stop) = stop {
        remove(namespace, &dependents).await;
        return Err(stop);
    }
    match create(namespace, &plan.workload).await {
        Ok(workload) if Chosen::of(&workload).as_ref() == Some(&plan.chosen) => {
            Ok(Submission::Made(Box::new(Submitted {
                plan,
                workload,
                dependents,
                adopted: false,
                harmless: Vec::new(),
            })))
        }
        Ok(other) => Ok(Submission::Beaten(Box::new(other))),
        Err(error) => {
            tokio::join!(withdraw(namespace, &plan, &error), remove(namespace, &dependents));
            Err(api::obstacle(&error, expected))
        }
    }
}

/// Deletes the workload if its creation took effect after all. Only a refusal says that it did not.
async fn withdraw(namespace: &Namespace, plan: &Plan, error: &kube::Error) {
    if code(error).is_some_and(|status| status < 500) {
        return;
    }
    let (api, name) = (namespace.api_of(&plan.workload), plan.workload.name_any());
    match api::call(api::PATIENTLY, || api.get_opt(&name)).await {
        Ok(found) => {
            let ours = found.filter(|found| Chosen::of(found).as_ref() == Some(&plan.chosen));
            remove(namespace, ours.as_slice()).await;
        }
        Err(error) => tracing::warn!(name, error = explain(&error), "if it was created, its deadlines end it"),
    }
}

/// Takes over a workload, if it and its dependents are just what `plan` would have made.
pub(crate) async fn adopt(
    namespace: &Namespace,
    plan: Plan,
    workload: DynamicObject,
    expected: &Expectation,
) -> Result<Submitted, Stop> {
    let failed = |error| api::obstacle(&error, expected);
    // The server fills in defaults and webhooks add their own, so only its own rendering of the plan is comparable.
    let mut twin = plan.workload.clone();
    let name = workload.name_any();
    twin.metadata.name = Some(name.replacen("preflight", "rehearsal", 1));
    let twin = dry_run(namespace, &twin).await.map_err(failed)?;
    let same_maker = workload.labels().get(MADE_FOR) == plan.workload.labels().get(MADE_FOR);
    if !same_maker || comparable(&twin, &name) != comparable(&workload, &name) {
        return Err(taken(&workload));
    }
    let mut dependents = Vec::new();
    for planned in &plan.dependents {
        let (api, name) = (namespace.api_of(planned), planned.name_any());
        match api::call(api::BRIEFLY, || api.get_opt(&name)).await.map_err(failed)? {
            // One that was made after the workload has replaced the one that its pods were given.
            Some(found)
                if is_as_planned(&found, planned) && found.creation_timestamp() <= workload.creation_timestamp() =>
            {
                dependents.push(found);
            }
            _ => return Err(taken(planned)),
        }
    }
    Ok(Submitted { plan, workload, dependents, adopted: true, harmless: Vec::new() })
}

fn taken(object: &DynamicObject) -> Stop {
    (Cause::NameTaken, format!("{}/{}", object.types.as_ref().map_or("", |types| &types.kind), object.name_any()))
}

/// A workload's spec, less what follows from its identity and what a queue switches.
fn comparable(workload: &DynamicObject, name: &str) -> String {
    let mut spec = workload.data["spec"].clone();
    for holder in ["", "/runPolicy"] {
        spec.pointer_mut(holder).and_then(Value::as_object_mut).map(|fields| fields.shift_remove("suspend"));
    }
    spec.sort_all_objects();
    spec.to_string().replace(&workload.uid().unwrap_or_default(), "").replace(&workload.name_any(), name)
}

fn is_as_planned(found: &DynamicObject, planned: &DynamicObject) -> bool {
    let files = |object: &DynamicObject| {
        ["data", "binaryData"].map(|key| object.data[key].as_object().cloned().unwrap_or_default())
    };
    found.labels().get(MADE_FOR) == planned.labels().get(MADE_FOR)
        && files(found) == files(planned)
        && found.data["immutable"] == planned.data["immutable"]
        && ["selector", "clusterIP"]
            .iter()
            .all(|key| planned.data["spec"].get(key).is_none_or(|value| *value == found.data["spec"][key]))
}

impl Submitted {
    /// Makes the dependents go when the workload does, even if we die.
    pub(crate) async fn own_dependents(&self, namespace: &Namespace) {
        let types = self.plan.workload.types.clone().unwrap_or_default();
        let owner = json!({"apiVersion": types.api_version, "kind": types.kind, "name": self.workload.name_any(), "uid": self.workload.uid()});
        let patches = self.dependents.iter().map(async |dependent| {
            let patch = Patch::Merge(json!({"metadata": {"uid": dependent.uid(), "ownerReferences": [owner]}}));
            let (api, name, params) = (namespace.api_of(dependent), dependent.name_any(), PatchParams::default());
            if let Err(error) = api::call(api::PATIENTLY, || api.patch(&name, &params, &patch)).await {
                tracing::warn!(name, error = explain(&error), "could not set an owner; the sweep will remove it");
            }
        });
        join_all(patches).await;
    }
}

/// Deletes these very objects, and says whether all went.
pub(crate) async fn remove(namespace: &Namespace, objects: &[DynamicObject]) -> bool {
    try_remove(namespace, objects).await.is_ok()
}

/// Tries to delete every one of them, and returns the first failure.
pub(crate) async fn try_remove(namespace: &Namespace, objects: &[DynamicObject]) -> kube::Result<()> {
    let deletions = objects.iter().map(async |object| {
        let name = object.name_any();
        let deleted = api::delete(&namespace.api_of(object), &name, object.uid()).await;
        deleted.inspect_err(|error| tracing::warn!(name, error = explain(error), "could not delete"))
    });
    join_all(deletions).await.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::{
        io,
        sync::{Arc, Mutex},
    };

    use http::{Method, Request, Response};
    use kube::client::Body;

    use super::*;

    fn job(nonce: &str) -> Value {
        let annotations = json!({"preflight.internal/chosen": json!([nonce, 1, [], []]).to_string()});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "run", "uid": "u", "annotations": annotations}})
    }

    /// What is deleted when no creation is answered, and the Job of the run's name turns out to have this nonce.
    async fn deleted(nonce: &'static str) -> Vec<String> {
        let deleted = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&deleted);
        let server = tower::service_fn(move |request: Request<Body>| {
            if request.method() == Method::DELETE {
                log.lock().unwrap().push(request.uri().path().to_owned());
            }
            std::future::ready(match *request.method() {
                Method::POST => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
                _ => Ok(Response::new(Body::from(job(nonce).to_string().into_bytes()))),
            })
        });
        let namespace = Namespace { client: kube::Client::new(server, "test"), name: "test".to_owned() };
        let workload: DynamicObject = serde_json::from_value(job("ours")).unwrap();
        let plan =
            Plan { name: "run".to_owned(), chosen: Chosen::of(&workload).unwrap(), dependents: vec![], workload };

        let error = create(&namespace, &plan.workload).await.unwrap_err();
        withdraw(&namespace, &plan, &error).await;
        deleted.lock().unwrap().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn a_workload_whose_creation_was_never_answered_is_deleted_only_if_it_is_ours() {
        assert_eq!(deleted("ours").await, ["/apis/batch/v1/namespaces/test/jobs/run"]);
        assert_eq!(deleted("theirs").await, [""; 0]);
    }
}
