//! One build for many callers, and what is asked of ECR.

use futures::future::join_all;
use preflight_fake_aws::{FakeAws, Fault, Gate, build::BuildScript};
use preflight_image::{Error, Publisher, Settings};
use serde_json::json;

use super::rig::{Folder, REPOSITORY, on_codebuild, plan};

#[tokio::test]
async fn sixty_callers_share_one_build_and_a_later_one_makes_no_call() {
    let (fake, plan) = (FakeAws::start(), plan(on_codebuild()));
    let publisher = Publisher::new(fake.client());
    let uris = join_all((0..60).map(|_| publisher.publish(&plan))).await;
    assert_eq!((fake.build().builds(), fake.build().pushes()), (vec!["SUCCEEDED"], 1));
    assert_eq!(fake.count("DescribeImages"), 2);
    fake.take_operations();
    let uri = publisher.publish(&plan).await.unwrap();
    assert!(fake.calls().is_empty() && fake.build().has_image(&uri));
    assert!(uris.into_iter().all(|other| other.unwrap() == uri));
}

#[tokio::test]
async fn an_image_that_ecr_has_takes_one_call_and_no_builder() {
    let (fake, plan) = (FakeAws::start(), plan(Settings::default()));
    let digest = fake.build().add_image(REPOSITORY, &plan.tag(), "{}");
    for (region, host) in [("us-west-2", "us-west-2.amazonaws.com"), ("cn-north-1", "cn-north-1.amazonaws.com.cn")] {
        let uri = Publisher::new(fake.client_in(region)).with_docker("false").publish(&plan).await.unwrap();
        assert_eq!(uri, format!("123456789012.dkr.ecr.{host}/{REPOSITORY}@{digest}"));
        assert_eq!(fake.take_operations(), ["DescribeImages"]);
    }
}

#[tokio::test]
async fn forcing_other_contents_and_another_repository_each_make_their_own_build() {
    let (fake, folder) = (FakeAws::start(), Folder::new());
    let publisher = Publisher::new(fake.client());
    let mut uris = Vec::new();
    for settings in [
        on_codebuild(),
        Settings { agentcore_force_build: true, ..on_codebuild() },
        Settings { agentcore_repository: Some("team/other".into()), ..on_codebuild() },
        folder.settings(),
    ] {
        let uri = publisher.publish(&plan(settings.clone())).await.unwrap();
        assert_eq!(publisher.publish(&plan(settings)).await.unwrap(), uri);
        assert!(!uris.contains(&uri));
        uris.push(uri);
    }
    assert_eq!((fake.count("StartBuild"), fake.count("CreateRepository")), (4, 2));
}

#[tokio::test]
async fn a_failure_is_shared_but_not_remembered() {
    let (fake, plan) = (FakeAws::start(), plan(on_codebuild()));
    let publisher = Publisher::new(fake.client());
    fake.build().script_build(BuildScript { failure: Some("broken".into()), ..BuildScript::default() });
    assert!(join_all((0..5).map(|_| publisher.publish(&plan))).await.iter().all(Result::is_err));
    publisher.publish(&plan).await.unwrap();
    assert_eq!(fake.build().builds(), ["FAILED", "SUCCEEDED"]);
}

#[tokio::test]
async fn the_first_caller_can_leave_without_harming_the_others() {
    let (fake, plan, gate) = (FakeAws::start(), plan(on_codebuild()), Gate::default());
    let publisher = Publisher::new(fake.client());
    fake.fail("BatchGetBuilds", 1, Fault::Hold(gate.clone()));
    let (mut first, mut second) = (Box::pin(publisher.publish(&plan)), Box::pin(publisher.publish(&plan)));
    assert!(futures::poll!(&mut first).is_pending() && futures::poll!(&mut second).is_pending());
    gate.reached().await;
    drop(first);
    gate.open();
    second.await.unwrap();
    assert_eq!((fake.build().builds(), fake.count("StopBuild")), (vec!["SUCCEEDED"], 0));
}

#[tokio::test]
async fn a_deleted_image_is_built_again_once_it_is_forgotten() {
    let (fake, plan) = (FakeAws::start(), plan(on_codebuild()));
    let publisher = Publisher::new(fake.client());
    publisher.publish(&plan).await.unwrap();
    fake.build().delete_images();
    publisher.forget(&plan);
    assert!(fake.build().has_image(&publisher.publish(&plan).await.unwrap()));
}

#[tokio::test]
async fn only_not_found_means_that_an_image_is_absent() {
    let detail = |detail| Fault::Answer(json!({ "imageDetails": detail }));
    for fault in [
        Fault::Error(400, "AccessDeniedException"),
        Fault::Error(400, "ThrottlingException"),
        detail(json!([])),
        detail(json!([{ "registryId": "123456789012" }])),
        detail(json!([{ "registryId": "123456789012", "imageDigest": "" }])),
    ] {
        let fake = FakeAws::start();
        fake.fail("DescribeImages", usize::MAX, fault);
        std::assert_matches!(Publisher::new(fake.client()).publish(&plan(on_codebuild())).await, Err(Error::Aws(_)));
        assert!(fake.take_operations().iter().all(|operation| operation == "DescribeImages"));
    }
}

#[tokio::test]
async fn a_repository_that_another_process_just_made_is_used() {
    let fake = FakeAws::start();
    fake.build().add_image(REPOSITORY, "theirs", "{}");
    fake.fail("DescribeImages", 1, Fault::Error(400, "RepositoryNotFoundException"));
    Publisher::new(fake.client()).publish(&plan(on_codebuild())).await.unwrap();
    assert_eq!(fake.count("CreateRepository"), 1);
}
