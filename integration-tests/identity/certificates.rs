//! `preflight certificates` and `preflight doctor` on an installation, and rotation under running services.

use preflight_testbed::process::eventually;
use serde_json::Value;

use super::rig::{Installation, ROLES, SYSTEM};
use crate::cli::{doctor::Findings, small};
use crate::support::assert_says;

fn results(installation: &Installation, flags: &[&str]) -> Vec<(String, String)> {
    let outcome = installation.operator.run(&[&["certificates", "-o", "json"], flags].concat()).exits(0);
    assert!(!outcome.stdout.contains("BEGIN") && !outcome.stderr.contains("BEGIN"));
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let all = report["objects"].as_array().unwrap().iter().map(|it| (text(&it["name"]), text(&it["result"])));
    all.filter(|(_, result)| result != "unchanged").collect()
}

#[test]
fn one_command_makes_the_secrets_and_running_services_follow_their_rotation() {
    let mut installation = Installation::applied();
    let kubectl = |installation: &Installation, command: &str| {
        installation.cluster.kubectl(&[&command.split(' ').collect::<Vec<_>>()[..], &["--namespace", SYSTEM]].concat())
    };
    let before = Findings::of(&installation.operator, &[], 1);
    assert_says(before.with("secrets", "problem"), &["preflight-generator-tls is missing", "preflight certificates"]);
    assert_says(before.with("preflight-redis", "problem"), &["0 of 1 pods"]);
    before.with("accounts", "ok");

    kubectl(&installation, "create secret generic preflight-redis-tls --from-literal=tls.key=theirs");
    assert_says(&installation.operator.run(&["certificates"]).exits(2).stderr, &["preflight-redis-tls", "not made"]);
    assert_eq!(kubectl(&installation, "get secrets -o name"), "secret/preflight-redis-tls\n");
    kubectl(&installation, "delete secret preflight-redis-tls");

    let made = results(&installation, &[]);
    assert!(made.len() == 9 && made.iter().all(|(_, result)| result == "created"), "{made:?}");
    let lasting = |it: &Installation| ["preflight-ca", "preflight-redis"].map(|name| it.secret(SYSTEM, name));
    let first = lasting(&installation);
    assert_eq!(results(&installation, &[]), []);
    let named = results(&installation, &["--host", "preflight.example"]);
    assert_eq!(named, [("secret/preflight-generator-tls".to_owned(), "renewed".to_owned())]);
    assert_eq!(results(&installation, &["--renew"]).len(), 6);
    assert_eq!(lasting(&installation), first);
    Findings::of(&installation.operator, &[], 1).with("secrets", "ok");

    installation.start("{}");
    let token = installation.caller("default", "ci", &["caller"]);
    let old = installation.user(&token);
    assert_says(Findings::of(&old, &[], 0).with("pools", "warning"), &["no nodes with accelerators"]);
    let viewer = installation.user(&installation.caller("default", "viewer", &["viewer"]));
    assert_says(Findings::of(&viewer, &[], 1).with("token", "problem"), &["create derivations", "preflight-caller"]);
    assert_says(Findings::of(&installation.user("wrong"), &[], 1).with("token", "problem"), &["--audience preflight"]);

    kubectl(&installation, "delete secret preflight-ca");
    assert_eq!(results(&installation, &[]).len(), 8);
    for role in ROLES {
        installation.mount(role, &installation.pods[role].files);
    }
    let new = installation.user(&token);
    eventually("the new certificates serve", || new.derive(&small(), &["--level", "static"]).code == Some(0));
    assert_says(Findings::of(&old, &[], 1).with("server", "problem"), &["certificate", "--tls-ca"]);

    kubectl(&installation, "delete rolebinding preflight-checker");
    eventually("the doctor sees the loss", || {
        Findings::of(&installation.operator, &[], 1).status("accounts") == "problem"
    });
    drop(installation.pods.remove("library").unwrap().process);
    Findings::of(&new, &[], 1).with("library", "problem");
}
