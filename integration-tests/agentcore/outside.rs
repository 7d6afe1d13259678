//! Independent parties, which keep our client and our fake from agreeing on a mistake.

use std::{
    collections::BTreeMap,
    fs,
    net::TcpStream,
    process::{Command, Stdio},
    sync::Arc,
};

use preflight_aws::{
    Aws, Credentials, SystemClock,
    agentcore::{Configuration, Lifecycle, Status, Tags},
};
use preflight_fake_aws::{ACCOUNT, Call, FakeAws, Fault, REGION, agentcore::Frame};
use preflight_testbed::{
    process::{Daemon, eventually, free_ports, run},
    require, tools,
};
use serde_json::{Value, json};

use super::{ROLE, apart, on};
use crate::support::{Preflight, repository};

const IMAGE: &str = "123456789012.dkr.ecr.us-west-2.amazonaws.com/sandbox:latest";

fn python(fake: &FakeAws, script: &str, arguments: &[&str]) -> String {
    let mut python = Command::new(tools::environment("aws").join("bin/python"));
    python.env_clear().envs(fake.env()).env("IMAGE", IMAGE);
    run(python.arg(repository("integration-tests/agentcore").join(script)).args(arguments))
}

#[test]
#[ignore = "slow"]
fn boto3_and_awss_shell_framer_work_against_the_fake_which_invents_no_field() {
    require!(UserNamespaces);
    let fake = FakeAws::start();
    fake.fail("InvokeAgentRuntimeCommand", 1, Fault::Stream(vec![Frame::Exception("throttlingException")]));
    let understood = python(&fake, "boto3_client.py", &[]);
    let runtime = fake.agentcore().runtimes.lock().unwrap().pop().unwrap();
    let mut sent: Vec<_> = runtime.document.as_object().unwrap().keys().collect();
    sent.sort();
    assert_eq!(sent, understood.split_whitespace().collect::<Vec<_>>());
}

#[test]
#[ignore = "slow"]
fn every_signature_equals_botocores() {
    require!(UserNamespaces);
    let fake = FakeAws::start();
    let preflight = apart(on(Preflight::new(), &fake));
    preflight.run(&["sandbox", "exec", "true"]).exits(0);
    preflight.run_with_input(&["sandbox", "shell"], "true\n").exits(0);
    let calls = fake.calls();
    assert!(calls.iter().any(|call| call.uri.path().contains("%3Aruntime%2F")));

    let part = |call: &Call, name| -> String {
        call.header("authorization").split_once(name).unwrap().1.split(',').next().unwrap().into()
    };
    let describe = |call: &Call| {
        let signed = part(call, "SignedHeaders=");
        let headers: BTreeMap<_, _> = signed.split(';').map(|name| (name, call.header(name))).collect();
        let url = format!("{}{}", fake.endpoint(), call.uri);
        let (method, body, service, region) = (call.method.as_str(), call.body.to_vec(), &call.service, &call.region);
        json!({ "method": method, "url": url, "headers": headers, "body": body, "service": service, "region": region })
    };
    let file = preflight.home().join("calls.json");
    fs::write(&file, Value::from_iter(calls.iter().map(describe)).to_string()).unwrap();
    let theirs = python(&fake, "botocore_signer.py", &[file.to_str().unwrap()]);
    assert_eq!(theirs.lines().collect::<Vec<_>>(), Vec::from_iter(calls.iter().map(|it| part(it, "Signature="))));
}

#[tokio::test]
#[ignore = "slow"]
async fn our_client_works_against_moto() {
    let [port] = free_ports();
    let mut moto = Command::new(tools::program("moto_server"));
    moto.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").stdout(Stdio::null()).stderr(Stdio::null());
    moto.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
    let _moto = Daemon::spawn(moto);
    eventually("moto listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let credentials = Credentials::new("testing", "testing", None, None, "test");
    let aws = Aws::at(&format!("http://127.0.0.1:{port}"), REGION, credentials, Arc::new(SystemClock)).unwrap();
    assert_eq!(aws.account().await.unwrap(), ACCOUNT);

    let lifecycle = Lifecycle { idle_runtime_session_timeout: 600, max_lifetime: 7200 };
    let mut configuration = Configuration { image: IMAGE.into(), role: ROLE.into(), lifecycle };
    let tag = |name: &str| Tags::from([(name.into(), "2020-01-01T00:00:00Z".into())]);
    let created = aws.create_runtime("first", &configuration, &tag("a")).await.unwrap();
    aws.tag_runtime(&created.arn, &tag("b")).await.unwrap();
    assert_eq!(aws.runtime_tags(&created.arn).await.unwrap(), tag("a").into_iter().chain(tag("b")).collect());
    let listed = aws.runtimes().await.unwrap();
    assert_eq!((listed.len(), &*listed[0].name, &listed[0].id), (1, "first", &created.id));
    let found = aws.runtime(&created.id).await.unwrap();
    assert!(found.status == Status::Ready && found.created_at.is_some(), "{found:?}");

    configuration.image += "2";
    aws.update_runtime(&created.id, &configuration).await.unwrap();
    let found = aws.runtime(&created.id).await.unwrap();
    for (name, value) in configuration.fields().as_object().unwrap() {
        assert_eq!(found.fields[name], *value);
    }
    aws.delete_runtime(&created.id).await.unwrap();
    assert!(aws.runtime(&created.id).await.unwrap_err().is("ResourceNotFoundException"));
}
