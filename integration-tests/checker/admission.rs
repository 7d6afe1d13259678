//! What is found out before any chip is taken.

use preflight_proto::v1::Level;
use preflight_testbed::Options;

use super::*;

#[test]
fn the_admitted_level_creates_nothing() {
    let (cluster, preflight) = small();
    assert_eq!(preflight.derive(&source(), &["--level", "admitted"]).exits(0).verdict().level(), Level::Admitted);
    let creations: Vec<_> = cluster.requests().into_iter().filter(|request| request.verb == "create").collect();
    assert!(
        creations.len() >= 4 && creations.iter().all(|request| request.uri.contains("dryRun=All")),
        "{creations:?}"
    );
    assert_eq!(preflight.library_files(), [""; 0]);
}

#[test]
fn a_namespace_that_would_refuse_the_pods_is_found_by_the_dry_run() {
    let (cluster, preflight) = small();
    cluster.kubectl(&["label", "namespace", cluster.namespace(), "pod-security.kubernetes.io/enforce=restricted"]);
    let derivation = fails(preflight.derive(&source(), &[]), Blame::Cluster, "POD_REFUSED");
    assert_eq!((derivation.verdict.unwrap().level(), derivation.usage.unwrap().slice_runs), (Level::Admitted, 0));
    assert_eq!(cluster.leftovers(), [""; 0]);
}

#[test]
fn a_missing_service_account_says_nothing_about_the_job() {
    let (_cluster, preflight) = small();
    is_inconclusive(
        preflight.derive(&source(), &["--service-account", "absent"]),
        Blame::Cluster,
        "NAMESPACE_NOT_READY",
    );
}

#[test]
fn a_pod_whose_image_is_changed_behind_our_back_does_not_pass() {
    let (cluster, preflight) = small();
    let changed = cluster.hold(Host::healthy);
    let running = preflight.start_derive(&source(), &[]);
    await_running(&cluster, 4);
    cluster.kubectl(&["set", "image", &format!("pod/{}", cluster.pods_run()[0].name), "main=registry.example/other"]);
    changed.open();
    is_inconclusive(running.wait(), Blame::Cluster, "POD_ALTERED");
}

#[test]
fn a_config_map_that_admission_adds_to_the_environment_may_not_decide_the_test() {
    let (cluster, preflight) = small();
    let fill = |variable: &str| {
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "site"}, "data": {variable: "a"}});
        cluster.apply(&map.to_string());
    };
    let apply = |kind: &str, spec| {
        let (version, name) = ("admissionregistration.k8s.io/v1beta1", cluster.namespace());
        cluster
            .apply(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string());
    };
    let constraints = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace()}},
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    let patch =
        "[JSONPatch{op: 'add', path: '/spec/containers/0/envFrom', value: [{'configMapRef': {'name': 'site'}}]}]";
    let mutations = json!([{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}]);
    fill("XLA_FLAGS");
    apply(
        "MutatingAdmissionPolicy",
        json!({"matchConstraints": constraints, "mutations": mutations, "reinvocationPolicy": "Never"}),
    );
    apply("MutatingAdmissionPolicyBinding", json!({"policyName": cluster.namespace()}));
    let altered = "the envFrom of container main was changed";
    eventually(altered, || preflight.derive(&source(), &["--level", "admitted"]).stdout.contains(altered));
    is_inconclusive(preflight.derive(&source(), &[]), Blame::Cluster, "POD_ALTERED");
    assert!(cluster.pods_run().is_empty());

    fill("HTTP_PROXY");
    preflight.derive(&source(), &[]).exits(0);
}

#[test]
fn rights_in_the_namespace_alone_suffice_and_one_that_is_missing_is_named() {
    let (cluster, preflight) = small();
    cluster.kubectl(&["create", "serviceaccount", "checker"]);
    let grant = |role: &str, verbs: &str, resources: &str| {
        cluster.kubectl(&["create", "role", role, "--verb", verbs, "--resource", resources]);
        let account = format!("{}:checker", cluster.namespace());
        cluster.kubectl(&["create", "rolebinding", role, "--role", role, "--serviceaccount", &account]);
    };
    grant("objects", "create,get,list,watch,patch,delete", "jobs,configmaps,services");
    grant("pods", "list,watch", "pods");
    let preflight = preflight.env("PREFLIGHT_KUBECONFIG", cluster.kubeconfig_of(cluster.namespace(), "checker"));

    let refused = is_inconclusive(preflight.derive(&source(), &[]), Blame::Cluster, "NOT_PERMITTED");
    assert!(refused.verdict.unwrap().summary.contains("pods/log"));
    assert!(cluster.pods_run().is_empty());
    grant("logs", "get", "pods/log");
    preflight.derive(&source(), &[]).exits(0);
    cluster.wait_until_empty();
}

#[test]
fn a_denial_fails_but_a_webhook_or_an_api_server_that_is_down_judges_nothing() {
    let cluster = Cluster::start_with(&Options { fast: true });
    let preflight = Preflight::new().on(&cluster);
    let admitted = || preflight.derive(&source(), &["--level", "admitted"]);
    let await_effect = |code: &str| eventually(code, || admitted().stdout.contains(code));
    let rules =
        json!([{"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]}]);
    let apply = |kind: &str, field: &str, value| {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "strict"}, field: value});
        cluster.apply(&object.to_string());
    };

    apply(
        "ValidatingAdmissionPolicy",
        "spec",
        json!({"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "false"}]}),
    );
    apply("ValidatingAdmissionPolicyBinding", "spec", json!({"policyName": "strict", "validationActions": ["Deny"]}));
    await_effect("ADMISSION_DENIED");
    fails(admitted(), Blame::Workload, "ADMISSION_DENIED");

    // Its Service does not exist, so the API server calls nothing.
    let client = json!({"service": {"namespace": cluster.namespace(), "name": "absent"}});
    let hook = json!({"name": "strict.example.com", "clientConfig": client, "rules": rules, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    apply("MutatingWebhookConfiguration", "webhooks", json!([hook]));
    await_effect("WEBHOOK_UNAVAILABLE");
    is_inconclusive(admitted(), Blame::Cluster, "WEBHOOK_UNAVAILABLE");

    cluster.stop_api_server();
    is_inconclusive(admitted(), Blame::Cluster, "CLUSTER_UNREACHABLE");
}
