//! The server-side dry run: every refusal that can be had without chips.

use futures::future::join_all;
use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject, LogParams, PostParams},
};
use preflight_core::expectation::Expectation;
use preflight_judge::Cause;
use preflight_live::{code, explain};
use serde_json::{Value, json};

use crate::{
    alteration,
    api::{self, Namespace},
    objects::Plan,
};

/// Why a run cannot go on, and the details.
pub(crate) type Stop = (Cause, String);

/// The object as the API server would store it.
pub(crate) async fn dry_run(namespace: &Namespace, object: &DynamicObject) -> kube::Result<DynamicObject> {
    let (api, params) = (namespace.api_of(object), PostParams { dry_run: true, ..PostParams::default() });
    api::call(api::BRIEFLY, || api.create(&params, object)).await
}

/// Tries the run's objects, and a pod of each role. Returns the harmless entries that webhooks add to `envFrom`.
pub(crate) async fn admit(namespace: &Namespace, plan: &Plan, expected: &Expectation) -> Result<Vec<Value>, Stop> {
    let objects = join_all([&plan.workload].into_iter().chain(&plan.dependents).map(async |object| {
        match dry_run(namespace, object).await {
            // Admission comes before the check of the name, which is for the submission to deal with.
            Err(error) if code(&error) != Some(409) => Err(api::obstacle(&error, expected)),
            _ => Ok(()),
        }
    }));
    let templates = plan.templates();
    let pods = join_all(templates.iter().map(|(role, template)| admit_pod(namespace, plan, role, template, expected)));
    let (objects, pods) = tokio::join!(objects, pods);
    Result::<(), _>::from_iter(objects)?;
    Ok(Result::<Vec<_>, _>::from_iter(pods)?.concat())
}

/// A namespace may accept a Job and then refuse every pod of it.
async fn admit_pod(
    namespace: &Namespace,
    plan: &Plan,
    role: &str,
    template: &Value,
    expected: &Expectation,
) -> Result<Vec<Value>, Stop> {
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
    pod["metadata"]["name"] = format!("{}-trial", plan.name).into();
    // Some policies refuse pods that no controller owns.
    pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": plan.name, "uid": plan.chosen.nonce, "controller": true}]);
    let Ok(pod) = serde_json::from_value(pod) else { return Ok(Vec::new()) };
    let error = match dry_run(namespace, &pod).await {
        Ok(admitted) => {
            let spec = &admitted.data["spec"];
            let harmless =
                harmless_sources(namespace, template, spec).await.map_err(|it| api::obstacle(&it, expected))?;
            let change = alteration::find(plan.kind(), role, template, spec, expected, &harmless);
            return change.map_or(Ok(harmless), |change| Err((Cause::PodAltered, change)));
        }
        Err(error) => error,
    };
    // A controller fills in what a template lacks, and has the right to create pods, which we may not.
    let completed_by_controller = plan.kind() != "Job" && code(&error) == Some(422);
    match api::obstacle(&error, expected) {
        (Cause::NotPermitted | Cause::QuotaInUse, _) => Ok(Vec::new()),
        _ if completed_by_controller => Ok(Vec::new()),
        stop => Err(stop),
    }
}

/// No Secret is among them, since the checker may read none.
async fn harmless_sources(namespace: &Namespace, template: &Value, spec: &Value) -> kube::Result<Vec<Value>> {
    let (config_maps, mut harmless) = (namespace.api("v1", "ConfigMap"), Vec::new());
    for (name, source) in Vec::from_iter(alteration::added_config_maps(template, spec)) {
        let found = api::call(api::BRIEFLY, || config_maps.get_opt(name)).await?;
        if alteration::is_harmless(source, found.as_ref().map(|map| &map.data)) {
            harmless.push(source.clone());
        }
    }
    Ok(harmless)
}

/// Finds out beforehand that the run could be read and removed. Asking about what is not there costs nothing.
pub(crate) async fn check_rights(namespace: &Namespace, plan: &Plan) -> Result<(), Stop> {
    let name = format!("{}-trial", plan.workload.name_any());
    let (pods, workloads) = (namespace.logs(), namespace.api_of(&plan.workload));
    let (log, delete) = (LogParams::default(), DeleteParams::default().dry_run());
    let (log, delete) =
        tokio::join!(api::bounded(pods.logs(&name, &log)), api::bounded(workloads.delete(&name, &delete)));
    match log.err().into_iter().chain(delete.err()).find(|error| code(error) == Some(403)) {
        Some(error) => Err((Cause::NotPermitted, explain(&error))),
        None => Ok(()),
    }
}
