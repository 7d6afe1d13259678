//! The Messages API. The path, headers, version and fields were checked against the types of Anthropic's Python SDK
//! 2.25.0, which are generated from its OpenAPI description.

use serde_json::{Value, json};

use crate::{
    rig::{KEY, Run, SYSTEM, TASK, declared, hosted},
    server::{Answer, Server},
};

pub fn reply(content: Value, stop_reason: &str) -> Answer {
    Answer::ok(json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": "m",
        "content": content,
        "stop_reason": stop_reason,
        "usage": {"input_tokens": 10, "cache_read_input_tokens": 90, "cache_creation_input_tokens": null, "output_tokens": 7},
    }))
}

fn tool_use(id: &str, name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "id": id, "name": name, "input": input})
}

pub fn finish() -> Answer {
    reply(json!([tool_use("t9", "done", json!({}))]), "tool_use")
}

#[tokio::test]
async fn thinking_blocks_go_back_unchanged_and_in_their_places() {
    let content = json!([
        {"type": "thinking", "thinking": "Private.", "signature": "b25l"},
        {"type": "text", "text": "Two notes."},
        tool_use("t1", "note", json!({"text": "a"})),
        {"type": "redacted_thinking", "data": "dHdv"},
        tool_use("t2", "note", json!({"text": ""})),
    ]);
    let server = Server::start([reply(content.clone(), "tool_use"), finish()]).await;
    let run = Run::default();
    run.with(&*hosted("anthropic", "claude-x", &format!("{}/v1", server.url))).await.unwrap();

    let request = &server.requests()[1];
    assert_eq!(request.line, "POST /v1/messages");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(request.headers["anthropic-version"], "2026-10-21");
    let expected = json!({
        "model": "claude-x",
        "max_tokens": 16000,
        "system": SYSTEM,
        "tools": declared(|name, text, schema| json!({"name": name, "description": text, "input_schema": schema})),
        "messages": [
            {"role": "user", "content": TASK},
            {"role": "assistant", "content": content},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "t1", "content": "kept", "is_error": false},
                {"type": "tool_result", "tool_use_id": "t2", "content": "nothing to keep", "is_error": true},
            ]},
        ],
    });
    assert_eq!(request.json(), expected);
    assert_eq!(run.tokens(), (200, 14));
    assert!(!format!("{:?}", run.events()).contains("Private"));
}

#[tokio::test]
async fn a_call_that_was_cut_off_is_not_run() {
    let content = json!([tool_use("t1", "note", json!({"text": "whole"})), tool_use("t2", "done", json!({}))]);
    let server = Server::start([reply(content, "max_tokens"), finish()]).await;
    let run = Run::default();
    run.with(&*hosted("anthropic", "m", &server.url)).await.unwrap();
    assert_eq!(run.results().iter().map(|result| result.is_error).collect::<Vec<_>>(), [false, true, false]);
}

#[tokio::test]
async fn a_blank_reply_is_not_sent_back() {
    let server = Server::start([reply(json!([{"type": "text", "text": "\n"}]), "end_turn"), finish()]).await;
    Run::default().with(&*hosted("anthropic", "m", &server.url)).await.unwrap();
    assert!(!server.requests()[1].body.contains("assistant"));
}
