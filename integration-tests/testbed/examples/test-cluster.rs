//! Starts a cluster of simulated TPU and GPU hosts to try Preflight on: `cargo run --example test-cluster`.

use std::{env, process::ExitCode, thread, time::Duration};

use preflight_testbed::{Cluster, Host, Pool, Script, process};

const USAGE: &str = "usage: cargo run --example test-cluster [-- --fail-host INDEX]";

/// Name, accelerator and topology.
const SLICES: [(&str, &str, &str); 5] = [
    ("v5e-256", "tpu-v5-lite-podslice", "16x16"),
    ("v5e-16", "tpu-v5-lite-podslice", "4x4"),
    ("v6e-16", "tpu-v6e-slice", "4x4"),
    ("v5p-32", "tpu-v5p-slice", "2x2x4"),
    ("tpu7x-128", "tpu7x", "4x4x4"),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let failing = match &arguments[..] {
        [] => None,
        [flag, index] if flag == "--fail-host" && index.parse::<u32>().is_ok() => index.parse().ok(),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };

    let cluster = Cluster::start();
    cluster.script(move |host| play(host, failing));
    println!("A real Kubernetes control plane is running at {}, with these node pools:\n", cluster.url());
    for (name, accelerator, topology) in SLICES {
        let hosts = cluster.add_pool(&Pool::tpu(name, accelerator, topology)).len();
        println!("  {name:<10} {hosts:>2} hosts  {accelerator} {topology}");
    }
    let hosts = cluster.add_pool(&Pool::gpu("h100", "nvidia-h100-80gb", 4, 8)).len();
    println!("  {:<10} {hosts:>2} hosts  nvidia-h100-80gb, 8 each", "h100");

    // Passes on simulated chips do not belong in the user's own library.
    let state = process::scratch();
    println!(
        "\nThe hosts are simulated: they print what a trainer would, and run nothing.\n\
         In another terminal, from the repository's root:\n\n  \
         preflight derive testdata/maxtext-jobset.yaml --kubeconfig {} --state-dir {}\n\n\
         If preflight is not installed, write `cargo run --` in its place. Ctrl-C stops the cluster and removes its files.",
        cluster.kubeconfig().display(),
        state.path().display(),
    );
    loop {
        thread::park();
    }
}

/// Hosts take a few seconds, and not all the same, so that there is progress to watch.
fn play(host: &Host, failing: Option<u32>) -> Script {
    let pause = Duration::from_millis(1000 + u64::from(host.index * 37 % 16) * 100);
    let training = Script::new().waiting("ContainerCreating", "").sleep(pause).start().sleep(2 * pause);
    if failing == Some(host.index) {
        training.log("Fatal Python error: Segmentation fault").exit(139)
    } else {
        training.then(host.healthy())
    }
}
