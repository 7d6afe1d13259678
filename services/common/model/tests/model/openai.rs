//! Chat Completions. The path, header and fields were checked against the types of OpenAI's Python SDK 3.77.0, which
//! are generated from its OpenAPI description. `reasoning_content` and `extra_content` are other servers' additions.

use serde_json::{Value, json};

use crate::{
    rig::{KEY, Run, SYSTEM, TASK, declared, hosted, load},
    server::{Answer, Server},
};

pub fn reply(message: Value) -> Answer {
    Answer::ok(json!({
        "id": "c1", "object": "chat.completion", "created": 1, "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 37, "total_tokens": 137,
                  "completion_tokens_details": {"reasoning_tokens": 30}},
    }))
}

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

pub fn calling(name: &str, arguments: &str) -> Answer {
    reply(json!({"role": "assistant", "content": null, "tool_calls": [call("c9", name, arguments)]}))
}

#[tokio::test]
async fn each_call_gets_a_tool_message_and_the_models_name_is_sent_whole() {
    let calls = json!([call("c1", "note", r#"{"text":"a"}"#), call("c2", "note", r#"{"text":""}"#)]);
    let message =
        json!({"role": "assistant", "content": null, "refusal": null, "annotations": [], "tool_calls": calls});
    let server = Server::start([reply(message), calling("done", "{}")]).await;
    let run = Run::default();
    run.with(&*hosted("openai", "org/qwen-max", &format!("{}/v1?api-version=7", server.url))).await.unwrap();

    let request = &server.requests()[1];
    assert_eq!(request.line, "POST /v1/chat/completions?api-version=7");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    let expected = json!({
        "model": "org/qwen-max",
        "tools": declared(|name, text, schema| {
            json!({"type": "function", "function": {"name": name, "description": text, "parameters": schema}})
        }),
        "messages": [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": TASK},
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "c1", "content": "kept"},
            {"role": "tool", "tool_call_id": "c2", "content": "Error: nothing to keep"},
        ],
    });
    assert_eq!(request.json(), expected);
    assert_eq!(run.tokens(), (200, 74));
}

#[tokio::test]
async fn arguments_that_are_not_json_go_back_as_an_error_in_a_history_that_parses() {
    let server = Server::start([calling("note", r#"{"text": "unfin"#), calling("done", "")]).await;
    Run::default().with(&*hosted("openai", "m", &server.url)).await.unwrap();
    let messages = &server.requests()[1].json()["messages"];
    assert_eq!(messages[2]["tool_calls"], json!([call("c9", "note", "{}")]));
    assert_eq!(messages[3]["content"], "Error: bad arguments: expected one whole JSON object");
}

#[tokio::test]
async fn a_compatible_server_needs_no_key_and_gets_its_reasoning_back() {
    let signature = json!({"google": {"thought_signature": "b25l"}});
    let loose = json!({"function": {"name": "note", "arguments": {"text": "a"}}, "extra_content": signature});
    let message =
        json!({"content": [{"type": "text", "text": "Hm."}], "reasoning_content": "Why.", "tool_calls": [loose]});
    let server = Server::start([reply(message), calling("done", "{}")]).await;
    let models = load(&format!("--provider openai --model m --model-base-url {}", server.url), &[]).unwrap().unwrap();
    Run::default().with(&*models.generator("d")).await.unwrap();

    let request = &server.requests()[1];
    assert_eq!(request.headers.get("authorization"), None);
    let mut echo = call("call_0", "note", r#"{"text":"a"}"#);
    echo["extra_content"] = signature;
    let expected = json!({"role": "assistant", "content": "Hm.", "reasoning_content": "Why.", "tool_calls": [echo]});
    assert_eq!(request.json()["messages"][2], expected);
    assert_eq!(request.json()["messages"][3]["tool_call_id"], "call_0");
}
