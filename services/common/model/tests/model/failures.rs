//! Errors on the wire. Their bodies follow `google.rpc.Status`, Anthropic's `ErrorResponse` and OpenAI's `ErrorObject`,
//! in the versions that each provider's own tests name.

use std::time::Duration;

use futures::future::join_all;
use preflight_model::{Limits, ModelError, Spent, Stop};
use serde_json::{Value, json};

use crate::{
    anthropic, gemini, openai,
    rig::{KEY, Run, done, hosted},
    server::{Answer, Server},
};

const PROVIDERS: [&str; 3] = ["gemini", "anthropic", "openai"];

fn finish(provider: &str) -> Answer {
    match provider {
        "gemini" => gemini::reply(json!([done()])),
        "anthropic" => anthropic::finish(),
        _ => openai::calling("done", "{}"),
    }
}

fn error(provider: &str, status: u16, message: &str) -> Value {
    match provider {
        "gemini" => json!({"error": {"code": status, "message": message, "status": "UNKNOWN"}}),
        "anthropic" => json!({"type": "error", "error": {"type": "api_error", "message": message}, "request_id": "r"}),
        _ => json!({"error": {"message": message, "type": "error", "param": null, "code": null}}),
    }
}

/// The message of a failure that must not be tried again.
async fn lasting(provider: &str, answer: Answer) -> String {
    let server = Server::start([answer, finish(provider)]).await;
    let outcome = Run::default().with(&*hosted(provider, "m", &server.url)).await;
    let Err(Stop::Model(ModelError::Transport(message))) = outcome else { panic!("{provider}: {outcome:?}") };
    assert_eq!(server.requests().len(), 1, "{message}");
    message
}

/// The wait before a failure was tried again.
async fn transient(provider: &str, answer: Answer) -> Duration {
    let server = Server::start([answer, finish(provider)]).await;
    Run::default().with(&*hosted(provider, "m", &server.url)).await.unwrap();
    let requests = server.requests();
    assert_eq!(requests[0].body, requests[1].body);
    requests[1].at - requests[0].at
}

#[tokio::test]
async fn overload_resets_and_early_ends_are_tried_again() {
    let cases = PROVIDERS.into_iter().flat_map(|provider| {
        let statuses = [429, 503, 529].map(|status| Answer::status(status, "", error(provider, status, "busy")));
        let broken = [
            Answer::status(502, "", "<html>Bad Gateway</html>"),
            Answer::Reset,
            Answer::Raw(String::new()),
            Answer::Raw("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{".into()),
            Answer::Raw("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{\"id\":".into()),
        ];
        statuses.into_iter().chain(broken).map(move |answer| transient(provider, answer))
    });
    assert!(join_all(cases).await.iter().all(|wait| *wait >= Duration::from_secs(1)));
}

#[tokio::test]
async fn no_retry_comes_sooner_than_the_server_asked() {
    let info = json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "3s"});
    let in_body =
        json!({"error": {"code": 429, "message": "quota", "status": "RESOURCE_EXHAUSTED", "details": [info]}});
    let in_header = PROVIDERS.map(|name| (name, Answer::status(429, "retry-after: 3\r\n", error(name, 429, "slow"))));
    let cases = in_header.into_iter().chain([("gemini", Answer::status(429, "", in_body))]);
    let waits = join_all(cases.map(|(provider, answer)| transient(provider, answer))).await;
    assert!(waits.iter().all(|wait| *wait >= Duration::from_secs(3)), "{waits:?}");
}

