//! Where a pod runs, and the objects that it refers to.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::containers;
use crate::{cluster::api::Api, items, text};

pub(crate) enum Site {
    Cluster(Api),
    /// With no cluster: the objects that would be in one.
    Local(Vec<Value>),
}

/// What a pod needs from its site.
#[derive(Clone)]
pub(crate) struct Surroundings {
    pub node_labels: Value,
    /// The spec of the Job that owns the pod, or null.
    pub job: Value,
    /// A headless Service gives the pod a name.
    pub named: bool,
    /// The data of ConfigMaps and Secrets, by kind and name.
    data: BTreeMap<(&'static str, String), BTreeMap<String, String>>,
}

/// A ConfigMap or Secret that a pod cannot start without.
pub(crate) struct Missing {
    pub volume: Option<String>,
    pub message: String,
}

impl Site {
    async fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        match self {
            _ if name.is_empty() => None,
            Site::Local(objects) => {
                objects.iter().find(|o| o["kind"] == kind && o["metadata"]["name"] == name).cloned()
            }
            Site::Cluster(api) => {
                let path = match kind {
                    "Node" => format!("/api/v1/nodes/{name}"),
                    "Job" => format!("/apis/batch/v1/namespaces/{namespace}/jobs/{name}"),
                    _ => format!("/api/v1/namespaces/{namespace}/{}s/{name}", kind.to_lowercase()),
                };
                api.get(&path).await
            }
        }
    }

    pub async fn surroundings(&self, pod: &Value) -> Result<Surroundings, Missing> {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let namespace = text(&metadata["namespace"]);
        let owner = items(&metadata["ownerReferences"]).iter().find(|owner| owner["kind"] == "Job");
        let (node, job, service) = tokio::join!(
            self.get("Node", namespace, text(&spec["nodeName"])),
            self.get("Job", namespace, owner.map_or("", |owner| text(&owner["name"]))),
            self.get("Service", namespace, text(&spec["subdomain"])),
        );
        let mut data = BTreeMap::new();
        for (kind, reference, volume) in references(pod) {
            let name = name_in(reference);
            match self.get(kind, namespace, name).await {
                Some(object) => drop(data.insert((kind, name.to_owned()), data_of(kind, object))),
                None if reference["optional"] == true => {}
                None => {
                    let message = format!("{} {name:?} not found", kind.to_lowercase());
                    return Err(Missing { volume: volume.map(str::to_owned), message });
                }
            }
        }
        Ok(Surroundings {
            node_labels: node.unwrap_or_default()["metadata"]["labels"].take(),
            job: job.unwrap_or_default()["spec"].take(),
            named: service.is_some_and(|service| is_headless_for(&service["spec"], &metadata["labels"])),
            data,
        })
    }
}

impl Surroundings {
    /// The data behind a volume, `envFrom` or `valueFrom`, and the reference itself.
    pub fn data<'a>(&self, source: &'a Value) -> Option<(&BTreeMap<String, String>, &'a Value)> {
        let (kind, reference) = reference_in(source)?;
        Some((self.data.get(&(kind, name_in(reference).to_owned()))?, reference))
    }
}

fn references(pod: &Value) -> Vec<(&'static str, &Value, Option<&str>)> {
    let volumes = items(&pod["spec"]["volumes"]).iter().map(|volume| (volume, volume["name"].as_str()));
    let variables = containers(pod)
        .flat_map(|spec| items(&spec["envFrom"]).iter().chain(items(&spec["env"]).iter().map(|env| &env["valueFrom"])));
    let sources = volumes.chain(variables.map(|source| (source, None)));
    sources.filter_map(|(source, volume)| reference_in(source).map(|(kind, to)| (kind, to, volume))).collect()
}

fn reference_in(source: &Value) -> Option<(&'static str, &Value)> {
    source.as_object()?.iter().find_map(|(key, reference)| match key.as_str() {
        "configMap" | "configMapRef" | "configMapKeyRef" => Some(("ConfigMap", reference)),
        "secret" | "secretRef" | "secretKeyRef" => Some(("Secret", reference)),
        _ => None,
    })
}

fn name_in(reference: &Value) -> &str {
    reference["secretName"].as_str().unwrap_or(text(&reference["name"]))
}

fn data_of(kind: &str, mut object: Value) -> BTreeMap<String, String> {
    if kind == "ConfigMap" {
        return serde_json::from_value(object["data"].take()).unwrap_or_default();
    }
    let secret: Secret = serde_json::from_value(json!({"data": object["data"]})).unwrap();
    secret
        .data
        .into_iter()
        .flatten()
        .map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes.0).into_owned()))
        .collect()
}

fn is_headless_for(service: &Value, labels: &Value) -> bool {
    let selects = |selector: &serde_json::Map<_, _>| selector.iter().all(|(key, value)| labels[key] == *value);
    service["clusterIP"] == "None" && service["selector"].as_object().is_some_and(selects)
}
