//! Runs docs/clients.md.

use std::os::unix::fs::symlink;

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
    let path = format!(
        "{}/bin:{}",
        tools::environment("grpc").display(),
        tools::path_with(&["kubectl", "grpcurl", "jq"]).display()
    );
    let server = installation.pods["generator"].url.replace("https://127.0.0.1", "localhost");
    let user = user.env("SERVER", server).env("KUBECONFIG", installation.cluster.kubeconfig());

    let mut printed = String::new();
    for (language, text) in page::blocks(&markdown) {
        if language == "python" {
            user.file("client/derive.py", text);
        }
        // The generator is here already, and so are the packages.
        if language != "sh" || text.contains("port-forward") || text.contains("pip install") {
            continue;
        }
        let ended = user.shell(text, path.as_ref());
        printed += &ended.stdout;
        assert_eq!(ended.code, Some(0), "{text}\n{printed}\n{}", ended.stderr);
        if text.contains("create rolebinding") {
            installation.wait_for_right("default:ci", "create", "preflight.internal", "derivations");
        }
    }
    assert_says(&printed, &["No problem was found", "\ntrue\n", "OUTCOME_PASS LEVEL_HARDWARE"]);
    assert_eq!(installation.cluster.pods_run().len(), 64);
}
