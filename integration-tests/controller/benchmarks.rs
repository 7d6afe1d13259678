//! Prints the gate's figures. They run small unless the variables say otherwise; build with `--release` to quote them.

use std::{
    collections::HashMap,
    env,
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    ResourceExt,
    api::{ListParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use preflight_testbed::process::PATIENCE;
use serde_json::json;
use tokio::runtime::Runtime;

use super::{
    kueue::{self, CHECK},
    rig::{Plane, Rig, job, on},
};
use crate::support::setting;

fn plane() -> Plane {
    Plane::start("v1beta2", env::var_os("PREFLIGHT_TEST_CRDS").map(PathBuf::from).as_deref())
}

/// Gives quota at once to the Workloads with this label, and returns each one's answer with the time until it was seen.
fn reserve(rig: &Rig<'_>, batch: &str) -> Vec<(Duration, String)> {
    let selector = format!("batch={batch}");
    Runtime::new().unwrap().block_on(async {
        let api = kueue::api(&rig.cluster.client(), rig.version, "Workload", Some(&rig.namespace));
        let workloads = api.list(&ListParams::default().labels(&selector)).await.unwrap().items;
        let mut events = watcher(api.clone(), watcher::Config::default().labels(&selector)).default_backoff().boxed();
        while !matches!(events.try_next().await, Ok(Some(watcher::Event::InitDone))) {}
        let (count, began, api) = (workloads.len(), Instant::now(), &api);
        let reserving = stream::iter(workloads).for_each_concurrent(32, |workload| async move {
            let mut reserved = json!(workload);
            reserved["status"]["admissionChecks"] = json!([kueue::pending(&CHECK.into(), "")]);
            kueue::reserve(&mut reserved);
            let reserved = serde_json::from_value(reserved).unwrap();
            api.replace_status(&workload.name_any(), &PostParams::default(), &reserved).await.unwrap();
        });
        let answering = async {
            let (mut answers, mut changed) = (HashMap::new(), events.applied_objects().boxed());
            while answers.len() < count {
                let Some(Ok(workload)) = tokio::time::timeout(PATIENCE, changed.next()).await.unwrap() else {
                    continue;
                };
                let entry = &workload.data["status"]["admissionChecks"][0];
                if entry["state"].is_string() && entry["state"] != "Pending" {
                    answers.entry(workload.name_any()).or_insert((began.elapsed(), entry["message"].to_string()));
                }
            }
            answers.into_values().collect()
        };
        tokio::join!(reserving, answering).1
    })
}

fn submit(rig: &Rig<'_>, batch: &str, number: usize, settings: &str) {
    let mut workload = rig.workload_of(&rig.create(&job(&format!("job-{batch}-{number}"), settings)), &on("spot"));
    workload["metadata"]["labels"] = json!({"batch": batch});
    rig.create(&workload);
}

/// `BENCH_ADMISSIONS=200`. The time is from before Kueue's write of the reservation until a watch shows the answer.
#[test]
#[ignore = "slow"]
fn time_to_admit_on_a_fresh_pass() {
    let (rounds, plane) = (setting("BENCH_ADMISSIONS", 10usize), plane());
    let mut rig = Rig::new(&plane);
    rig.kueue = None;
    let _running = rig.enforce(&[]);
    let answer = |round: usize| {
        submit(&rig, &round.to_string(), 0, "");
        reserve(&rig, &round.to_string()).remove(0)
    };
    assert!(answer(0).1.contains("one slice passed"));
    let mut times: Vec<_> =
        (1..=rounds).map(answer).inspect(|(_, it)| assert!(it.contains("fresh pass"), "{it}")).map(|it| it.0).collect();
    times.sort();
    let [median, high, most] = [rounds / 2, rounds * 99 / 100, rounds - 1].map(|place| times[place]);
    println!("{rounds} fresh passes answered: median {median:.1?}, 99th percentile {high:.1?}, slowest {most:.1?}");
    assert_eq!(rig.runs().len(), 1);
}

/// `BENCH_WORKLOADS=1000 BENCH_FINGERPRINTS=10`.
#[test]
#[ignore = "slow"]
fn many_workloads_at_once_take_one_run_for_each_fingerprint() {
    let (workloads, fingerprints, plane) =
        (setting("BENCH_WORKLOADS", 100usize), setting("BENCH_FINGERPRINTS", 4usize), plane());
    let mut rig = Rig::new(&plane);
    rig.kueue = None;
    for number in 0..workloads {
        submit(&rig, "all", number, &format!("per_device_batch_size={}", number % fingerprints + 1));
    }
    let _running = rig.enforce(&[]);
    let answers = reserve(&rig, "all");
    let (last, runs) = (answers.iter().map(|it| it.0).max().unwrap(), rig.runs().len());
    println!("{workloads} workloads of {fingerprints} fingerprints: all answered in {last:.1?}, with {runs} runs");
    let untested: Vec<_> =
        answers.iter().filter(|(_, it)| !it.contains("one slice passed") && !it.contains("fresh pass")).collect();
    assert!(untested.is_empty(), "{untested:#?}");
    assert_eq!(runs, fingerprints);
}
