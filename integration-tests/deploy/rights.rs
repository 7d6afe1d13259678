//! What each account can do in Kubernetes, asked with its own token.

use preflight_proto::v1::Level;
use preflight_testbed::{Host, Pool, Script, process::eventually};

use super::installed;
use crate::support::{Preflight, repository, testdata};

const GENERATOR: (&str, &str) = ("preflight-system", "preflight-generator");
const CHECKER: (&str, &str) = ("preflight-system", "preflight-checker");
const LIBRARY: (&str, &str) = ("preflight-system", "preflight-library");
const EXECUTOR: (&str, &str) = ("preflight-sandbox", "preflight-sandbox-executor");
const CONTROLLER: (&str, &str) = ("preflight-system", "preflight-controller");
const TEST_POD: (&str, &str) = ("test-preflight", "default");

/// Each action with all who may take it. The namespace is `test-preflight` unless one is named.
const ACTIONS: &[(&str, &[(&str, &str)])] = &[
    ("create tokenreviews", &[GENERATOR, CHECKER, LIBRARY, EXECUTOR]),
    ("list nodes", &[CHECKER, EXECUTOR]),
    ("get pods --subresource=log", &[CHECKER, EXECUTOR]),
    ("create jobs", &[CHECKER]),
    ("delete pods", &[CHECKER]),
    ("get configmaps", &[CHECKER, CONTROLLER]),
    ("list jobs --namespace=default", &[CONTROLLER]),
    ("patch jobs --namespace=default", &[]),
    ("list pods --namespace=default", &[CHECKER]),
    ("get secrets", &[]),
    ("get secrets --namespace=preflight-system", &[]),
    ("create pods --subresource=exec", &[]),
    ("create pods --namespace=preflight-system", &[]),
    ("create pods --namespace=preflight-sandbox", &[]),
    ("create jobs --namespace=default", &[]),
    ("delete pods --namespace=default", &[]),
    ("get pods --subresource=log --namespace=default", &[]),
    ("create serviceaccounts --subresource=token --namespace=preflight-system", &[]),
    ("create rolebindings", &[]),
    ("delete networkpolicies", &[]),
    ("update resourcequotas", &[]),
    ("patch nodes", &[]),
    ("get nodes --subresource=proxy", &[]),
];

#[test]
fn each_account_can_do_its_own_work_and_no_other() {
    let cluster = installed("overlays/controller");
    for account in [GENERATOR, CHECKER, LIBRARY, EXECUTOR, CONTROLLER, TEST_POD] {
        let kubeconfig = cluster.kubeconfig_of(account.0, account.1);
        let may = |action: &str| {
            let question = ["--kubeconfig", kubeconfig.to_str().unwrap(), "auth", "can-i"].into_iter();
            cluster.try_kubectl(&question.chain(action.split(' ')).collect::<Vec<_>>(), "").is_ok()
        };
        // The grants come first, so every binding is in force by the time of the refusals.
        for (action, _) in ACTIONS.iter().filter(|(_, who)| who.contains(&account)) {
            eventually(&format!("{account:?} may {action}"), || may(action));
        }
        for (action, _) in ACTIONS.iter().filter(|(_, who)| !who.contains(&account)) {
            assert!(!may(action), "{account:?} may {action}");
        }
        let secrets = ["--kubeconfig", kubeconfig.to_str().unwrap(), "get", "secrets", "--namespace=preflight-system"];
        let refusal = cluster.try_kubectl(&secrets, "").unwrap_err();
        assert!(refusal.contains("Forbidden") && refusal.contains(account.1), "{refusal}");
    }
}

#[test]
fn the_checkers_account_suffices_for_hardware_runs() {
    let cluster = installed(".");
    cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", "16x16"));
    let user = format!("system:serviceaccount:{}:{}", CHECKER.0, CHECKER.1);
    let may = |verb, resource| cluster.try_kubectl(&["auth", "can-i", "--as", &user, verb, resource], "").is_ok();
    eventually("the roles are in force", || may("create", "jobs") && may("list", "nodes"));
    let preflight = Preflight::new()
        .env("PREFLIGHT_KUBECONFIG", cluster.kubeconfig_of(CHECKER.0, CHECKER.1))
        .env("PREFLIGHT_CLUSTER_POLICY", repository("deploy/base/policy.yaml"));
    let source = testdata("maxtext-jobset.yaml");

    // A failure makes the checker delete pods that still run.
    cluster.script(|host| if host.index == 5 { Script::new().exit(1) } else { Script::new().hang() });
    preflight.derive(&source, &[]).exits(1);
    cluster.wait_until_empty();

    cluster.script(Host::healthy);
    assert_eq!(preflight.derive(&source, &[]).exits(0).verdict().level(), Level::Hardware);
    cluster.wait_until_empty();

    let requests = cluster.requests().into_iter().filter(|request| request.user == user);
    let (refused, allowed): (Vec<_>, Vec<_>) = requests.partition(|request| request.code == Some(403));
    assert!(refused.is_empty() && !allowed.is_empty(), "{refused:#?}");
}