#[tokio::test]
async fn a_retry_repeats_no_tool_and_counts_as_no_further_call() {
    let server = Server::start([openai::calling("note", r#"{"text": "once"}"#), Answer::Reset, finish("openai")]).await;
    let run = Run::default();
    run.with(&*hosted("openai", "m", &server.url)).await.unwrap();
    assert_eq!((run.notes(), run.budget.spent().model_calls, server.requests().len()), (vec!["once".into()], 2, 3));
}

#[tokio::test]
async fn a_refused_request_fails_at_once_in_the_providers_own_words() {
    for provider in PROVIDERS {
        for status in [400, 404, 413] {
            let message =
                lasting(provider, Answer::status(status, "", error(provider, status, "503 EOF\nin input"))).await;
            assert_eq!(message, format!("{provider}/m: HTTP {status}: 503 EOF in input"));
        }
    }
    let no_credit =
        json!({"error": {"message": "no credit", "type": "insufficient_quota", "code": "insufficient_quota"}});
    assert!(lasting("openai", Answer::status(429, "", no_credit)).await.ends_with("no credit"));
}

#[tokio::test]
async fn a_refused_key_is_named_by_its_variable_and_never_quoted() {
    for (provider, variable) in PROVIDERS.into_iter().zip(["GOOGLE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"]) {
        let body = error(provider, 401, &format!("{KEY} is wrong"));
        let message = lasting(provider, Answer::status(401, "", body)).await;
        assert_eq!(message, format!("{provider}/m: HTTP 401 (check {variable}): REDACTED is wrong"));
    }
}

#[tokio::test]
async fn a_withheld_reply_is_an_error_that_gives_the_reason() {
    let filtered = json!({"choices": [{"message": {"content": null}, "finish_reason": "content_filter"}]});
    for (provider, answer, reason) in [
        ("gemini", Answer::ok(json!({"promptFeedback": {"blockReason": "BLOCKLIST"}})), "blocked (BLOCKLIST)"),
        ("gemini", Answer::ok(json!({"candidates": [{"finishReason": "SAFETY"}]})), "withheld (SAFETY)"),
        ("anthropic", anthropic::reply(json!([]), "refusal"), "withheld (refusal)"),
        ("openai", Answer::ok(filtered), "withheld (content_filter)"),
    ] {
        assert!(lasting(provider, answer).await.ends_with(reason), "{reason}");
    }
}

#[tokio::test]
async fn an_answer_that_is_no_reply_is_a_short_error() {
    for provider in PROVIDERS {
        for (answer, expected) in [
            (Answer::status(200, "", "<html>Sign in</html>"), "not JSON"),
            (Answer::ok(json!([1])), "the answer has no"),
            (Answer::ok(json!({"error": {"message": "upstream failed"}})), "upstream failed"),
            (Answer::status(400, "", "long ".repeat(1000)), "HTTP 400: long"),
            (Answer::status(200, "", " ".repeat(17 << 20)), "larger than 16 MiB"),
            (Answer::Raw("SSH-2.0-x\r\n".into()), "calling 127.0.0.1:"),
        ] {
            let message = lasting(provider, answer).await;
            assert!(message.contains(expected) && message.len() < 700, "{message}");
        }
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::start([finish("gemini")]).await;
    let message = lasting("gemini", Answer::status(307, &format!("location: {}\r\n", elsewhere.url), "")).await;
    assert_eq!((message.contains("HTTP 307"), elsewhere.requests().len()), (true, 0));
}

#[tokio::test]
async fn a_server_that_is_not_there_fails_at_once_without_showing_the_urls_query() {
    let unheard = tokio::net::TcpSocket::new_v4().unwrap();
    unheard.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/v1?code=hidden", unheard.local_addr().unwrap());
    let message = Run::default().with(&*hosted("openai", "m", &url)).await.unwrap_err().to_string();
    assert!(message.contains("refused") && !message.contains("hidden") && !message.contains("attempts"), "{message}");
}

#[tokio::test]
async fn the_wall_clock_ends_a_call_that_hangs_or_waits_to_retry() {
    let cases = [Answer::Silence, Answer::status(429, "retry-after: 60\r\n", "")].map(async |answer| {
        let server = Server::start([answer, finish("openai")]).await;
        let run = Run::within(Limits { wallclock: Duration::from_secs(2), ..Limits::default() });
        assert_eq!(run.with(&*hosted("openai", "m", &server.url)).await, Err(Spent::Wallclock.into()));
    });
    join_all(cases).await;
}
