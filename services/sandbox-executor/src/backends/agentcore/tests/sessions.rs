//! Warm-up, commands, sealing and faults.

use base64::prelude::{BASE64_STANDARD, Engine};
use preflight_fake_aws::{Fault, agentcore::Frame};
use preflight_testbed::require;
use serde_json::json;

use super::{
    super::{answer::Answer, channel::BRIEF},
    *,
};
use crate::backend::{Input, Shell, WorkspacePath};

async fn opened() -> (FakeAws, Box<dyn Sandbox>) {
    let fake = FakeAws::start();
    let sandbox = open(&backend(&fake)).await.unwrap();
    fake.take_operations();
    (fake, sandbox)
}

#[track_caller]
fn lost<T>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::Lost(reason)) => reason,
        other => panic!("not a lost sandbox: {:?}", other.err()),
    }
}

#[tokio::test]
async fn a_booting_microvm_is_waited_for() {
    require!(UserNamespaces);
    let fake = FakeAws::start();
    fake.fail(INVOKE, 1, Fault::Error(424, "RuntimeClientError"));
    fake.fail(INVOKE, 1, Fault::Error(500, "RuntimeClientError"));
    fake.fail(INVOKE, 1, Fault::Stream(vec![Frame::Exception("runtimeClientError")]));
    fake.fail(INVOKE, 1, Fault::LoseReply);
    assert_eq!(ok(&mut *open(&backend(&fake)).await.unwrap(), "echo up").await, "up\n");
}

#[tokio::test]
async fn a_microvm_that_never_boots_is_tried_eight_times_and_stopped() {
    let fake = FakeAws::start();
    fake.fail(INVOKE, 7, Fault::Error(424, "RuntimeClientError"));
    fake.fail(INVOKE, 1, Fault::Error(500, "RuntimeClientError"));
    assert!(cannot_start(open(&backend(&fake)).await).contains("RuntimeClientError (500)"));
    assert!(fake.clock().pauses().ends_with(&[4, 8, 16, 30, 30, 30, 30].map(Duration::from_secs)));
    assert!(fake.calls_of(INVOKE).iter().all(|call| call.json()["timeout"] == 60));
    assert_eq!((fake.count(INVOKE), fake.count(STOP)), (8, 1));
}

#[tokio::test]
async fn throttling_quota_a_platform_fault_or_an_unfit_image_ends_a_start_at_once() {
    let fake = FakeAws::start();
    let backend = backend(&fake);
    backend.prepare().await.unwrap();
    for (fault, expected) in [
        (Fault::Stream(vec![Frame::Exception("throttlingException")]), "try again later"),
        (Fault::Stream(vec![Frame::Exception("serviceQuotaExceededException")]), "more quota"),
        (Fault::Error(402, "ServiceQuotaExceededException"), "more quota"),
        (Fault::Stream(vec![Frame::Exception("internalServerException")]), "InternalServerException"),
        (Fault::Error(500, "InternalServerException"), "InternalServerException"),
        (Fault::Stream(vec![Frame::stop(127, "COMPLETED")]), "The image needs"),
    ] {
        fake.take_operations();
        fake.fail(INVOKE, 1, fault);
        assert!(cannot_start(open(&backend).await).contains(expected), "{expected}");
        assert_eq!(fake.take_operations(), [INVOKE, STOP]);
    }
}

#[tokio::test]
async fn closing_ends_one_session_and_never_the_runtime_even_if_it_fails() {
    require!(UserNamespaces);
    let fake = FakeAws::start();
    let backend = backend(&fake);
    let (first, second) = (open(&backend).await.unwrap(), open(&backend).await.unwrap());
    let mut third = open(&backend).await.unwrap();
    fake.take_operations();
    fake.fail(STOP, 1, Fault::LoseReply);
    first.close().await;
    fake.fail(STOP, 1, Fault::Error(403, "AccessDeniedException"));
    second.close().await;
    assert_eq!((fake.take_operations(), fake.agentcore().sessions()), (vec![STOP.to_owned(); 3], 2));
    assert_eq!(ok(&mut *third, "echo alive").await, "alive\n");
}

