//! A preflight runs as the operator's account, with no token, Secret or credential of the job's.

use serde_json::Value;

use super::demands;
use crate::{
    Source,
    changes::{Notes, distinct},
    expectation::Removal,
    glob,
    json::{Json, item},
    kinds::Role,
    mask::REDACTED,
    pod,
    settings::Operator,
};

const REASON: &str = "no Secret or credential goes into a preflight";

pub(super) fn remove(role: &mut Role, source: &Source, operator: &Operator, notes: &mut Notes) {
    let allowed = |reference: &Value| glob::any(&operator.policy.allow.secrets, reference["name"].text());
    let volumes = role.template["spec"]["volumes"].items().iter();
    let mounted = Vec::from_iter(volumes.filter_map(|it| source.find("ConfigMap", it["configMap"]["name"].text())));
    pod::each_container(&mut role.template, &role.path, |path, container| {
        for variable in container.items_under("env") {
            let (name, secret) = (variable["name"].text().to_owned(), &variable["valueFrom"]["secretKeyRef"]);
            if secret.is_object() && allowed(secret) {
                notes.may_vary(format!("{name} comes from a Secret, which can change"));
            } else if secret.is_object() || variable["value"] == REDACTED {
                // The name stays, since a script under `set -u` would die without it.
                let before = variable.remove("valueFrom").unwrap_or(REDACTED.into());
                *variable.slot("value") = "".into();
                notes.change(&item(&format!("{path}.env"), 0, variable), before, "", REASON);
                notes.removals.push(Removal::Credential(name));
            }
        }
        for secret in
            container["envFrom"].items().iter().map(|from| &from["secretRef"]).filter(|secret| secret.is_object())
        {
            match allowed(secret) {
                true => notes.may_vary(format!("the Secret {} can change", secret["name"].text())),
                false => notes.removals.push(Removal::Credential(secret["name"].text().to_owned())),
            }
        }
        let is_lost = |from: &Value| from["secretRef"].is_object() && !allowed(&from["secretRef"]);
        let sources = container["envFrom"].items();
        // A variable of its own would hide one from a Secret that stays.
        if sources.iter().any(is_lost) && !sources.iter().any(|from| from["secretRef"].is_object() && !is_lost(from)) {
            keep_names(container, source, &mounted, path, notes);
        }
        notes.remove_where(container, path, "envFrom", |_, from| is_lost(from).then_some(REASON));
        notes.remove_where(container, path, "env", |name, _| {
            name.starts_with("PREFLIGHT_").then_some("the checker sets these for each run")
        });
    });

    let (spec, path) = (role.template.slot("spec"), format!("{}.spec", role.path));
    let reason = "a preflight runs as the operator's account, with no token";
    notes.remove(spec, &path, &["serviceAccount"], reason);
    notes.set(spec, &path, "serviceAccountName", operator.service_account.as_str(), reason);
    notes.set(spec, &path, "automountServiceAccountToken", false, reason);
    notes.removals.push(Removal::Identity);
}

/// A Secret's keys cannot be seen, so the credentials that the container's scripts read are taken to be among them.
fn keep_names(container: &mut Value, source: &Source, mounted: &[&Value], path: &str, notes: &mut Notes) {
    let files = mounted.iter().flat_map(|map| map["data"].entries()).map(|(_, text)| text.text());
    let scripts = container["command"].texts().chain(container["args"].texts()).chain(files);
    let is_mapped = |name: &str| {
        container["envFrom"].items().iter().any(|from| {
            let map = source.find("ConfigMap", from["configMapRef"]["name"].text());
            map.zip(name.strip_prefix(from["prefix"].text())).is_some_and(|(map, key)| !map["data"][key].is_null())
        })
    };
    let unset = scripts
        .flat_map(demands::credentials_in)
        .filter(|name| container["env"].named(name).is_none() && !is_mapped(name));
    for name in distinct(unset.map(str::to_owned)) {
        pod::set_env(container, &name, &pod::literal(""));
        notes.change(&format!("{path}.env[{name}]"), "from a Secret", "", REASON);
        notes.removals.push(Removal::Credential(name));
    }
}
