//! Settings, provisioning and adoption.

use preflight_aws::{
    Clock,
    agentcore::{Configuration, Lifecycle},
};
use preflight_fake_aws::{Fault, Gate};
use serde_json::json;

use super::{super::provision::Wanted, *};

const GET: &str = "GetAgentRuntime";
const UPDATE: &str = "UpdateAgentRuntime";

#[test]
fn the_idle_timeout_follows_the_executors_within_what_aws_allows() {
    let seconds = |flags: &str| {
        let settings = Flags::parse_from([""].into_iter().chain(flags.split_whitespace())).settings;
        let lifecycle = settings.agentcore.lifecycle(settings.idle_timeout()).ok()?;
        Some((lifecycle.idle_runtime_session_timeout, lifecycle.max_lifetime))
    };
    assert_eq!(seconds(""), Some((7200, 28_800)));
    assert_eq!(seconds("--sandbox-idle-timeout 1m"), Some((900, 28_800)));
    assert_eq!(seconds("--sandbox-idle-timeout 2d --agentcore-lifetime 1h"), Some((3600, 3600)));
    assert_eq!(seconds("--agentcore-idle-timeout 60 --agentcore-lifetime 28800"), Some((60, 28_800)));
    assert_eq!(seconds("--agentcore-idle-timeout 2h --agentcore-lifetime 1h"), None);
}

#[test]
fn a_name_fits_and_changes_with_every_setting_but_not_with_a_rebuild() {
    let name = |digest: &str, image: &str, role: &str, idle_runtime_session_timeout, max_lifetime| {
        let lifecycle = Lifecycle { idle_runtime_session_timeout, max_lifetime };
        Wanted::new(&"a-".repeat(20), digest, Configuration { image: image.into(), role: role.into(), lifecycle }).name
    };
    let first = name("d", "r@1", "role", 60, 90);
    assert!(first.len() == 48 && first.starts_with("preflight_a_a_"), "{first}");
    assert_eq!(first, name("d", "r@2", "role", 60, 90));
    for other in [
        name("e", "r@1", "role", 60, 90),
        name("d", "s@1", "role", 60, 90),
        name("d", "r@1", "other", 60, 90),
        name("d", "r@1", "role", 61, 90),
        name("d", "r@1", "role", 60, 91),
    ] {
        assert_ne!(first, other);
    }
}

#[tokio::test]
async fn a_probe_builds_nothing_and_needs_credentials_and_a_builder_or_the_image() {
    let fake = FakeAws::start();
    fake.fail("GetCallerIdentity", 1, Fault::Error(403, "InvalidClientTokenId"));
    assert!(cannot_start(backend(&fake).probe().await).contains("Check the AWS credentials"));
    backend(&fake).probe().await.unwrap();
    assert_eq!(fake.take_operations(), ["GetCallerIdentity"; 2]);

    let builderless = configured(&fake, &["--agentcore-role", ROLE]);
    assert!(cannot_start(builderless.probe().await).contains("--agentcore-codebuild-role"));
    backend(&fake).prepare().await.unwrap();
    builderless.probe().await.unwrap();
}

#[tokio::test]
async fn a_new_runtime_is_created_leased_and_given_mmdsv2_with_no_listing() {
    let fake = FakeAws::start();
    backend(&fake).prepare().await.unwrap();
    let created = fake.calls_of(CREATE)[0].json();
    assert_eq!(created["lifecycleConfiguration"], json!({ "idleRuntimeSessionTimeout": 7200, "maxLifetime": 28_800 }));
    assert!(created["tags"]["preflight:managed"] == "true" && created["tags"]["preflight:leased-until"].is_string());
    assert!(created["agentRuntimeArtifact"].to_string().contains("@sha256:"));
    assert!(fake.take_operations().ends_with(&[CREATE, GET, UPDATE, GET].map(String::from)));
    only_runtime(&fake, |runtime| {
        assert_eq!(runtime.document["metadataConfiguration"]["requireMMDSV2"], true);
        assert_eq!(runtime.document["lifecycleConfiguration"], created["lifecycleConfiguration"]);
    });
}

#[tokio::test]
async fn a_lost_reply_makes_no_second_runtime_and_a_failure_is_not_remembered() {
    let fake = FakeAws::start();
    let backend = backend(&fake);
    fake.fail(CREATE, 1, Fault::Error(402, "ServiceQuotaExceededException"));
    fake.fail(CREATE, 1, Fault::LoseReply);
    assert!(cannot_start(backend.prepare().await).contains("more quota"));
    backend.prepare().await.unwrap();
    assert_eq!((fake.count(CREATE), fake.count("ListAgentRuntimes"), only_runtime(&fake, |_| 1)), (3, 0, 1));
}

#[tokio::test]
async fn the_first_caller_leaving_fails_no_other() {
    let (fake, gate) = (FakeAws::start(), Gate::default());
    let backend = backend(&fake);
    fake.fail(CREATE, 1, Fault::Hold(gate.clone()));
    tokio::select! { _ = backend.prepare() => panic!("it was not held"), () = gate.reached() => {} }
    let (second, ()) = tokio::join!(backend.prepare(), async { gate.open() });
    second.unwrap();
    assert_eq!(fake.count(CREATE), 1);
}

#[tokio::test]
async fn adoption_reads_every_page_writes_the_lease_and_changes_nothing_else() {
    let fake = FakeAws::start();
    let strangers = (0..150).map(|index| Runtime::new(&format!("other{index}"), fake.clock().now()));
    fake.agentcore().runtimes.lock().unwrap().extend(strangers);
    backend(&fake).prepare().await.unwrap();
    fake.take_operations();
    backend(&fake).prepare().await.unwrap();
    let list = "ListAgentRuntimes";
    assert_eq!(fake.take_operations(), ["DescribeImages", CREATE, list, list, "ListTagsForResource", TAG, GET]);
}

