//! A container's variables: its own, and those that GKE adds.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Surroundings;
use crate::{hardware::TPU, items, text};

pub(crate) const INDEX: &str = "batch.kubernetes.io/job-completion-index";

pub(super) fn resolve(
    pod: &Value,
    container: &Value,
    around: &Surroundings,
    address: &str,
) -> BTreeMap<String, String> {
    let mut env = BTreeMap::new();
    for source in items(&container["envFrom"]) {
        let data = around.data(source).into_iter().flat_map(|(data, _)| data);
        env.extend(data.map(|(key, value)| (format!("{}{key}", text(&source["prefix"])), value.clone())));
    }
    for variable in items(&container["env"]) {
        let source = &variable["valueFrom"];
        let value = if source.is_null() {
            Some(expand(text(&variable["value"]), &env))
        } else if let Some(path) = source["fieldRef"]["fieldPath"].as_str() {
            Some(field(pod, path, address).to_owned())
        } else {
            around.data(source).and_then(|(data, reference)| data.get(text(&reference["key"])).cloned())
        };
        env.extend(value.map(|value| (text(&variable["name"]).to_owned(), value)));
    }
    for (name, value) in webhook(pod, container, &around.job).into_iter().flatten() {
        env.entry(name.to_owned()).or_insert(value);
    }
    env
}

/// GKE tells a TPU pod of its peers only in an Indexed Job of several pods with a subdomain.
fn webhook(pod: &Value, container: &Value, job: &Value) -> Option<[(&'static str, String); 2]> {
    container["resources"]["limits"].get(TPU)?;
    let subdomain = pod["spec"]["subdomain"].as_str()?;
    let index = pod["metadata"]["annotations"][INDEX].as_str()?;
    let hosts = job["parallelism"].as_u64().filter(|hosts| *hosts > 1)?;
    let name = text(&pod["metadata"]["labels"]["job-name"]);
    let hostnames: Vec<_> = (0..hosts).map(|host| format!("{name}-{host}.{subdomain}")).collect();
    Some([("TPU_WORKER_ID", index.to_owned()), ("TPU_WORKER_HOSTNAMES", hostnames.join(","))])
}

fn field<'a>(pod: &'a Value, path: &str, address: &'a str) -> &'a str {
    let subscript = path.strip_suffix("']").and_then(|path| path.split_once("['"));
    let (path, key) = subscript.map_or((path, None), |(path, key)| (path, Some(key)));
    match path {
        "status.podIP" | "status.podIPs" => address,
        "status.hostIP" | "status.hostIPs" => "127.0.0.1",
        _ => text(path.split('.').chain(key).fold(pod, |value, key| &value[key])),
    }
}

/// Expands `$(NAME)` as Kubernetes does: an unknown name stays as it is, and `$$` is `$`.
pub(crate) fn expand(mut input: &str, env: &BTreeMap<String, String>) -> String {
    let mut output = String::new();
    while let Some((before, after)) = input.split_once('$') {
        output.push_str(before);
        if let Some((name, rest)) = after.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            output.push_str(&env.get(name).cloned().unwrap_or_else(|| format!("$({name})")));
            input = rest;
        } else {
            output.push('$');
            input = after.trim_prefix('$');
        }
    }
    output + input
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_expand_as_in_kubernetes() {
        let env = BTreeMap::from([("A".to_owned(), "$(B)".to_owned()), ("B".to_owned(), "b".to_owned())]);
        assert_eq!(expand("$(A) $(B) $(C) $$(B) $$$(B) $B $$ $(B $", &env), "$(B) b $(C) $(B) $b $B $ $(B $");
    }
}
