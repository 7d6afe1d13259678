//! The committed Dockerfile and manifests on real kubelets, driven by the commands of `docs/operations.md`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use preflight_proto::v1::{Level, Outcome, Verdict};
use preflight_testbed::{
    Pool,
    process::{eventually, scratch},
    real::{Images, RealCluster},
    require, tools,
};

use super::page::commands;
use crate::support::{binary, repository};

const ACCELERATOR: &str = "tpu-v5-lite-podslice";

/// Stands in for the compiler, which would take longer than all the rest. `install.rs` runs the real one.
const CARGO: &str = r#"#!/bin/sh -e
test "$*" = "install --locked --path . --root /installed"
test -f Cargo.lock -a -f services/cli/main.rs -a ! -e target
install -D /built /installed/bin/preflight
"#;

fn build_image(images: &Images, binary: &Path) -> String {
    let folder = scratch();
    let cargo = folder.path().join("cargo");
    fs::write(&cargo, CARGO).unwrap();
    fs::set_permissions(&cargo, fs::Permissions::from_mode(0o755)).unwrap();
    let bases = [
        ("RUST_IMAGE", images.debian(&[(&cargo, "/usr/bin/cargo"), (binary, "/built")], &[])),
        ("BASE_IMAGE", images.debian(&[], &[])),
        ("KUBECTL_IMAGE", images.bare(&[(&tools::program("kubectl"), "/bin/kubectl")], &[])),
        ("YQ_IMAGE", images.bare(&[(&tools::program("yq"), "/usr/bin/yq")], &[])),
    ];
    images.build(&repository("deploy/Dockerfile"), &repository(""), &bases)
}

/// One ordinary node with a disk and our images, and a TPU slice of two.
fn cluster(images: &Images) -> RealCluster {
    let binary = binary();
    let cluster = RealCluster::start(&[Pool::cpu("system", 1), Pool::tpu("v5e", ACCELERATOR, "2x4")], images);
    cluster.load("system", &build_image(images, &binary), "registry.example.com/preflight:0.1.0");
    cluster.load("system", &images.environment("redis"), "docker.io/library/redis:8.8.0");
    cluster.load("system", &images.environment("utilities"), "docker.io/fullstorydev/grpcurl:v1.9.3-alpine");
    cluster.load("v5e", &images.tpu_jax(ACCELERATOR, 2, 4), "registry.example.com/jax-tpu:1");
    cluster.add_volume("10Gi");
    cluster.add_program(&binary);
    cluster.add_program(&tools::program("jq"));
    cluster
}

struct Operator<'a> {
    cluster: &'a RealCluster,
    checkout: &'a Path,
}

impl Operator<'_> {
    #[track_caller]
    fn types(&self, script: &str) -> String {
        self.cluster.shell(self.checkout, script)
    }

    /// Runs commands in a terminal that is set up to call the server.
    #[track_caller]
    fn calls(&self, script: &str) -> String {
        let [forward, sign_in, _] = commands("Call from your machine");
        let listening = "until grep -qs Forwarding forward.log; do kill -0 $!; sleep 0.1; done";
        let forward =
            format!("rm -f forward.log; {} > forward.log &\ntrap 'kill $!; wait' EXIT\n{listening}", forward.trim());
        self.types(&format!("{forward}\n{sign_in}{script}"))
    }

    fn pods(&self, selector: &str, field: &str) -> Vec<String> {
        let output = format!("--output=jsonpath={{.items[*].{field}}}");
        let found = self.cluster.kubectl(&["get", "pods", "--all-namespaces", "--selector", selector, &output]);
        found.split_whitespace().map(str::to_owned).collect()
    }

    fn waits_for_two_ready_pods_of_each_role(&self) {
        let ready = || self.pods("app.kubernetes.io/name=preflight", "status.containerStatuses[0].ready");
        eventually("each role has two ready pods, and no others", || ready() == ["true"; 8]);
    }
}

