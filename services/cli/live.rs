//! Fetches a workload from a cluster with the user's own rights, together with the objects that it refers to.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};
use preflight_core::{Reference, missing_references, yaml};
use preflight_rpc::status::root_cause;
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    flags,
};

/// One version of a kind that the cluster serves.
struct Kind {
    resource: ApiResource,
    namespaced: bool,
    short_names: Vec<String>,
}

impl Kind {
    /// As kubectl takes it: the kind, its plural or a short name, perhaps followed by the group.
    fn is_called(&self, text: &str) -> bool {
        let ApiResource { kind, plural, group, .. } = &self.resource;
        let (name, qualifier) = text.split_once('.').unwrap_or((text, group));
        qualifier == group
            && [kind, plural].into_iter().chain(&self.short_names).any(|own| own.eq_ignore_ascii_case(name))
    }

    fn is_meant_by(&self, reference: &Reference) -> bool {
        let group = reference.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        self.resource.kind == reference.kind && self.resource.group == group
    }

    async fn get(&self, client: &Client, namespace: &str, name: &str) -> Result<Option<Value>> {
        let api: Api<DynamicObject> = match self.namespaced {
            true => Api::namespaced_with(client.clone(), namespace, &self.resource),
            false => Api::all_with(client.clone(), &self.resource),
        };
        let kind = &self.resource.kind;
        let object =
            api.get_opt(name).await.map_err(|error| unable(&format!("{kind}/{name} in {namespace}"), &error))?;
        Ok(object.map(|mut object| {
            object.metadata.managed_fields = None;
            json!(object)
        }))
    }
}

/// The workload and what it refers to, as YAML documents.
pub async fn bundle(client: &Client, namespace: &str, kind: &str, name: &str) -> Result<String> {
    let kinds = discover(client).await.map_err(|error| unable("the cluster's kinds", &error))?;
    let served = kinds.iter().find(|served| served.is_called(kind));
    let served = served.ok_or_else(|| {
        Failure::usage(format!("{kind}/{name}: there is no such file, and the cluster has no kind {kind}"))
    })?;
    let workload = served.get(client, namespace, name).await?.ok_or_else(|| {
        Failure::usage(format!("{kind}/{name} is not in namespace {namespace}; --source-namespace names another"))
    })?;

    // A runtime may itself refer to ConfigMaps. Whether one that is absent matters is for the rules to say.
    let (mut objects, mut tried) = (vec![workload], Vec::new());
    while let Some(reference) = missing_references(&objects).into_iter().find(|missing| !tried.contains(missing)) {
        if let Some(served) = kinds.iter().find(|served| served.is_meant_by(&reference))
            && flags::subdomain(&reference.name).is_ok()
        {
            objects.extend(served.get(client, namespace, &reference.name).await?);
        }
        tried.push(reference);
    }
    Ok(yaml::write(&objects))
}

/// In the server's order of preference, so that `job` is Kubernetes' own and each kind's best version comes first.
async fn discover(client: &Client) -> kube::Result<Vec<Kind>> {
    let (core, others) =
        tokio::try_join!(client.list_core_api_versions_aggregated(), client.list_api_groups_aggregated())?;
    let mut kinds = Vec::new();
    for group in core.items.into_iter().chain(others.items) {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for version in group.versions {
            let number = version.version.unwrap_or_default();
            for resource in version.resources {
                let kind = resource.response_kind.and_then(|kind| kind.kind).unwrap_or_default();
                let gvk = kube::api::GroupVersionKind::gvk(&name, &number, &kind);
                kinds.push(Kind {
                    resource: ApiResource::from_gvk_with_plural(&gvk, &resource.resource.unwrap_or_default()),
                    namespaced: resource.scope.as_deref() == Some("Namespaced"),
                    short_names: resource.short_names,
                });
            }
        }
    }
    Ok(kinds)
}

fn unable(what: &str, error: &kube::Error) -> Failure {
    let cause = if let kube::Error::Api(status) = error { status.message.clone() } else { root_cause(error) };
    Failure::unable(format!("cannot read {what}: {cause}"))
}
