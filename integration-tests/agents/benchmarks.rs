//! Prints what each kind of job spends. The replies are replayed, so the counts are the design's and not a model's.

use super::*;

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
