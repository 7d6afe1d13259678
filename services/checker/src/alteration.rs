//! Finds what a webhook has done to a pod that would change the test.

use preflight_core::{
    expectation::{Duty, Expectation},
    json::Json,
};
use serde_json::{Value, json};

use crate::spec::{containers, holds_chips};

/// How a pod's spec differs from its template in what it runs. It may have gained `harmless` entries of `envFrom`.
pub(crate) fn find(
    kind: &str,
    role: &str,
    template: &Value,
    spec: &Value,
    expected: &Expectation,
    harmless: &[Value],
) -> Option<String> {
    // Ray's and MPI's operators write their servers' commands and add to the environment. Job controllers do not.
    let verbatim = matches!(kind, "Job" | "JobSet");
    let duties = expected.roles.iter().filter(|it| it.name == role).flat_map(|role| &role.containers);
    let trains = |name| duties.clone().any(|it| it.name == name && matches!(it.duty, Duty::Train { .. }));

    let changed = containers(&template["spec"]).find_map(|planned| {
        let name = planned["name"].text();
        let Some(actual) = containers(spec).find(|actual| actual["name"] == name) else {
            return Some(format!("container {name} was removed"));
        };
        let fixed = verbatim || trains(name) && planned.get("command").is_some();
        let field =
            ["command", "args"].into_iter().find(|field| fixed && planned[field].items() != actual[field].items());
        let field =
            field.or((fixed && planned["workingDir"].text() != actual["workingDir"].text()).then_some("workingDir"));
        let field = (planned["image"] != actual["image"]).then_some("image").or(field);
        // Under Ray, MPI and Pathways, the servers that hold the chips do the trainer's work.
        let computes = trains(name) || holds_chips(&json!({"containers": [planned]}));
        let field = field.or_else(|| changed_variable(planned, actual, verbatim, computes));
        let field = field.or((computes && !has_same_sources(planned, actual, harmless)).then_some("envFrom"))?;
        Some(format!("the {field} of container {name} was changed"))
    });
    changed.or_else(|| {
        let kept = |planned: &Value, actual: &Value| {
            actual["name"] == planned["name"] && actual["configMap"]["name"] == planned["configMap"]["name"]
        };
        let mut mounted = template["spec"]["volumes"].items().iter().filter(|volume| volume.get("configMap").is_some());
        let swapped = mounted.find(|planned| !spec["volumes"].items().iter().any(|actual| kept(planned, actual)))?;
        Some(format!("volume {} was changed", swapped["name"].text()))
    })
}

/// A variable that is not as planned: any planned one where the pod is made `verbatim`, and any that decides what is
/// tested where the container `computes`. Those that GKE's webhook sets for a slice are its to change.
fn changed_variable<'a>(planned: &'a Value, actual: &'a Value, verbatim: bool, computes: bool) -> Option<&'a str> {
    let last = |container: &'a Value, name| {
        let variable = container["env"].items().iter().rfind(|it| it["name"] == name)?;
        Some((variable["value"].text(), variable["valueFrom"].is_object(), &variable["valueFrom"]["configMapKeyRef"]))
    };
    let names = |container: &'a Value| container["env"].items().iter().map(|variable| variable["name"].text());
    let ours = names(planned).filter(|name| verbatim && !name.starts_with("TPU_") && !name.starts_with("MEGASCALE_"));
    let deciding = names(planned).chain(names(actual)).filter(|name| computes && decides_the_test(name));
    ours.chain(deciding).find(|name| last(planned, *name) != last(actual, *name))
}

/// Whether two containers take variables from the same ConfigMaps and Secrets in the same order, but for harmless ones.
fn has_same_sources(planned: &Value, actual: &Value, harmless: &[Value]) -> bool {
    let [planned, actual] = [planned, actual].map(|container| {
        let sources = container["envFrom"].items().iter().filter(|source| !harmless.contains(source));
        sources.map(|source| (&source["configMapRef"]["name"], &source["secretRef"]["name"], source["prefix"].text()))
    });
    planned.eq(actual)
}

/// The entries of `envFrom` that name a ConfigMap which the template does not, each with that name.
pub(crate) fn added_config_maps<'a>(
    template: &'a Value,
    spec: &'a Value,
) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let named = |spec: &'a Value| {
        let sources = containers(spec).flat_map(|container| container["envFrom"].items());
        sources.filter_map(|source| Some((source["configMapRef"]["name"].as_str()?, source)))
    };
    named(spec).filter(move |(name, _)| named(&template["spec"]).all(|(planned, _)| planned != *name))
}

