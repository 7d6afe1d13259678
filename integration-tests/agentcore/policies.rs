//! The IAM policies in `deploy/aws`.

use std::fs;

use preflight_fake_aws::FakeAws;
use preflight_testbed::require;
use serde_json::Value;

use super::{apart, on};
use crate::support::{Preflight, repository};

fn read(policy: &str) -> Value {
    serde_json::from_slice(&fs::read(repository("deploy/aws").join(policy)).unwrap()).unwrap()
}

fn actions(policy: &str) -> Vec<String> {
    let policy = read(policy);
    let actions = policy["Statement"].as_array().unwrap().iter().flat_map(|it| it["Action"].as_array().unwrap());
    actions.map(|action| action.as_str().unwrap().into()).collect()
}

#[test]
fn the_caller_may_make_every_call_from_the_first_build_to_cleanup() {
    require!(UserNamespaces);
    let fake = FakeAws::start();
    let preflight = apart(on(Preflight::new(), &fake));
    preflight.run(&["sandbox", "exec", "true"]).exits(0);
    preflight.run_with_input(&["sandbox", "shell", "--agentcore-force-build"], "true\n").exits(0);
    for runtime in fake.agentcore().runtimes.lock().unwrap().iter_mut() {
        runtime.tags.insert("preflight:leased-until".into(), "2020-01-01T00:00:00Z".into());
        runtime.document["createdAt"] = "2020-01-01T00:00:00Z".into();
    }
    preflight.run(&["sandbox", "cleanup"]).exits(0);
    assert_eq!(fake.count("DeleteAgentRuntime"), 1);

    let policy = read("caller-policy.json");
    let tagging = policy["Statement"].as_array().unwrap().iter().filter(|it| it["Action"].to_string().contains(":Tag"));
    let [tagging] = tagging.collect::<Vec<_>>()[..] else { panic!("not one statement allows tagging") };
    assert!(tagging["Resource"].as_array().unwrap().iter().all(|arn| arn.as_str().unwrap().contains("${ACCOUNT}")));
    let tags = fake.calls_of("TagResource")[0].json()["tags"].take();
    let mut keys: Vec<_> = tags.as_object().unwrap().keys().cloned().collect();
    keys.sort();
    assert_eq!(tagging["Condition"]["ForAllValues:StringEquals"]["aws:TagKeys"], Value::from(keys));

    let allowed = actions("caller-policy.json");
    for call in fake.calls().iter().filter(|call| call.service != "sts") {
        // S3 names some actions otherwise than their operations.
        let action = match &*call.operation {
            "HeadBucket" => "ListBucket".into(),
            "PutPublicAccessBlock" => "PutBucketPublicAccessBlock".into(),
            operation => operation.replace("BucketLifecycle", "Lifecycle"),
        };
        assert!(allowed.contains(&format!("{}:{action}", call.service)), "{action}");
    }
}

#[test]
fn a_command_that_takes_the_runtimes_role_can_only_pull_the_image_and_write_logs() {
    let pull = ["ecr:GetAuthorizationToken", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"];
    let log = ["logs:CreateLogGroup", "logs:CreateLogStream", "logs:PutLogEvents"];
    assert_eq!(actions("runtime-policy.json"), [pull, log].concat());
}
