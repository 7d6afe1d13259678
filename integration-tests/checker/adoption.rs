//! A repeated Check finds the run that the first one made.

use preflight_proto::v1::{
    CancelCheckRequest, CheckRequest, CheckResult, DescribeClusterRequest, check_response::Update,
};
use preflight_testbed::{Gate, process::block_on};

use super::*;
use crate::support::Server;

fn request(preflight: &Preflight) -> CheckRequest {
    let candidate_manifest =
        preflight.derive(&source(), &["--level", "static"]).derivation().preflight.unwrap().manifest;
    CheckRequest {
        derivation_id: "d1".into(),
        attempt: 1,
        source_manifest: source(),
        candidate_manifest,
        ..Default::default()
    }
}

fn check(server: &Server, request: &CheckRequest) -> CheckResult {
    let (mut checker, request) = (server.channel().checker(), request.clone());
    block_on(async move {
        let mut updates = checker.check(request).await.unwrap().into_inner();
        loop {
            if let Some(Update::Result(result)) = updates.message().await.unwrap().unwrap().update {
                return result;
            }
        }
    })
}

/// Starts a run whose pods wait for the gate, and kills the checker that made it.
fn abandon(cluster: &Cluster, preflight: &Preflight, request: &CheckRequest) -> Gate {
    let gate = cluster.hold(Host::healthy);
    let server = preflight.serve(&[]);
    let (mut checker, request) = (server.channel().checker(), request.clone());
    block_on(async move { drop(checker.check(request).await.unwrap()) });
    await_running(cluster, 4);
    gate
}

#[test]
fn another_checker_adopts_the_run_and_none_starts_a_second() {
    let (cluster, preflight) = small();
    let request = request(&preflight);
    abandon(&cluster, &preflight, &request).open();

    let server = preflight.serve(&[]);
    let result = check(&server, &request);
    assert_eq!(result.verdict.as_ref().unwrap().outcome(), Outcome::Pass, "{result:#?}");
    cluster.wait_until_empty();
    assert_eq!(check(&server, &request), result);
    assert_eq!(check(&preflight.serve(&[]), &request).verdict, result.verdict);
    assert_eq!(cluster.pods_run().len(), 4);
}

#[test]
fn a_failed_attempt_is_not_run_again_by_a_checker_that_has_restarted() {
    let (cluster, preflight) = small();
    on_one_host(&cluster, |_| Script::new().log(TRACEBACK).exit(1));
    let request = request(&preflight);
    let first = check(&preflight.serve(&[]), &request).verdict.unwrap();
    cluster.wait_until_empty();
    let pods = cluster.pods_run().len();
    assert_eq!((first.outcome(), check(&preflight.serve(&[]), &request).verdict.unwrap()), (Outcome::Fail, first));
    assert_eq!(cluster.pods_run().len(), pods);
}

#[test]
fn a_run_that_was_altered_is_not_adopted_but_can_be_cancelled() {
    let (cluster, preflight) = small();
    let request = request(&preflight);
    abandon(&cluster, &preflight, &request);
    let job = cluster.list("jobs")[0]["metadata"]["name"].as_str().unwrap().to_owned();
    cluster.kubectl(&["patch", "job", &job, "-p", r#"{"spec":{"backoffLimit":5}}"#]);

    let server = preflight.serve(&[]);
    assert_eq!(check(&server, &request).verdict.unwrap().findings[0].code, "NAME_TAKEN");
    assert_eq!(cluster.list("jobs").len(), 1);

    let mut checker = server.channel().checker();
    block_on(async move {
        checker.cancel_check(CancelCheckRequest { derivation_id: "d1".into(), ..Default::default() }).await.unwrap()
    });
    assert_no_chips_held(&cluster);
    cluster.wait_until_empty();
}

#[test]
fn the_cluster_is_described_from_a_cache() {
    let (cluster, preflight) = small();
    let server = preflight.serve(&[]);
    let describe = || {
        let mut checker = server.channel().checker();
        block_on(async move { checker.describe_cluster(DescribeClusterRequest::default()).await.unwrap().into_inner() })
    };
    let first = describe();
    let pool = first.pools.iter().find(|pool| pool.name == format!("{}-a", cluster.namespace())).unwrap();
    assert_eq!((&*pool.accelerator, &*pool.topology, pool.hosts, pool.chips_per_host), (V5E, "4x4", 4, 4));

    let reads = || {
        let requests = cluster.requests().into_iter();
        requests.filter(|it| it.verb != "watch" && matches!(&*it.resource, "nodes" | "namespaces")).count()
    };
    let before = reads();
    assert!(!first.cluster_id.is_empty() && (0..5).all(|_| describe().cluster_id == first.cluster_id));
    assert_eq!(reads(), before);
}
