//! Any folder of manifests: each preflight that comes of it must be one that a real API server accepts.

use std::{env, fs, path::Path};

use preflight_proto::v1::Level;
use preflight_testbed::{Cluster, process, skip};

use crate::support::{Preflight, repository};

/// How many preflights were accepted. Kinds other than Job need their CRDs, and are passed over without them.
fn admit_all(folder: &Path, cluster: &Cluster, kinds: &[&str]) -> usize {
    let preflight = Preflight::new().on(cluster).env("PREFLIGHT_SCRATCH_LOCATION", "gs://scratch");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut accepted = 0;
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "yaml")) {
        let file = file.to_str().unwrap();
        let manifest = preflight.run(&["derive", file, "--level", "static", "-o", "yaml"]).stdout;
        if kinds.iter().any(|kind| manifest.contains(&format!("\nkind: {kind}\n"))) {
            let verdict = preflight.run(&["derive", file, "--level", "admitted", "-o", "json"]).exits(0).verdict();
            assert_eq!(verdict.level(), Level::Admitted, "{file}");
            let created =
                cluster.try_kubectl(&["create", "--dry-run=server", "--validate=strict", "-f", "-"], &manifest);
            assert!(created.is_ok(), "{file}: {created:?}");
            accepted += 1;
        }
    }
    accepted
}

#[test]
fn the_api_server_and_kubectl_accept_the_samples_preflight() {
    assert_eq!(admit_all(&repository("testdata"), &Cluster::shared(), &["Job"]), 1);
}

#[test]
#[ignore = "slow"]
fn the_api_server_and_kubectl_accept_every_preflight_of_a_corpus() {
    let Some(folder) = env::var_os("PREFLIGHT_TEST_CORPUS") else {
        return skip::report("a folder of manifests in PREFLIGHT_TEST_CORPUS");
    };
    let cluster = Cluster::start();
    let mut kinds = vec!["Job"];
    let crds = env::var_os("PREFLIGHT_TEST_CRDS").map(|crds| Path::new(&crds).join("jobset.x-k8s.io_jobsets.yaml"));
    if let Some(crd) = crds.filter(|crd| crd.exists()) {
        cluster.kubectl(&["apply", "--server-side", "-f", crd.to_str().unwrap()]);
        process::eventually("JobSets are served", || cluster.get("/apis/jobset.x-k8s.io/v1alpha2/jobsets").is_some());
        kinds.push("JobSet");
    }
    let accepted = admit_all(Path::new(&folder), &cluster, &kinds);
    println!("{accepted} preflights were accepted");
    assert!(accepted > 0);
}
