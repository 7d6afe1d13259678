//! A preflight runs as the operator's account, with no token, Secret or credential of the job's.

use serde_json::Value;

use crate::{
    changes::Notes,
    expectation::Removal,
    glob,
    json::{Json, item},
    kinds::Role,
    mask::REDACTED,
    pod,
    settings::Operator,
};

const REASON: &str = "no Secret or credential goes into a preflight";

pub(super) fn remove(role: &mut Role, operator: &Operator, notes: &mut Notes) {
    let allowed = |reference: &Value| glob::any(&operator.policy.allow.secrets, reference["name"].text());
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
        notes.remove_where(container, path, "envFrom", |_, from| {
            (from["secretRef"].is_object() && !allowed(&from["secretRef"])).then_some(REASON)
        });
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
