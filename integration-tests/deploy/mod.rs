//! The manifests in `deploy`, on a real API server.

use preflight_proto::v1::Level;
use preflight_testbed::{Cluster, Host, Options, Pool, Script, process::eventually};

use crate::support::{Preflight, repository, testdata};

const CHECKER: &str = "system:serviceaccount:preflight-system:preflight-checker";

#[test]
fn the_checkers_account_suffices_for_hardware_runs_and_reaches_little_else() {
    let cluster = Cluster::start_with(&Options { fast: true });
    cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", "16x16"));
    cluster.kubectl(&["apply", "--kustomize", repository("deploy").to_str().unwrap()]);
    let may = |action: &str| {
        let question = format!("auth can-i --as {CHECKER} {action}");
        cluster.try_kubectl(&question.split(' ').collect::<Vec<_>>(), "").is_ok()
    };
    eventually("the roles are in force", || may("create jobs") && may("list nodes"));
    let preflight =
        Preflight::new().env("PREFLIGHT_KUBECONFIG", cluster.kubeconfig_of("preflight-system", "preflight-checker"));
    let source = testdata("maxtext-jobset.yaml");

    // A failure makes the checker delete pods that still run.
    cluster.script(|host| if host.index == 5 { Script::new().exit(1) } else { Script::new().hang() });
    preflight.derive(&source, &[]).exits(1);
    cluster.wait_until_empty();

    cluster.script(Host::healthy);
    assert_eq!(preflight.derive(&source, &[]).exits(0).verdict().level(), Level::Hardware);
    cluster.wait_until_empty();

    let requests = cluster.requests().into_iter().filter(|request| request.user == CHECKER);
    let (refused, allowed): (Vec<_>, Vec<_>) = requests.partition(|request| request.code == Some(403));
    assert!(refused.is_empty() && !allowed.is_empty(), "{refused:#?}");

    for action in [
        "get secrets",
        "create pods --subresource=exec",
        "create jobs --namespace=default",
        "get configmaps --namespace=preflight-system",
        "get pods --subresource=log --namespace=default",
        "delete pods --namespace=default",
        "patch nodes",
    ] {
        assert!(!may(action), "the checker may {action}");
    }
}
