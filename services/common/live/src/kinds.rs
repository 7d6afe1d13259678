//! Fetches a workload from a cluster with the caller's own rights, together with the objects that it refers to.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use preflight_core::missing_references;
use serde_json::{Value, json};

use crate::Error;

/// One version of a kind that the cluster serves.
#[derive(Clone)]
pub struct Kind {
    /// Its group, version and names.
    pub resource: ApiResource,
    namespaced: bool,
    short_names: Vec<String>,
    client: Client,
}

impl Kind {
    /// Its objects in a namespace, unless it has none.
    pub fn api(&self, namespace: &str) -> Api<DynamicObject> {
        match self.namespaced {
            true => Api::namespaced_with(self.client.clone(), namespace, &self.resource),
            false => self.everywhere(),
        }
    }

    /// Its objects in all namespaces.
    pub fn everywhere(&self) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &self.resource)
    }

    /// An object, if it exists.
    pub async fn get(&self, namespace: &str, name: &str) -> Result<Option<Value>, Error> {
        // A name from a manifest becomes part of a URL, and no object has one that would change the URL's meaning.
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
        if !name.starts_with(char::is_alphanumeric) || !name.bytes().all(is_plain) {
            return Ok(None);
        }
        let unread = |error| {
            let place = if self.namespaced { format!(" in {namespace}") } else { String::new() };
            Error::new(format!("{}/{name}{place}", self.resource.kind), error)
        };
        Ok(self.api(namespace).get_opt(name).await.map_err(unread)?.map(|object| self.document(object)))
    }

    /// One of its objects as a manifest. The items of a list do not always say what they are.
    pub fn document(&self, mut object: DynamicObject) -> Value {
        object.metadata.managed_fields = None;
        let mut document = json!(object);
        document["apiVersion"] = self.resource.api_version.as_str().into();
        document["kind"] = self.resource.kind.as_str().into();
        document
    }
}

/// What a cluster serves, in its order of preference: `job` is Kubernetes' own, and a kind's best version comes first.
pub struct Kinds(Vec<Kind>);

impl Kinds {
    /// Asks the API server.
    pub async fn discover(client: &Client) -> Result<Self, Error> {
        let (core, others) =
            tokio::try_join!(client.list_core_api_versions_aggregated(), client.list_api_groups_aggregated())
                .map_err(|error| Error::new("the cluster's kinds", error))?;
        let mut kinds = Vec::new();
        for group in core.items.into_iter().chain(others.items) {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for version in group.versions {
                let number = version.version.unwrap_or_default();
                for resource in version.resources {
                    let kind = resource.response_kind.and_then(|kind| kind.kind).unwrap_or_default();
                    let gvk = GroupVersionKind::gvk(&name, &number, &kind);
                    kinds.push(Kind {
                        resource: ApiResource::from_gvk_with_plural(&gvk, &resource.resource.unwrap_or_default()),
                        namespaced: resource.scope.as_deref() == Some("Namespaced"),
                        short_names: resource.short_names,
                        client: client.clone(),
                    });
                }
            }
        }
        Ok(Self(kinds))
    }

    /// As kubectl takes it: the kind, its plural or a short name, perhaps followed by the group.
    pub fn called(&self, text: &str) -> Option<&Kind> {
        self.0.iter().find(|served| {
            let ApiResource { kind, plural, group, .. } = &served.resource;
            let (name, qualifier) = text.split_once('.').unwrap_or((text, group));
            qualifier == group
                && [kind, plural].into_iter().chain(&served.short_names).any(|own| own.eq_ignore_ascii_case(name))
        })
    }

    /// The best version of a kind.
    pub fn find(&self, group: &str, kind: &str) -> Option<&Kind> {
        self.0.iter().find(|served| served.resource.group == group && served.resource.kind == kind)
    }

    /// The workload, followed by the ConfigMaps and runtimes that it refers to.
    pub async fn bundle(&self, workload: Value) -> Result<Vec<Value>, Error> {
        let namespace = workload["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
        // A runtime may itself refer to ConfigMaps. Whether one that is absent matters is for the rules to say.
        let (mut objects, mut tried) = (vec![workload], Vec::new());
        while let Some(reference) = missing_references(&objects).into_iter().find(|missing| !tried.contains(missing)) {
            if let Some(served) = self.find(group_of(&reference.api_version), &reference.kind) {
                objects.extend(served.get(&namespace, &reference.name).await?);
            }
            tried.push(reference);
        }
        Ok(objects)
    }
}

/// The group in an `apiVersion`. That of `v1` is empty.
pub fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}
