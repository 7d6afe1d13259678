//! Calls to the API server: bounded in time, and repeated where the server never answered.

use std::{io, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Preconditions},
};
use preflight_core::expectation::Expectation;
use preflight_judge::{Cause, judge_refusal};
use preflight_live::{code, explain};

/// An admission webhook may take 30 s.
const CALL_LIMIT: Duration = Duration::from_secs(40);
/// For calls made before anything is at stake.
pub(crate) const BRIEFLY: Duration = Duration::from_secs(2);
/// Long enough for an API server to restart.
pub(crate) const PATIENTLY: Duration = Duration::from_secs(90);

/// The namespace, as one identity sees it.
#[derive(Clone)]
pub(crate) struct Namespace {
    pub client: Client,
    pub name: String,
}

impl Namespace {
    /// The objects of one kind.
    pub(crate) fn api(&self, api_version: &str, kind: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.name, &resource(api_version, kind))
    }

    /// The objects of this one's kind.
    pub(crate) fn api_of(&self, object: &DynamicObject) -> Api<DynamicObject> {
        let types = object.types.clone().unwrap_or_default();
        self.api(&types.api_version, &types.kind)
    }

    pub(crate) fn pods(&self) -> Api<DynamicObject> {
        self.api("v1", "Pod")
    }

    /// The pods again, since only their own type has logs.
    pub(crate) fn logs(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.name)
    }
}

/// The plural of every kind that a preflight holds is regular, so no discovery is needed.
pub(crate) fn resource(api_version: &str, kind: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// What a failed call means for a run, and the error in words.
pub(crate) fn obstacle(error: &kube::Error, expected: &Expectation) -> (Cause, String) {
    let message = explain(error);
    (code(error).map_or(Cause::ClusterUnreachable, |status| judge_refusal(status, &message, expected)), message)
}

/// Gives up on a call that hangs.
pub(crate) async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    within(CALL_LIMIT, call).await
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let late = |_| kube::Error::Service(io::Error::new(io::ErrorKind::TimedOut, "no answer in time").into());
    tokio::time::timeout(limit, work).await.map_err(late)?
}

/// Makes a call that is safe to repeat. kube has already retried 429, 503 and 504.
pub(crate) async fn call<T, F>(patience: Duration, mut call: impl FnMut() -> F) -> kube::Result<T>
where
    F: Future<Output = kube::Result<T>>,
{
    let began = tokio::time::Instant::now();
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(1))
        .without_max_times();
    let passing = |error: &kube::Error| code(error).is_none_or(|status| status >= 500) && began.elapsed() < patience;
    (|| bounded(call())).retry(backoff).when(passing).await
}

/// Deletes this very object, and not another that has since taken its name. Its dependents follow behind.
pub(crate) async fn delete(api: &Api<DynamicObject>, name: &str, uid: Option<String>) -> kube::Result<()> {
    let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
    match call(PATIENTLY, || api.delete(name, &params)).await {
        Err(error) if !matches!(code(&error), Some(404 | 409)) => Err(error),
        _ => Ok(()),
    }
}
