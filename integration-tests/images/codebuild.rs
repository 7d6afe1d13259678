//! The CodeBuild builder, against the fake.

use std::{
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use preflight_fake_aws::{
    ACCOUNT, FakeAws, Fault, Gate,
    build::{Bucket, BuildScript, unzip},
};
use preflight_image::{Error, MAX_IMAGE_BYTES, Publisher, Settings};
use serde_json::{Value, json};

use super::rig::{BUCKET, Folder, ROLE, Stubs, on_codebuild, plan};

const DENIED: Fault = Fault::Error(403, "AccessDenied");
const ENDLESS: BuildScript = BuildScript { polls: usize::MAX, failure: None, log: Vec::new() };
const HARDENING: [&str; 3] =
    ["PutPublicAccessBlock", "GetBucketLifecycleConfiguration", "PutBucketLifecycleConfiguration"];

async fn publish(fake: &FakeAws) -> Result<String, Error> {
    Publisher::new(fake.client()).publish(&plan(Settings { agentcore_force_build: true, ..on_codebuild() })).await
}

fn archives(fake: &FakeAws) -> usize {
    fake.build().bucket(BUCKET).unwrap().objects.len()
}

fn last_calls(fake: &FakeAws, count: usize) -> Vec<String> {
    let mut operations = fake.take_operations();
    operations.split_off(operations.len() - count)
}

#[tokio::test]
async fn a_build_gets_the_filtered_zip_and_the_archive_is_deleted_afterwards() {
    let (fake, folder) = (FakeAws::start(), Folder::new());
    let plan = folder.write("src/a", "kept").write(".env", "canary").write(".dockerignore", ".env").plan().unwrap();
    fake.build().script_build(BuildScript { polls: 2, ..BuildScript::default() });
    Publisher::new(fake.client()).publish(&plan).await.unwrap();

    let upload = &fake.calls_of("PutObject")[0];
    let (sent, location) = (unzip(&upload.body).unwrap(), &upload.uri.path()[1..]);
    assert!(sent == folder.archive() && sent["src/a"].1 == "kept" && !sent.contains_key(".env"));
    assert!(location.starts_with(&format!("{BUCKET}/contexts/")) && location.ends_with(".zip"));
    let (start, registry) = (fake.calls_of("StartBuild")[0].json(), "123456789012.dkr.ecr.us-west-2.amazonaws.com");
    let image = format!("{registry}/preflight-sandbox:{}", plan.tag());
    let variables = json!([{ "name": "REGISTRY", "value": registry }, { "name": "IMAGE", "value": image }]);
    assert_eq!(start["environmentVariablesOverride"], variables);
    assert_eq!((&start["sourceLocationOverride"], &start["timeoutInMinutesOverride"]), (&json!(location), &json!(60)));
    assert_eq!((fake.clock().pauses(), archives(&fake)), (vec![Duration::from_secs(10); 2], 0));
    for call in fake.calls().iter().filter(|call| call.service == "s3" && call.operation != "CreateBucket") {
        assert_eq!(call.header("x-amz-expected-bucket-owner"), ACCOUNT, "{}", call.operation);
    }
}

#[tokio::test]
async fn a_bucket_is_created_in_any_region_and_despite_a_race() {
    let fake = FakeAws::start();
    Publisher::new(fake.client_in("us-east-1")).publish(&plan(on_codebuild())).await.unwrap();
    assert!(fake.build().bucket("preflight-build-123456789012-us-east-1").is_some());
    fake.build().set_bucket(BUCKET, Bucket::default());
    fake.fail("HeadBucket", 1, Fault::Error(404, "NotFound"));
    fake.fail("CreateBucket", 1, Fault::Error(409, "OperationAborted"));
    publish(&fake).await.unwrap();
    assert_eq!(fake.count("CreateBucket"), 3);
}

#[tokio::test]
async fn a_strangers_bucket_gets_nothing() {
    let fake = FakeAws::start();
    fake.build().set_bucket(BUCKET, Bucket { foreign: true, ..Bucket::default() });
    std::assert_matches!(publish(&fake).await, Err(Error::Bucket { bucket, .. }) if bucket == BUCKET);
    assert_eq!(last_calls(&fake, 1), ["HeadBucket"]);
    // They take the name between the look and the creation.
    fake.fail("HeadBucket", 1, Fault::Error(404, "NotFound"));
    std::assert_matches!(publish(&fake).await, Err(Error::Bucket { .. }));
    assert_eq!(last_calls(&fake, 1), ["CreateBucket"]);
}

#[tokio::test]
async fn every_build_closes_the_bucket_and_adds_one_expiry_to_its_other_rules() {
    for scope in ["<Filter><Prefix>a&amp;b/</Prefix></Filter>", "<Prefix>logs/</Prefix>"] {
        let fake = FakeAws::start();
        let theirs = format!("<Rule><ID>theirs</ID>{scope}<Status>Enabled</Status><Newer>1</Newer></Rule>");
        let lifecycle = Some(format!("<LifecycleConfiguration>{theirs}</LifecycleConfiguration>"));
        let mut bucket =
            Bucket { lifecycle, minimum_size: Some("varies_by_storage_class".into()), ..Bucket::default() };
        for _ in 0..2 {
            fake.build().set_bucket(BUCKET, Bucket { blocks: Vec::new(), ..bucket });
            publish(&fake).await.unwrap();
            bucket = fake.build().bucket(BUCKET).unwrap();
            let rules = bucket.lifecycle.as_ref().unwrap();
            assert!(rules.contains(&theirs) && rules.contains("<Expiration><Days>1</Days></Expiration>"), "{rules}");
            assert_eq!((rules.matches("<Prefix>contexts/</Prefix>").count(), bucket.blocks.len()), (1, 4));
            assert_eq!(bucket.minimum_size.as_deref(), Some("varies_by_storage_class"));
        }
        assert_eq!(fake.count("CreateBucket"), 0);
    }
}

#[tokio::test]
async fn nothing_is_uploaded_to_a_bucket_that_cannot_be_hardened() {
    for operation in HARDENING {
        for (fault, tries) in
            [(DENIED, 1), (Fault::Error(500, "InternalError"), 1), (Fault::Error(409, "OperationAborted"), 7)]
        {
            let fake = FakeAws::start();
            fake.fail(operation, usize::MAX, fault);
            std::assert_matches!(publish(&fake).await, Err(Error::Bucket { .. }));
            assert_eq!((fake.count(operation), fake.count("PutObject")), (tries, 0));
        }
    }
}

#[tokio::test]
async fn contention_for_the_bucket_is_waited_out() {
    let fake = FakeAws::start();
    fake.fail(HARDENING[2], 6, Fault::Error(409, "OperationAborted"));
    publish(&fake).await.unwrap();
    assert_eq!(fake.clock().pauses().len(), 6);
    for (pause, middle) in fake.clock().pauses().into_iter().zip([0.25, 0.5, 1.0, 2.0, 4.0, 8.0]) {
        assert!((0.5..=1.5).contains(&(pause.as_secs_f64() / middle)), "{pause:?}");
    }
}

#[tokio::test]
async fn the_shared_project_is_reset_to_the_current_role() {
    let fake = FakeAws::start();
    let earlier = Settings { agentcore_codebuild_role: Some(format!("{ROLE}-old")), ..on_codebuild() };
    Publisher::new(fake.client()).publish(&plan(earlier)).await.unwrap();
    publish(&fake).await.unwrap();
    let project = fake.build().project("preflight-image-builder").unwrap();
    assert_eq!(project, fake.calls_of("UpdateProject")[0].json());
    assert_eq!((&project["serviceRole"], &project["artifacts"]["type"]), (&json!(ROLE), &json!("NO_ARTIFACTS")));
    let machine = json!({
        "type": "ARM_CONTAINER",
        "image": "aws/codebuild/amazonlinux-aarch64-standard:3.0",
        "computeType": "BUILD_GENERAL1_LARGE",
        "privilegedMode": true,
    });
    assert_eq!(project["environment"], machine);
}

#[tokio::test]
async fn a_failed_build_quotes_its_phase_and_the_end_of_its_log() {
    let fake = FakeAws::start();
    let log = (0..150).map(|line| format!("line {line}.")).collect();
    let script = BuildScript { polls: 0, failure: Some("exit status 7".into()), log };
    fake.build().script_build(script.clone());
    let error = publish(&fake).await.unwrap_err().to_string();
    assert!(error.contains("FAILED: BUILD: exit status 7\nline 50.") && error.ends_with("line 149."), "{error}");

    fake.build().script_build(script);
    fake.fail("GetLogEvents", 1, DENIED);
    assert!(publish(&fake).await.unwrap_err().to_string().contains("exit status 7"));
    assert_eq!((archives(&fake), fake.count("StopBuild")), (0, 0));
}

/// Runs the commands as CodeBuild does: in one shell, each logged first, until one fails.
fn run_buildspec(buildspec: &Value, stubs: &Stubs) -> BuildScript {
    let commands = buildspec["phases"]["build"]["commands"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let mut shell = Command::new(buildspec["env"]["shell"].as_str().unwrap());
    shell.args(["-c", r#"for command; do echo "Running command $command"; eval "$command" || exit; done"#, ""]);
    shell.args(commands).env_clear().env("PATH", format!("{}:/usr/bin:/bin", stubs.0.path().display()));
    let ran = shell.env("TMPDIR", stubs.0.path()).envs([("REGISTRY", "r"), ("IMAGE", "r/i:t")]).output().unwrap();
    let log = String::from_utf8(ran.stdout).unwrap().lines().map(Into::into).collect();
    BuildScript { polls: 0, failure: (!ran.status.success()).then(|| ran.status.to_string()), log }
}

#[tokio::test]
async fn the_buildspec_pushes_only_a_measured_arm64_image_within_the_cap() {
    let fake = FakeAws::start();
    publish(&fake).await.unwrap();
    let start = fake.calls_of("StartBuild")[0].json();
    let buildspec = serde_json::from_str(start["buildspecOverride"].as_str().unwrap()).unwrap();
    let over = MAX_IMAGE_BYTES + 1;
    for (cases, steps, outcome) in [
        (format!("inspect) echo {MAX_IMAGE_BYTES} ;;"), "login build inspect push", "@sha256:"),
        (format!("inspect) echo {over} ;;"), "login build inspect", "is 2147483649 bytes, and AgentCore's quota"),
        ("inspect) ;;".into(), "login build inspect", "FAILED"),
        ("build) exit 1 ;;".into(), "login build", "FAILED"),
        ("build) echo WARN: InvalidBaseImagePlatform: amd64 >&2 ;;".into(), "login build", "Platform: amd64"),
    ] {
        let stubs = Stubs::new(&cases);
        fake.build().script_build(run_buildspec(&buildspec, &stubs));
        let said = publish(&fake).await.unwrap_or_else(|error| error.to_string());
        assert!(said.contains(outcome), "{cases}: {said}");
        assert_eq!((&*stubs.steps(), &*stubs.read("password")), (steps, "token\n"));
        assert!(stubs.read("calls").contains("build --platform linux/arm64 --tag r/i:t --file Dockerfile.preflight ."));
    }
}

#[tokio::test]
async fn a_build_that_never_ends_is_stopped_before_its_archive_goes() {
    let fake = FakeAws::start();
    fake.build().script_build(ENDLESS);
    std::assert_matches!(publish(&fake).await, Err(Error::CodeBuildTimeout(_)));
    assert_eq!(last_calls(&fake, 2), ["StopBuild", "DeleteObject"]);
    assert_eq!((fake.build().builds(), archives(&fake)), (vec!["STOPPED"], 0));
}

#[tokio::test]
async fn a_polling_error_survives_failures_of_the_cleaning_up() {
    let fake = FakeAws::start();
    for operation in ["BatchGetBuilds", "StopBuild", "DeleteObject"] {
        fake.fail(operation, 1, DENIED);
    }
    std::assert_matches!(publish(&fake).await, Err(Error::Aws(error)) if error.operation == "BatchGetBuilds");
    assert_eq!(last_calls(&fake, 2), ["StopBuild", "DeleteObject"]);
}

#[tokio::test]
async fn when_the_last_caller_leaves_each_step_settles_and_is_undone() {
    for (held, after, builds) in [
        ("PutObject", &["DeleteObject"][..], &[][..]),
        ("StartBuild", &["StopBuild", "DeleteObject"], &["STOPPED"]),
        ("BatchGetBuilds", &["StopBuild", "DeleteObject"], &["STOPPED"]),
    ] {
        let (fake, plan, gate) = (FakeAws::start(), plan(on_codebuild()), Gate::default());
        let publisher = Publisher::new(fake.client());
        fake.build().script_build(ENDLESS);
        fake.fail(held, 1, Fault::Hold(gate.clone()));
        tokio::select! {
            outcome = publisher.publish(&plan) => panic!("{outcome:?}"),
            () = gate.reached() => {}
        }
        // Time for a delete that wrongly does not wait to get in first.
        tokio::time::sleep(Duration::from_millis(100)).await;
        gate.open();
        publisher.settle().await;
        assert_eq!(last_calls(&fake, 1 + after.len()), [&[held], after].concat());
        assert_eq!((fake.build().builds(), archives(&fake)), (builds.to_vec(), 0));
    }
}

#[tokio::test]
async fn lost_replies_leave_no_archive_and_start_no_second_build() {
    let fake = FakeAws::start();
    fake.fail("StartBuild", 2, Fault::LoseReply);
    publish(&fake).await.unwrap();
    fake.fail("StartBuild", 1, Fault::Error(400, "AccountLimitExceededException"));
    std::assert_matches!(publish(&fake).await, Err(Error::Aws(error)) if error.operation == "StartBuild");
    fake.fail("PutObject", usize::MAX, Fault::LoseReply);
    std::assert_matches!(publish(&fake).await, Err(Error::Aws(error)) if error.operation == "PutObject");
    assert_eq!((fake.build().builds(), archives(&fake)), (vec!["SUCCEEDED"], 0));
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_failed_delete_is_only_a_warning_that_names_the_archive() {
    let (fake, log) = (FakeAws::start(), Log::default());
    let writer = log.clone();
    // With a single subscriber, tracing asks only the thread that reaches a log line first whether it is wanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _logging =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(move || writer.clone()).finish());
    fake.fail("DeleteObject", 1, DENIED);
    publish(&fake).await.unwrap();
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let archive = format!("s3:/{}", fake.calls_of("PutObject")[0].uri.path());
    assert!(log.lines().any(|line| line.contains("WARN") && line.contains(&archive)), "{log}");
    assert!(log.contains("Codebuild"), "the choice of builder is logged: {log}");
}
