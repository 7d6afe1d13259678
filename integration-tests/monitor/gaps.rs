//! `library gaps`.

use preflight_testbed::process::eventually;

use super::*;
use crate::support::{Outcome, testdata};

/// Each gap as `CHIPS KIND SUBJECT`, and what came of any run.
fn listed(outcome: Outcome) -> Vec<String> {
    let line = |gap: &Value| {
        let run = [&gap["run"]["skipped"], &gap["run"]["ended"]["verdict"]["outcome"]];
        let words = [&gap["kind"], &gap["subject"]].into_iter().chain(run).filter_map(Value::as_str);
        words.fold(gap["chipsAtRisk"].to_string(), |line, word| format!("{line} {word}"))
    };
    serde_json::from_str::<Value>(&outcome.stdout).unwrap()["gaps"].as_array().unwrap().iter().map(line).collect()
}

fn submit(cluster: &Cluster, name: &str, change: impl FnOnce(&mut Value)) {
    let mut job: Value = serde_json::from_str(&one_host_job(name, "")).unwrap();
    job["spec"]["suspend"] = true.into();
    change(&mut job);
    cluster.post("/apis/batch/v1/namespaces/training/jobs", job);
}

#[test]
fn gaps_are_ranked_by_chips_at_risk_and_the_top_ones_are_run_within_the_budget() {
    let (cluster, laptop) = cluster(&["small"]);
    cluster.add_pool(&Pool::tpu("big", V5E, "4x8"));
    script(&cluster, Host::healthy);
    submit(&cluster, "known", |_| {});
    let stored = laptop
        .run(&["derive", "job/known", "--source-namespace", "training", "-o", "json"])
        .exits(0)
        .derivation()
        .stored_name;
    laptop.derive(&testdata("agents/job.yaml"), &["--level", "static"]).exits(3);
    for name in ["new-1", "new-2", "new-3"] {
        submit(&cluster, "new", |job| job["metadata"]["name"] = name.into());
    }
    submit(&cluster, "privileged", |job| job["spec"]["template"]["spec"]["hostNetwork"] = true.into());
    let gaps = |flags: &[&str]| {
        laptop.run(&[&["library", "gaps", "--watch-namespace", "training", "-o", "json"], flags].concat())
    };

    let ranked = [
        "32 UNTESTED_POOL big",
        "16 UNDERIVABLE JobSet/bigram-pretrain",
        "12 NO_PREFLIGHT training/Job/new-1",
        "4 NO_PREFLIGHT training/Job/privileged",
    ];
    assert_eq!(listed(gaps(&[]).exits(0)), ranked);
    assert_eq!(listed(gaps(&["--max-age", "0"]).exits(0))[4], format!("4 STALE {stored}"));
    assert_says(&laptop.run(&["library", "gaps", "--limit", "1"]).exits(0).stdout, &["32", "big", "4x8", "and 1 more"]);

    assert_says(&listed(gaps(&["--run", "--daily-chip-hours", "0.1"]).exits(0))[2], &["budget has no room"]);
    submit_production(&cluster, "small");
    eventually("production runs", || cluster.pods_run().len() == 2);
    assert_says(&listed(gaps(&["--run"]).exits(0))[2], &["no slice is idle"]);
    cluster.kubectl(&["delete", "pod", "production"]);
    assert_eq!(nodes_used(&cluster).len(), 1);

    // Another person's job gets no host access from the credentials of whoever closes gaps.
    let closed = listed(gaps(&["--run", "2"]));
    assert_eq!(
        (closed[2].as_str(), nodes_used(&cluster).len()),
        ("12 NO_PREFLIGHT training/Job/new-1 OUTCOME_PASS", 2)
    );
    assert_says(&closed[3], &["hostNetwork"]);
    assert_eq!(listed(gaps(&[]).exits(0)), [ranked[0], ranked[1], ranked[3]]);

    // The same library behind a server, whose callers need no cluster.
    upgrade(&cluster, "small-0", "v1.35.0");
    let server = laptop.serve(&[]);
    script(&cluster, |_| Script::new().log("RuntimeError: no driver").exit(1));
    let closed = listed(server.client().run(&["library", "gaps", "--run", "-o", "json"]).exits(1));
    assert_eq!((closed[2].as_str(), nodes_used(&cluster).len()), ("4 UNTESTED_POOL small OUTCOME_FAIL", 3));
    assert_says(&server.client().run(&["library", "gaps"]).exits(0).stdout, &["no driver", "node version v1.35.0"]);
    assert_says(&Preflight::new().run(&["library", "gaps"]).exits(2).stderr, &["--context", "--server"]);
}