/// Whether an entry of `envFrom` sets no variable that decides the test, given its ConfigMap if that exists.
pub(crate) fn is_harmless(source: &Value, config_map: Option<&Value>) -> bool {
    let decides = |key| decides_the_test(&format!("{}{key}", source["prefix"].text()));
    config_map
        .map_or(source["configMapRef"]["optional"] == true, |map| !map["data"].entries().any(|(key, _)| decides(key)))
}

/// Whether a variable chooses the compiler's flags, the platform, the code, MaxText's settings or the launcher's.
fn decides_the_test(name: &str) -> bool {
    // KubeRay sets the first on its submitter.
    let harmless = ["PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONFAULTHANDLER", "PYTHONIOENCODING"];
    ["XLA_FLAGS", "LIBTPU_INIT_ARGS", "JAX_PLATFORMS", "LD_PRELOAD"].contains(&name)
        || ["PYTHON", "M_", "PREFLIGHT_"].iter().any(|prefix| name.starts_with(prefix)) && !harmless.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(variables: &[(&str, &str)]) -> Value {
        json!({"env": variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<_>>()})
    }

    #[test]
    fn a_variable_that_decides_the_test_may_not_be_added_changed_or_removed_in_a_trainer_of_any_kind() {
        for name in
            ["XLA_FLAGS", "LIBTPU_INIT_ARGS", "JAX_PLATFORMS", "PYTHONPATH", "LD_PRELOAD", "M_STEPS", "PREFLIGHT_SALT"]
        {
            let (none, one, other) =
                (container(&[]), container(&[(name, "a")]), container(&[(name, "a"), (name, "b")]));
            let (empty, referred) = (container(&[(name, "")]), json!({"env": [{"name": name, "valueFrom": {}}]}));
            for (planned, actual) in [(&none, &one), (&one, &other), (&one, &none), (&empty, &referred)] {
                for verbatim in [true, false] {
                    assert_eq!(changed_variable(planned, actual, verbatim, true), Some(name));
                }
            }
            assert_eq!(changed_variable(&one, &one, true, true), None);
            assert_eq!(changed_variable(&none, &one, true, false), None);
        }
    }

    #[test]
    fn a_variable_that_decides_the_test_may_not_come_from_another_key() {
        let from =
            |key| json!({"env": [{"name": "XLA_FLAGS", "valueFrom": {"configMapKeyRef": {"name": "a", "key": key}}}]});
        assert_eq!(changed_variable(&from("one"), &from("one"), true, true), None);
        assert_eq!(changed_variable(&from("one"), &from("other"), true, true), Some("XLA_FLAGS"));
    }

    #[test]
    fn only_a_source_that_is_known_to_be_harmless_may_be_added() {
        let [own, proxy] = ["own", "proxy"].map(|name| json!({"configMapRef": {"name": name}}));
        let (secret, prefixed) =
            (json!({"secretRef": {"name": "own"}}), json!({"configMapRef": {"name": "own"}, "prefix": "M_"}));
        let is_same =
            |actual, harmless| has_same_sources(&json!({"envFrom": [own]}), &json!({"envFrom": actual}), harmless);
        let cleared = std::slice::from_ref(&proxy);
        assert!(is_same(json!([own]), &[]) && is_same(json!([proxy, own]), cleared));
        assert!(!is_same(json!([own, proxy]), &[]));
        for altered in [json!([]), json!([secret]), json!([own, secret]), json!([prefixed])] {
            assert!(!is_same(altered, cleared));
        }
    }

    #[test]
    fn a_config_map_is_harmless_by_the_names_that_it_would_give() {
        let holding = |key: &str| json!({"data": {"HTTP_PROXY": "a", key: "b"}});
        assert!(is_harmless(&json!({}), Some(&holding("FLAGS"))));
        assert!(!is_harmless(&json!({}), Some(&holding("XLA_FLAGS"))));
        assert!(!is_harmless(&json!({"prefix": "XLA_"}), Some(&holding("FLAGS"))));
        assert!(is_harmless(&json!({"configMapRef": {"optional": true}}), None) && !is_harmless(&json!({}), None));
    }

    #[test]
    fn harmless_variables_may_be_added() {
        let added = ["TPU_WORKER_ID", "MEGASCALE_PORT", "PYTHONUNBUFFERED", "MASTER_ADDR", "JOB_COMPLETION_INDEX"];
        let (planned, actual) = (container(&[("TPU_WORKER_ID", "0")]), container(&added.map(|name| (name, "1"))));
        assert_eq!(changed_variable(&planned, &actual, true, true), None);
    }
}
