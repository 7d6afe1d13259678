//! Dependencies run one way: the binary, then the roles, then `rpc` and `store`, then the pure crates.

use std::process::Command;

use serde_json::Value;

/// A crate may depend only on those of later layers. Any other crate under `services` is a role, and comes before these.
const LAYERS: [&[&str]; 5] = [
    &["agent", "image", "live"],
    &["rpc", "store", "aws", "model"],
    &["judge"],
    &["core"],
    &["shell", "proto", "prompts"],
];
const PURE: [&str; 3] = ["judge", "core", "shell"];
const IMPURE: [&str; 5] = ["tokio", "tonic", "kube", "hyper", "preflight-proto"];

/// The workspace's libraries, less `preflight-`, each with its direct dependencies other than those for tests.
fn libraries() -> Vec<(String, Vec<String>)> {
    let output =
        Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--offline", "--format-version=1"]).output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let library = |package: &Value| {
        // The test rigs are not published, and may use anything.
        package["publish"].is_null().then_some(())?;
        let dependencies = package["dependencies"].as_array()?.iter().filter(|dependency| dependency["kind"] != "dev");
        let names = dependencies.map(|dependency| dependency["name"].as_str().unwrap().to_owned());
        Some((package["name"].as_str()?.strip_prefix("preflight-")?.to_owned(), names.collect()))
    };
    metadata["packages"].as_array().unwrap().iter().filter_map(library).collect()
}

fn layer(name: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&name))
}

#[test]
fn a_crate_depends_only_on_lower_layers_and_so_no_role_on_another() {
    for (name, dependencies) in libraries() {
        for ours in dependencies.iter().filter_map(|dependency| dependency.strip_prefix("preflight-")) {
            assert!(layer(&name) < layer(ours), "{name} must not depend on {ours}");
        }
    }
}

#[test]
fn pure_crates_use_no_runtime_network_or_cluster() {
    let libraries = libraries();
    for pure in PURE {
        let (_, dependencies) = libraries.iter().find(|(name, _)| name == pure).unwrap();
        let impure = dependencies.iter().find(|dependency| IMPURE.iter().any(|family| dependency.starts_with(family)));
        assert_eq!(impure, None, "a dependency of {pure}");
    }
}
