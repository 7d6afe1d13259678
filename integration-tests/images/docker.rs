//! The choice of builder, and the Docker builder against a stand-in for the program.

use std::{path::Path, time::Duration};

use preflight_fake_aws::FakeAws;
use preflight_image::{Builder, Error, MAX_IMAGE_BYTES, Publisher, Settings};
use serde_json::Value;

use super::rig::{REPOSITORY, Stubs, on_codebuild, plan};

fn on(agentcore_builder: Builder) -> Settings {
    Settings { agentcore_builder, ..on_codebuild() }
}

async fn publish(fake: &FakeAws, stubs: &Stubs, settings: Settings) -> Result<String, Error> {
    Publisher::new(fake.client()).with_docker(stubs.docker()).publish(&plan(settings)).await
}

#[tokio::test]
async fn docker_is_chosen_only_if_its_daemon_answers() {
    let (fake, up, down) = (FakeAws::start(), Stubs::new(""), Stubs::new("version) echo no daemon >&2; exit 1 ;;"));
    let check =
        async |docker, settings| Publisher::new(fake.client()).with_docker(docker).check_builder(&plan(settings)).await;
    assert_eq!(check(up.docker(), on(Builder::Auto)).await.unwrap(), Builder::Docker);
    assert_eq!(check(up.docker(), on(Builder::Codebuild)).await.unwrap(), Builder::Codebuild);
    for docker in [down.docker(), down.0.path().join("missing")] {
        assert_eq!(check(docker.clone(), on(Builder::Auto)).await.unwrap(), Builder::Codebuild);
        std::assert_matches!(check(docker, on(Builder::Docker)).await, Err(Error::Docker { .. }));
    }
    assert!(fake.calls().is_empty());
    let error = publish(&fake, &down, Settings::default()).await.unwrap_err().to_string();
    assert!(error.contains("no daemon") && error.contains("--agentcore-codebuild-role"), "{error}");
    assert_eq!(fake.take_operations(), ["DescribeImages"]);
}

#[tokio::test]
#[ignore = "slow"]
async fn a_daemon_that_hangs_counts_as_absent() {
    let (fake, stubs) = (FakeAws::start(), Stubs::new("version) exec sleep 600 ;;"));
    publish(&fake, &stubs, on(Builder::Auto)).await.unwrap();
    assert_eq!(fake.build().builds(), ["SUCCEEDED"]);
}

#[tokio::test]
async fn an_image_at_the_cap_is_pushed_with_a_token_that_is_kept_nowhere() {
    for force in [false, true] {
        let (fake, stubs) = (FakeAws::start(), Stubs::new(&format!("inspect) echo linux/arm64 {MAX_IMAGE_BYTES} ;;")));
        let settings = Settings { agentcore_force_build: force, ..on(Builder::Docker) };
        // The stand-in pushes nothing, and a build's own word is not taken for it.
        std::assert_matches!(publish(&fake, &stubs, settings.clone()).await, Err(Error::NotPushed(_)));
        assert_eq!(stubs.steps(), "version build inspect tag context login push");
        let (calls, password) = (stubs.read("calls"), stubs.read("password"));
        assert!(calls.contains("build --platform linux/arm64") && calls.contains("--no-cache") == force, "{calls}");
        assert!(calls.ends_with(&format!("/{REPOSITORY}:{}\n", plan(settings).tag())), "{calls}");
        assert!(password == "registry-password" && !calls.contains(&password));
        let config: Value = serde_json::from_str(&stubs.read("config.json")).unwrap();
        assert!(config["currentContext"] == "desktop" && !Path::new(&stubs.read("config")).exists());
    }
}

#[tokio::test]
async fn an_unfit_image_gets_no_login_and_no_push() {
    for (cases, said) in [
        (&*format!("inspect) echo linux/arm64 {} ;;", MAX_IMAGE_BYTES + 1), "2147483649 bytes, and AgentCore's quota"),
        ("inspect) echo linux/arm64 '<no value>' ;;", "no size"),
        ("inspect) exit 1 ;;", "docker inspect failed"),
        ("inspect) echo linux/amd64 1 ;;", "it is for linux/amd64"),
        ("build) echo ' - InvalidBaseImagePlatform: Base image x' >&2 ;;", "not for linux/arm64"),
    ] {
        let (fake, stubs) = (FakeAws::start(), Stubs::new(cases));
        let error = publish(&fake, &stubs, on(Builder::Docker)).await.unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
        assert!("version build inspect".starts_with(&stubs.steps()) && fake.count("GetAuthorizationToken") == 0);
    }
}

#[tokio::test]
async fn a_failed_step_quotes_the_end_of_its_output() {
    for step in ["build", "login", "push"] {
        let stubs = Stubs::new(&format!("{step}) printf 'é%.0s' {{1..9000}}; echo the cause >&2; exit 3 ;;"));
        let error = publish(&FakeAws::start(), &stubs, on(Builder::Docker)).await.unwrap_err().to_string();
        assert_eq!(error, format!("docker {step} failed: {}the cause (exit status: 3)", "é".repeat(3991)));
    }
}

#[tokio::test]
async fn a_build_that_nobody_waits_for_is_killed_and_its_copy_removed() {
    let (fake, stubs) = (FakeAws::start(), Stubs::new(r#"build) echo "$$ ${!#}" > started; exec sleep 600 ;;"#));
    let (publisher, plan) = (Publisher::new(fake.client()).with_docker(stubs.docker()), plan(on(Builder::Docker)));
    let until = async |done: &dyn Fn() -> bool| {
        while !done() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let has_started = || stubs.read("started").ends_with('\n');
    tokio::select! {
        outcome = publisher.publish(&plan) => panic!("{outcome:?}"),
        () = until(&has_started) => {}
    }
    let started = stubs.read("started");
    let (process, copy) = started.trim().split_once(' ').unwrap();
    assert!(Path::new(copy).exists());
    publisher.settle().await;
    assert!(!Path::new(copy).exists());
    let is_gone = || !Path::new(&format!("/proc/{process}/exe")).exists();
    tokio::time::timeout(Duration::from_mins(1), until(&is_gone)).await.unwrap();
}

#[tokio::test]
async fn the_context_and_the_token_are_both_in_the_callers_folder() {
    let (fake, stubs) = (FakeAws::start(), Stubs::new("inspect) echo linux/arm64 1 ;;"));
    let publisher = Publisher::new(fake.client()).with_docker(stubs.docker());
    let publisher = publisher.with_scratch(|| Ok(Box::new(tempfile::TempDir::with_prefix("callers-")?)));
    std::assert_matches!(publisher.publish(&plan(on(Builder::Docker))).await, Err(Error::NotPushed(_)));
    assert!(stubs.read("calls").contains("/callers-") && stubs.read("config").contains("/callers-"));
}
