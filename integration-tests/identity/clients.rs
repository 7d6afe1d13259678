//! Runs docs/clients.md.

use std::{env, os::unix::fs::symlink, path::PathBuf, process::Command};

use preflight_testbed::tools;

use super::rig::Installation;
use crate::support::{Preflight, assert_says, page, repository};

#[test]
fn the_examples_of_the_client_page_get_their_verdicts() {
    let installation = Installation::running("16x16", "{}");
    let (user, markdown) = (Preflight::new(), page::read("docs/clients.md"));
    for folder in ["proto", "testdata"] {
        symlink(repository(folder), user.home().join(folder)).unwrap();
    }
    let binary = PathBuf::from(user.command(&[]).get_program());
    let own = [binary.parent().unwrap().to_owned(), tools::environment("grpc").join("bin")];
    let path =
        env::join_paths(own.into_iter().chain(env::split_paths(&tools::path_with(&["kubectl", "grpcurl", "jq"]))));
    let server = installation.pods["generator"].url.replace("https://127.0.0.1", "localhost");

    let mut printed = String::new();
    for (language, text) in page::blocks(&markdown) {
        if language == "python" {
            user.file("client/derive.py", text);
        }
        // The generator is here already, and so are the packages.
        if language != "sh" || text.contains("port-forward") || text.contains("pip install") {
            continue;
        }
        let mut shell = Command::new("bash");
        shell.args(["-eo", "pipefail", "-c", text]).current_dir(user.home()).env_clear().env("HOME", user.home());
        shell
            .env("PATH", path.as_ref().unwrap())
            .env("SERVER", &server)
            .env("KUBECONFIG", installation.cluster.kubeconfig());
        let output = shell.output().unwrap();
        printed += &String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{text}\n{printed}\n{}", String::from_utf8_lossy(&output.stderr));
        if text.contains("create rolebinding") {
            installation.wait_for_right("default:ci", "create", "preflight.internal", "derivations");
        }
    }
    assert_says(&printed, &["No problem was found", "\ntrue\n", "OUTCOME_PASS LEVEL_HARDWARE"]);
    assert_eq!(installation.cluster.pods_run().len(), 64);
}