#[tokio::test]
async fn a_deleted_runtime_is_provisioned_again_once() {
    require!(UserNamespaces);
    let fake = FakeAws::start();
    let backend = backend(&fake);
    backend.prepare().await.unwrap();
    // First the warm-up finds it gone, and then the renewal of its lease.
    for (hours, creates) in [(0, 2), (3, 3)] {
        fake.agentcore().runtimes.lock().unwrap().clear();
        fake.clock().advance(Duration::from_hours(hours));
        ok(&mut *open(&backend).await.unwrap(), "true").await;
        assert_eq!(fake.count(CREATE), creates);
    }
    fake.fail(INVOKE, usize::MAX, Fault::Error(404, "ResourceNotFoundException"));
    cannot_start(open(&backend).await);
    assert_eq!(fake.count(CREATE), 4);
}

#[tokio::test]
async fn a_microvm_that_idled_out_is_reported_and_not_silently_replaced() {
    require!(UserNamespaces);
    let (fake, mut sandbox) = opened().await;
    fake.clock().advance(Duration::from_secs(7201));
    assert!(lost(run(&mut *sandbox, "true", Env::new()).await).contains("its microVM has ended"));
}

#[tokio::test]
async fn a_command_is_sent_again_only_if_it_was_turned_away() {
    require!(UserNamespaces);
    let (fake, mut sandbox) = opened().await;
    fake.fail(INVOKE, 1, Fault::Error(429, "ThrottlingException"));
    fake.fail(INVOKE, 1, Fault::Error(409, "RetryableConflictException"));
    fake.fail(INVOKE, 1, Fault::LoseReply);
    assert!(lost(run(&mut *sandbox, "echo ran >> log", Env::new()).await).contains("reply was lost"));
    assert_eq!(fake.count(INVOKE), 3);
    assert_eq!(ok(&mut *sandbox, "cat log").await, "ran\n");
}

#[tokio::test]
async fn no_fault_of_the_platforms_becomes_an_exit_code() {
    require!(UserNamespaces);
    let (fake, mut sandbox) = opened().await;
    let after_success = |last: &[Frame]| Fault::Stream([&[Frame::stdout("exit 0\n")], last].concat());
    let answer = |text: &str| Fault::Stream(vec![Frame::stdout(text), Frame::stop(0, "COMPLETED")]);
    for (fault, expected) in [
        (after_success(&[]), "ended before the command did"),
        (after_success(&[Frame::stop(-1, "COMPLETED")]), "could not run the command"),
        (after_success(&[Frame::stop(137, "COMPLETED")]), "helper exited with 137"),
        (after_success(&[Frame::Exception("throttlingException")]), "ThrottlingException"),
        (after_success(&[Frame::Exception("accessDeniedException")]), "AccessDeniedException"),
        (after_success(&[Frame::Exception("newException")]), "newException"),
        (Fault::Error(500, "InternalServerException"), "InternalServerException"),
        (Fault::Error(424, "RuntimeClientError"), "RuntimeClientError"),
        (Fault::Error(409, "ConflictException"), "ConflictException"),
        (Fault::Stream(vec![Frame::stop(-1, "TIMED_OUT")]), "did not answer in time"),
        (answer(""), "helper exited with 0"),
        (answer("out not*base64\nexit 0\n"), "cannot be read"),
        (answer(&"x".repeat(200_000)), "cannot be read"),
    ] {
        fake.fail(INVOKE, 1, fault);
        let reason = lost(run(&mut *sandbox, "true", Env::new()).await);
        assert!(reason.contains(expected), "{reason}");
        assert_eq!(fake.take_operations(), [INVOKE]);
    }

    let unknown = [Frame::Event("novelty", json!(1)), Frame::Event("chunk", json!({ "contentNovelty": {} }))];
    fake.fail(INVOKE, 1, after_success(&[&unknown[..], &[Frame::stop(0, "COMPLETED")]].concat()));
    ok(&mut *sandbox, "true").await;
}