#[test]
#[ignore = "slow"]
fn the_manual_takes_an_empty_cluster_to_a_hardware_pass_and_back() {
    require!(RealNodes, Docker);
    let (images, checkout) = (Images::default(), scratch());
    let cluster = cluster(&images);
    let operator = Operator { cluster: &cluster, checkout: checkout.path() };
    operator.types(&format!("cp --recursive {:?} {:?} .", repository("deploy"), repository("testdata")));

    let ([install], [grant]) = (commands("Install"), commands("Let someone call"));
    operator.types(&format!("{install}{grant}"));
    operator.waits_for_two_ready_pods_of_each_role();
    let [_, _, derive] = commands("Call from your machine");
    operator.calls(&derive);

    let [call] = commands("Call from a pod");
    let output = operator.types(&call);
    let verdict: Verdict = serde_json::from_str(&output[output.find('{').unwrap()..]).unwrap();
    assert_eq!((verdict.outcome(), verdict.level()), (Outcome::Pass, Level::Hardware), "{verdict:#?}");
    let mut nodes: Vec<_> = verdict.hosts.iter().map(|host| host.node.as_str()).collect();
    nodes.sort_unstable();
    assert_eq!(nodes, ["v5e-0", "v5e-1"]);
    eventually("the run is cleared away", || cluster.kubectl(&["get", "all", "--namespace=test-preflight"]).is_empty());

    let [try_sandbox] = commands("Try the sandbox");
    assert_eq!(operator.types(&try_sandbox).trim().trim_matches('"'), "Node");
    let (sandbox_exec, _) = try_sandbox.split_once('\'').unwrap();
    let look = "hostname; ls /var/run/secrets /etc/preflight 2>&1 | grep -c No.such; kubectl get secrets 2>&1 | grep -c Forbidden";
    assert_eq!(operator.types(&format!("{sandbox_exec}'{look}'")), "sandbox\n2\n1\n");
    assert_eq!(operator.pods("app.kubernetes.io/name=preflight", "status.containerStatuses[0].restartCount"), ["0"; 8]);

    // Every pod is replaced, Redis's too, and the library is still there.
    let before = operator.pods("app.kubernetes.io/name in (preflight, redis)", "metadata.uid");
    let [upgrade] = commands("Upgrade");
    operator
        .types("echo RUST_BACKTRACE=1 >> deploy/base/telemetry.env; echo 'loglevel notice' >> deploy/base/redis.conf");
    operator.types(&format!("{upgrade}kubectl rollout status statefulset --namespace preflight-system"));
    operator.waits_for_two_ready_pods_of_each_role();
    let after = operator.pods("app.kubernetes.io/name in (preflight, redis)", "metadata.uid");
    assert!(after.iter().all(|pod| !before.contains(pod)));
    let listing = operator.calls("until preflight library list; do sleep 1; done");
    assert!(listing.contains("device-test"), "{listing}");

    let [back_up, restore] = commands("Back up");
    let name = listing.split_whitespace().find(|word| word.contains("device-test")).unwrap();
    let lose = format!("preflight library rm {name} --token-file ~/.preflight/backup-token\n");
    operator.calls(&format!("{back_up}{lose}{restore}preflight library show {name}"));

    operator.types("kubectl apply -k deploy/overlays/controller");
    operator.types("kubectl rollout status deployment/preflight-controller --namespace preflight-system");
    let leader = ["get", "lease/preflight-controller", "--namespace=preflight-system", "--output=name"];
    eventually("a controller leads", || cluster.try_kubectl(&leader).is_ok());

    let refused: Vec<_> = cluster.requests().into_iter().filter(|request| request.code == Some(403)).collect();
    assert_eq!(refused, [], "no role lacks a right that it uses");

    let [uninstall] = commands("Uninstall");
    operator.types(&uninstall.replace("deploy", "deploy/overlays/controller"));
    let left =
        cluster.kubectl(&["get", "namespaces,clusterroles,clusterrolebindings,priorityclasses", "--output=name"]);
    assert!(!left.contains("preflight"), "{left}");
}
