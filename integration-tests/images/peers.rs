//! Independent parties: boto3 against the fake, and the publisher against moto.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::Arc,
};

use preflight_aws::{Aws, Credentials, SystemClock};
use preflight_fake_aws::{ACCESS_KEY, FakeAws, REGION, SECRET_KEY, build::BuildScript};
use preflight_image::{Error, Publisher};
use preflight_testbed::{process::Daemon, tools};
use serde_json::{Value, json};

use super::rig::{BUCKET, on_codebuild, output, plan};

fn python(fake: &FakeAws, arguments: &[&str]) -> Command {
    let mut python = Command::new(tools::environment("aws").join("bin/python"));
    python.env_clear().envs(fake.env()).args(["-c", include_str!("peers.py")]).args(arguments);
    python
}

#[test]
#[ignore = "slow"]
fn boto3_works_against_the_fake() {
    let fake = FakeAws::start();
    let log = ["first", "second", "third"].map(String::from).into();
    fake.build().script_build(BuildScript { polls: 1, failure: Some("exit status 1".into()), log });
    output(&mut python(&fake, &["exercise"]));
    assert_eq!(fake.build().builds(), ["FAILED", "SUCCEEDED", "STOPPED"]);
}

#[tokio::test]
#[ignore = "slow"]
async fn what_the_publisher_sends_fits_botocores_models() {
    let fake = FakeAws::start();
    fake.build().script_build(BuildScript { failure: Some("broken".into()), ..BuildScript::default() });
    fake.build().script_build(BuildScript { polls: usize::MAX, ..BuildScript::default() });
    for _ in 0..2 {
        Publisher::new(fake.client()).publish(&plan(on_codebuild())).await.unwrap_err();
    }
    let mut calls = fake.calls();
    calls.retain(|call| !call.header("x-amz-target").is_empty());
    calls.dedup_by_key(|call| call.operation.clone());
    let calls: Value = calls.iter().map(|it| json!([it.service, it.header("x-amz-target"), it.json()])).collect();
    let checked =
        "BatchGetBuilds CreateProject CreateRepository DescribeImages GetLogEvents StartBuild StopBuild UpdateProject";
    assert_eq!(output(&mut python(&fake, &["validate", &calls.to_string()])), checked);
}

#[tokio::test]
#[ignore = "slow"]
async fn the_publisher_works_against_moto() {
    let (fake, plan) = (FakeAws::start(), plan(on_codebuild()));
    let mut moto = python(&fake, &["moto"]);
    moto.stdout(Stdio::piped()).stderr(Stdio::null());
    let mut moto = Daemon::spawn(moto);
    let endpoint = BufReader::new(moto.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let boto3 = |arguments: &[&str]| output(python(&fake, arguments).env("AWS_ENDPOINT_URL", &endpoint));
    let credentials = Credentials::new(ACCESS_KEY, SECRET_KEY, None, None, "test");
    let publisher = Publisher::new(Aws::at(&endpoint, REGION, credentials, Arc::new(SystemClock)).unwrap());

    // moto reports a build as succeeded without running it, so boto3 pushes in its place.
    let unpushed = publisher.publish(&plan).await;
    std::assert_matches!(unpushed, Err(Error::NotPushed(_)), "{unpushed:?}");
    let pushed = boto3(&["inspect_and_push", BUCKET, &plan.tag()]);
    assert_eq!(publisher.publish(&plan).await.unwrap(), pushed);
}