#[tokio::test]
async fn a_timeout_is_kept_within_what_aws_takes_and_an_overlong_command_is_not_sent() {
    require!(UserNamespaces);
    let fake = FakeAws::start();
    let session = backend(&fake).start(&"s".repeat(33)).await.unwrap().session;
    for (milliseconds, seconds) in [(0, 1), (1001, 2), (3_610_000, 3600)] {
        session.invoke("true", Duration::from_millis(milliseconds)).await.unwrap();
        assert_eq!(fake.calls().pop().unwrap().json()["timeout"], seconds);
    }
    fake.take_operations();
    assert!(session.invoke(&"#".repeat(65_537), BRIEF).await.is_err() && fake.calls().is_empty());
}

#[tokio::test]
async fn with_no_workspace_no_part_of_a_command_runs() {
    require!(UserNamespaces);
    let (_fake, mut sandbox) = opened().await;
    ok(&mut *sandbox, "rmdir /workspace").await;
    std::assert_matches!(run(&mut *sandbox, "true; echo ran", Env::new()).await, Err(Error::Refused(_)));
}

#[tokio::test]
async fn a_download_past_its_cap_is_cut_off_whatever_the_microvm_says() {
    require!(UserNamespaces);
    let (fake, mut sandbox) = opened().await;
    let path = WorkspacePath::parse("file").unwrap();
    fake.fail(INVOKE, 2, Fault::Stream(vec![Frame::stdout("out YWJj\nexit 0\n"), Frame::stop(0, "COMPLETED")]));
    assert_eq!(sandbox.download(&path, 3).await.unwrap(), "abc");
    lost(sandbox.download(&path, 2).await);
}

/// Whether the text is there plainly, or in base64 at any offset.
fn reveals(sent: &str, text: &str) -> bool {
    let encoded = |skip: usize| BASE64_STANDARD.encode(&text.as_bytes()[skip..][..9]);
    sent.contains(text) || (0..3).any(|skip| sent.contains(&encoded(skip)))
}

async fn script_shell(sandbox: &mut dyn Sandbox, env: Env, script: &'static str) -> Result<Ending, Error> {
    let ((typed, input), (output, _screen)) = (mpsc::channel(1), mpsc::channel(100));
    typed.send(Input::Data(script.into())).await.unwrap();
    sandbox.shell(Shell { window: None, env, input }, Watcher { output, kill: Default::default() }).await
}

#[tokio::test]
async fn no_variable_script_or_upload_reaches_aws_or_a_stray_file_unsealed() {
    require!(UserNamespaces);
    const CANARY: &str = "canary-0123456789";
    let fake = FakeAws::start();
    let mut sandbox = open(&backend(&fake)).await.unwrap();
    let env = Env::from([("SECRET".into(), CANARY.into()), ("LONG".into(), CANARY.repeat(5000))]);
    sandbox.upload(&WorkspacePath::parse(CANARY).unwrap(), CANARY.repeat(9000).into(), false).await.unwrap();
    let script = format!("test $SECRET = {CANARY} && grep -q $SECRET {CANARY} && rm {CANARY} && echo ${{#LONG}}");
    assert_eq!(run(&mut *sandbox, &script, env.clone()).await.unwrap().1, "85000\n");
    std::assert_matches!(script_shell(&mut *sandbox, env, "exit ${#SECRET}\n").await, Ok(Ending::Exited(17)));
    let left =
        ok(&mut *sandbox, "find /tmp /workspace -xdev -type f -printf '%f\\n' | sort; stat -c %a /tmp/.preflight-*")
            .await;
    assert_eq!(left, "helper.py\nkeys\npeer\n700\n");

    let commands = fake.calls_of(INVOKE).into_iter().map(|call| call.json()["command"].as_str().unwrap().to_owned());
    let sent = commands.collect::<String>() + &String::from_utf8_lossy(&fake.agentcore().typed.lock().unwrap());
    assert!(reveals(&sent, "def unseal(") && reveals(&sent, "exit ${#SECRET}"), "the search finds nothing");
    assert!(!reveals(&sent, CANARY));
}

