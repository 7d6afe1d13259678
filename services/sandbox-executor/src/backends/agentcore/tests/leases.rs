//! Leases, and the reaper.

use futures::future::join_all;
use preflight_aws::{Clock, agentcore::Lifecycle};
use preflight_fake_aws::{Fault, Gate};
use preflight_proto::v1::SandboxCleanup;
use serde_json::Value;

use super::{super::lease, *};
use crate::backend::Sweep;

const DELETE: &str = "DeleteAgentRuntime";
const DAY: Duration = Duration::from_hours(24);
const PAST: &str = "2020-01-01T00:00:00Z";

async fn sweep(fake: &FakeAws, dry_run: bool, min_age: Duration) -> SandboxCleanup {
    let mut sweep = Sweep { selected: true, dry_run, min_age, report: SandboxCleanup::default() };
    backend(fake).reap(&mut sweep).await;
    sweep.report
}

/// Adds a runtime that is ours, old and unleased, until `change` makes it otherwise.
fn plant(fake: &FakeAws, name: &str, change: impl FnOnce(&mut Runtime)) {
    let mut runtime = Runtime::new(name, fake.clock().now() - 2 * DAY);
    runtime.tags =
        [("preflight:managed", "true"), ("preflight:leased-until", PAST)].map(|(a, b)| (a.into(), b.into())).into();
    change(&mut runtime);
    fake.agentcore().runtimes.lock().unwrap().push(runtime);
}

fn tagged(name: &str, value: &str) -> impl FnOnce(&mut Runtime) {
    move |runtime| drop(runtime.tags.insert(format!("preflight:{name}"), value.into()))
}

#[test]
fn a_short_lease_is_still_renewed_only_once_a_minute() {
    let (now, lifecycle) = (PAST.parse().unwrap(), Lifecycle { idle_runtime_session_timeout: 60, max_lifetime: 100 });
    assert_eq!(lease::tags(lifecycle, now)["preflight:leased-until"], "2020-01-01T00:02:40Z");
}

#[tokio::test]
async fn a_session_that_begins_just_before_a_renewal_is_protected_to_its_end() {
    preflight_testbed::require!(UserNamespaces);
    let fake = FakeAws::start();
    let backend = backend(&fake);
    backend.prepare().await.unwrap();
    fake.clock().advance(Duration::from_secs(7199));
    open(&backend).await.unwrap();
    assert_eq!(fake.count(TAG), 0);
    fake.clock().advance(Duration::from_secs(28_800));
    assert_eq!(sweep(&fake, false, Duration::ZERO).await.active, 1);
    fake.clock().advance(Duration::from_secs(2));
    assert_eq!(sweep(&fake, false, Duration::ZERO).await.deleted.len(), 1);
}

#[tokio::test]
async fn a_failed_renewal_aborts_the_start_and_does_not_count() {
    preflight_testbed::require!(UserNamespaces);
    let fake = FakeAws::start();
    let backend = backend(&fake);
    backend.prepare().await.unwrap();
    fake.clock().advance(Duration::from_secs(7200));
    fake.fail(TAG, 1, Fault::Error(403, "AccessDeniedException"));
    assert!(cannot_start(open(&backend).await).contains("TagResource"));
    assert_eq!(fake.count(INVOKE), 0);
    open(&backend).await.unwrap();
    open(&backend).await.unwrap();
    assert_eq!(fake.count(TAG), 2);
}

#[tokio::test]
async fn twenty_callers_share_one_renewal() {
    let fake = FakeAws::start();
    let (runtime, aws) = (backend(&fake).runtime().await.unwrap(), fake.client());
    fake.clock().advance(DAY);
    assert!(join_all((0..20).map(|_| runtime.lease.renew(&aws, &runtime.arn))).await.iter().all(Result::is_ok));
    assert_eq!(fake.count(TAG), 1);
    assert_eq!(sweep(&fake, false, Duration::ZERO).await.active, 1);
}

#[tokio::test]
async fn only_what_is_surely_ours_unleased_and_old_is_deleted() {
    let fake = FakeAws::start();
    let (now, soon) = (fake.clock().now().to_string(), (fake.clock().now() + Duration::from_secs(60)).to_string());
    (0..100).for_each(|index| plant(&fake, &format!("other{index}"), |_| {}));
    plant(&fake, "preflight_untagged", |runtime| runtime.tags.clear());
    plant(&fake, "preflight_inexact", tagged("managed", "True"));
    plant(&fake, "preflight_leased", tagged("leased-until", &soon));
    plant(&fake, "preflight_leased_in_utc", tagged("leased-until", soon.trim_end_matches('Z')));
    plant(&fake, "preflight_garbled", tagged("leased-until", "yesterday"));
    plant(&fake, "preflight_never_leased", |runtime| drop(runtime.tags.remove("preflight:leased-until")));
    plant(&fake, "preflight_young", |runtime| runtime.document["createdAt"] = now.into());
    plant(&fake, "preflight_ageless", |runtime| {
        (runtime.document["createdAt"], runtime.document["lastUpdatedAt"]) = (Value::Null, "once".into());
    });
    plant(&fake, "preflight_old", |_| {});
    plant(&fake, "preflight_zoneless", tagged("leased-until", PAST.trim_end_matches('Z')));
    plant(&fake, "preflight_updated_long_ago", |runtime| runtime.document["createdAt"] = Value::Null);

    let deleted = ["preflight_old", "preflight_zoneless", "preflight_updated_long_ago"].map(String::from).into();
    let expected = SandboxCleanup { scanned: 111, deleted, unmanaged: 102, active: 4, recent: 2, ..Default::default() };
    assert_eq!(sweep(&fake, true, DAY).await, expected);
    assert_eq!(fake.count(DELETE), 0);
    assert_eq!(sweep(&fake, false, DAY).await, expected);
    assert_eq!(sweep(&fake, false, Duration::ZERO).await.deleted, ["preflight_young"]);
    assert_eq!(fake.agentcore().runtimes.lock().unwrap().len(), 107);
}

#[tokio::test]
async fn unreadable_tags_spare_a_runtime_and_no_failure_stops_the_rest() {
    let fake = FakeAws::start();
    ["preflight_unreadable", "preflight_stuck", "preflight_old"].iter().for_each(|name| plant(&fake, name, |_| {}));
    fake.fail("ListTagsForResource", 1, Fault::Error(403, "AccessDeniedException"));
    fake.fail(DELETE, 1, Fault::Error(409, "ConflictException"));
    let report = sweep(&fake, false, DAY).await;
    assert_eq!((report.scanned, report.deleted, report.errors.len()), (3, vec!["preflight_old".into()], 2));
    assert_eq!(fake.count(DELETE), 2);
}

#[tokio::test]
async fn a_lease_taken_during_a_sweep_spares_its_runtime() {
    let (fake, gate) = (FakeAws::start(), Gate::default());
    plant(&fake, "preflight_wanted", |_| {});
    fake.fail("GetAgentRuntime", 1, Fault::Hold(gate.clone()));
    let leasing = async {
        gate.reached().await;
        only_runtime(&fake, tagged("leased-until", &(fake.clock().now() + DAY).to_string()));
        gate.open();
    };
    assert_eq!(tokio::join!(sweep(&fake, false, DAY), leasing).0.active, 1);
}
