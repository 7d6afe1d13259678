//! Prints what each kind of job spends. The replies are replayed, so the counts are the design's and not a model's.

use super::*;
use crate::support::setting;

#[test]
#[ignore = "slow"]
fn model_calls_and_slice_runs() {
    let cluster = cluster();
    cluster.add_pool(&Pool::cpu("cpu", 1));
    cluster.add_pool(&Pool::tpu("large", "tpu-v5-lite-podslice", "16x16"));
    cluster.script(|host| match host.chips {
        0 => Script::new().log("usage: pretrain.py [--updates N] [--random-tokens]"),
        _ => Script::new().log(Host::step_line(0)).then(trains(host)),
    });
    let preflight = with_transcripts(&Preflight::new().on(&cluster));
    for (what, manifest) in [
        ("a known trainer", testdata("maxtext-jobset.yaml")),
        ("an unknown program, the first time", job()),
        ("that program in another job", job().replace(":v1", ":v2")),
    ] {
        let (calls, runs) = spent(&preflight.derive(&manifest, &[]).exits(0));
        println!("{what}: {calls} model calls, {runs} slice runs");
    }
}

#[test]
#[ignore = "slow"]
fn derive_calls_a_second_under_a_learned_recipe() {
    let (cluster, job) = (cluster(), job().replace(":v1", &format!("@sha256:{}", "5a".repeat(32))));
    let preflight = Preflight::new().on(&cluster);
    scripted(&preflight, &[good(), done()], &[accept()]).derive(&job, &[]).exits(0);
    let (server, runs) = (preflight.serve(&[]), cluster.pods_run().len());
    println!(
        "reused, under a learned recipe: {}",
        server.client().load(&job, "hardware", setting("BENCH_CALLS", 100), 64)
    );
    assert_eq!(cluster.pods_run().len(), runs);
}
