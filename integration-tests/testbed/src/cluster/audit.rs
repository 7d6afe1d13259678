//! The API server's audit log, for counting requests.

use std::{collections::HashSet, fs, path::Path};

use serde_json::{Value, json};

use crate::text;

/// One request that the API server received.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    /// `get`, `list`, `watch`, `create`, `patch`, `delete` and so on.
    pub verb: String,
    /// Such as `jobs` or `pods/log`. Empty for `/version` and the like.
    pub resource: String,
    /// The path and query.
    pub uri: String,
    /// Who sent it.
    pub user: String,
    /// The response's status, once there is one.
    pub code: Option<u64>,
}

pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "None", "users": ["rig", "system:apiserver"]}, {"level": "Metadata"}],
    })
}

pub(crate) fn read(log: &Path) -> Vec<Request> {
    let mut seen = HashSet::new();
    fs::read_to_string(log)
        .unwrap_or_default()
        .lines()
        // The last line may be half written.
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|event| seen.insert(text(&event["auditID"]).to_owned()))
        .map(|event| {
            let object = &event["objectRef"];
            let resource = format!("{}/{}", text(&object["resource"]), text(&object["subresource"]));
            Request {
                verb: text(&event["verb"]).to_owned(),
                resource: resource.trim_end_matches('/').to_owned(),
                uri: text(&event["requestURI"]).to_owned(),
                user: text(&event["user"]["username"]).to_owned(),
                code: event["responseStatus"]["code"].as_u64(),
            }
        })
        .collect()
}