#[tokio::test]
async fn a_refused_create_with_nothing_to_adopt_gives_its_own_error() {
    let fake = FakeAws::start();
    fake.fail(CREATE, 1, Fault::Error(400, "ValidationException"));
    assert!(cannot_start(backend(&fake).prepare().await).contains("CreateAgentRuntime: ValidationException"));
    assert_eq!(fake.count("ListAgentRuntimes"), 1);
}

#[tokio::test]
async fn new_bytes_under_an_old_name_update_the_runtime_and_keep_its_settings() {
    let fake = FakeAws::start();
    let backend = backend(&fake);
    let runtimes = &backend.account().await.unwrap().runtimes;
    let lifecycle = Lifecycle { idle_runtime_session_timeout: 600, max_lifetime: 7200 };
    for digest in ["1", "2"] {
        let image = format!("123456789012.dkr.ecr.us-west-2.amazonaws.com/r@sha256:{digest}");
        let configuration = Configuration { image, role: ROLE.into(), lifecycle };
        runtimes.ensure(Wanted::new("a", "d", configuration.clone())).await.unwrap();
        let document = only_runtime(&fake, |runtime| runtime.document.clone());
        assert!(configuration.fields().as_object().unwrap().iter().all(|(name, value)| document[name] == *value));
        assert_eq!(document["metadataConfiguration"]["requireMMDSV2"], true);
    }
}

#[tokio::test]
async fn a_runtime_that_differs_in_any_field_or_is_not_ours_is_not_adopted() {
    let fake = FakeAws::start();
    backend(&fake).prepare().await.unwrap();
    let good = only_runtime(&fake, |runtime| runtime.clone());
    for (field, value, expected) in [
        ("roleArn", json!("admin"), format!(r#"roleArn is "admin", not "{ROLE}""#)),
        ("networkConfiguration", json!({ "networkMode": "VPC" }), r#""VPC"}, not {"networkMode":"PUBLIC"}"#.into()),
        ("protocolConfiguration", json!({ "serverProtocol": "MCP" }), "MCP".into()),
        ("lifecycleConfiguration", json!({ "idleRuntimeSessionTimeout": 900, "maxLifetime": 28_800 }), "900".into()),
        ("environmentVariables", json!({ "KEY": "hidden" }), "it has environmentVariables".into()),
        ("filesystemConfigurations", json!([{ "sessionStorage": {} }]), "it has filesystemConfigurations".into()),
        ("authorizerConfiguration", json!({ "customJWTAuthorizer": {} }), "it has authorizerConfiguration".into()),
    ] {
        only_runtime(&fake, |runtime| {
            *runtime = good.clone();
            runtime.document[field] = value;
        });
        let message = cannot_start(backend(&fake).prepare().await);
        assert!(message.contains(&expected) && !message.contains("hidden"), "{message}");
    }

    only_runtime(&fake, |runtime| runtime.tags.clear());
    fake.take_operations();
    assert!(cannot_start(backend(&fake).prepare().await).contains("did not make it"));
    assert_eq!((fake.count(TAG), fake.count(UPDATE)), (0, 0));
}

#[tokio::test]
async fn losing_a_race_to_update_the_image_is_tried_again_and_never_advises_deletion() {
    let fake = FakeAws::start();
    backend(&fake).prepare().await.unwrap();
    let ours = only_runtime(&fake, |runtime| runtime.document["agentRuntimeArtifact"].take());
    fake.take_operations();
    fake.fail(UPDATE, 7, Fault::Error(409, "ConflictException"));
    let message = cannot_start(backend(&fake).prepare().await);
    assert!(message.contains("try again") && !message.contains("delete"), "{message}");
    assert_eq!(fake.count(UPDATE), 5);
    backend(&fake).prepare().await.unwrap();
    assert_eq!(only_runtime(&fake, |runtime| runtime.document["agentRuntimeArtifact"].clone()), ours);
}

#[tokio::test]
async fn a_forced_build_is_not_repeated_when_provisioning_fails() {
    let fake = FakeAws::start();
    let flags = ["--agentcore-role", ROLE, "--agentcore-codebuild-role", ROLE, "--agentcore-force-build"];
    let backend = configured(&fake, &flags);
    fake.fail(CREATE, 1, Fault::Error(402, "ServiceQuotaExceededException"));
    cannot_start(backend.prepare().await);
    backend.prepare().await.unwrap();
    assert_eq!(fake.count("StartBuild"), 1);
}

#[tokio::test]
async fn readiness_is_polled_every_five_seconds_for_ten_minutes() {
    for (delay, is_ready) in [(600, true), (601, false)] {
        let fake = FakeAws::start();
        *fake.agentcore().delay.lock().unwrap() = Duration::from_secs(delay);
        assert_eq!(backend(&fake).prepare().await.is_ok(), is_ready);
        assert!(fake.clock().pauses().ends_with(&[Duration::from_secs(5); 120]));
    }
}

#[tokio::test]
async fn a_failed_state_ends_the_wait_at_once_and_a_failed_create_frees_its_name() {
    for status in ["CREATE_FAILED", "UPDATE_FAILED", "DELETING", "DELETE_FAILED"] {
        let fake = FakeAws::start();
        fake.fail(GET, 1, Fault::Answer(json!({ "status": status, "failureReason": "the reason" })));
        assert!(cannot_start(backend(&fake).prepare().await).contains("the reason"));
        assert_eq!((fake.count(GET), fake.count("DeleteAgentRuntime")), (1, usize::from(status == "CREATE_FAILED")));
    }
}