#[tokio::test]
async fn a_request_that_was_changed_or_sealed_for_another_session_does_not_run() {
    require!(UserNamespaces);
    let fake = FakeAws::start();
    let backend = backend(&fake);
    let (mut ours, other) =
        (backend.start(&"a".repeat(33)).await.unwrap(), backend.start(&"b".repeat(33)).await.unwrap());
    let request = json!({ "do": "run", "script": "echo ran >> log", "env": {}, "seconds": 60, "keep": 100 });
    let genuine = ours.stage(&request, &[], usize::MAX).await.unwrap().command;
    let foreign = other.stage(&request, &[], usize::MAX).await.unwrap().command;
    let (start, sealed) = genuine.split_once('"').unwrap();
    let changed = |at: usize| {
        format!("{}{}{}", &sealed[..at], if sealed[at..].starts_with('A') { 'B' } else { 'A' }, &sealed[at + 1..])
    };

    let serve = async |sealed: &str| {
        Answer::new(ours.session.invoke(&format!("{start}\"{sealed}"), BRIEF).await.unwrap()).collect(0).await
    };
    for forged in [changed(0), changed(40), changed(sealed.len() - 9), foreign.split_once('"').unwrap().1.into()] {
        assert!(serve(&forged).await.unwrap_err().to_string().contains("changed on its way"));
    }
    serve(sealed).await.unwrap().unwrap();
    assert_eq!(ok(&mut ours, "cat log").await, "ran\n");
}

#[tokio::test]
async fn a_shell_whose_connection_drops_is_a_lost_sandbox() {
    require!(UserNamespaces);
    let (fake, mut sandbox) = opened().await;
    let ((typed, input), (output, mut screen)) = (mpsc::channel(1), mpsc::channel(100));
    let shell =
        sandbox.shell(Shell { window: None, env: Env::new(), input }, Watcher { output, kill: Default::default() });
    let dropping = async {
        typed.send(Input::Data("echo up\n".into())).await.unwrap();
        screen.recv().await.unwrap();
        fake.agentcore().hang_up.cancel();
    };
    lost(tokio::join!(shell, dropping).0);
}

#[tokio::test]
async fn a_piped_shell_ends_with_its_script_or_its_connection_and_leaves_no_child() {
    require!(UserNamespaces);
    let (_fake, mut sandbox) = opened().await;
    for (script, code) in
        [("yes & echo $! > child; exit 3\n", 3), ("sleep 600 & echo $! > child; echo up; wait\n", 137)]
    {
        let ((typed, input), (output, mut screen)) = (mpsc::channel(1), mpsc::channel(100));
        typed.send(Input::Data(script.into())).await.unwrap();
        let kill = tokio_util::sync::CancellationToken::new();
        let shell =
            sandbox.shell(Shell { window: None, env: Env::new(), input }, Watcher { output, kill: kill.clone() });
        let watching = async {
            while screen.recv().await.is_some() {
                if code == 137 {
                    kill.cancel();
                }
            }
        };
        let ending = tokio::time::timeout(BRIEF, async { tokio::join!(shell, watching).0 }).await.unwrap();
        std::assert_matches!(ending, Ok(Ending::Exited(exited)) if exited == code, "{script}");
        ok(
            &mut *sandbox,
            "read child < child && timeout 60 sh -c \"while test -e /proc/$child/exe; do sleep 0.1; done\"",
        )
        .await;
    }
}
