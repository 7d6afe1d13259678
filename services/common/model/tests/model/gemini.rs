//! The Gemini API and Vertex AI. Paths, fields and reasons were checked against the discovery document of
//! `aiplatform` v1 (revision 20261201) and the v1beta types of `google-ai-generativelanguage` 0.12.1; hosts and
//! variables against `google-genai` 3.12.0; Claude on Vertex AI against the `anthropic` Python SDK 2.25.0.

use std::{fs, process::Command};

use preflight_model::{Event, Model, Tokens};
use preflight_testbed::tools;
use serde_json::{Value, json};

use crate::{
    anthropic,
    rig::{KEY, Run, SYSTEM, TASK, declared, done, hosted, load, note},
    server::{Answer, Server},
};

pub fn reply(parts: Value) -> Answer {
    Answer::ok(json!({
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 7,
                          "thoughtsTokenCount": 30, "totalTokenCount": 137},
    }))
}

#[tokio::test]
async fn parallel_calls_are_answered_together_with_each_signature_on_its_own_part() {
    let parts = json!([
        {"text": "Private.", "thought": true, "thoughtSignature": "b25l"},
        {"text": "Two notes."},
        {"functionCall": {"name": "note", "args": {"text": "a"}}, "thoughtSignature": "dHdv"},
        {"functionCall": {"id": "c2", "name": "note", "args": {"text": ""}}},
    ]);
    let server = Server::start([reply(parts.clone()), reply(json!([{"functionCall": {"name": "done"}}]))]).await;
    let run = Run::default();
    run.with(&*hosted("gemini", "models/gemini-x-high", &format!("{}/v1beta/", server.url))).await.unwrap();

    let request = &server.requests()[1];
    assert_eq!(request.line, "POST /v1beta/models/gemini-x-high:generateContent");
    assert_eq!(request.headers["x-goog-api-key"], KEY);
    let tools =
        declared(|name, text, schema| json!({"name": name, "description": text, "parametersJsonSchema": schema}));
    let expected = json!({
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "tools": [{"functionDeclarations": tools}],
        "contents": [
            {"role": "user", "parts": [{"text": TASK}]},
            {"role": "model", "parts": parts},
            {"role": "user", "parts": [
                {"functionResponse": {"name": "note", "response": {"output": "kept"}}},
                {"functionResponse": {"id": "c2", "name": "note", "response": {"error": "nothing to keep"}}},
            ]},
        ],
    });
    assert_eq!(request.json(), expected);
    let tokens = Tokens { input: 100, output: 37 };
    assert_eq!(run.events()[2], Event::Reply { text: "Two notes.".into(), tokens, cost_usd: 0.0 });
}

#[tokio::test]
async fn a_malformed_call_gets_a_nudge_and_no_empty_turn_is_sent_back() {
    let malformed = Answer::ok(json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}));
    let server = Server::start([malformed, reply(json!([{"text": ""}])), reply(json!([done()]))]).await;
    Run::default().with(&*hosted("gemini", "m", &server.url)).await.unwrap();
    let body = server.requests()[2].json();
    let roles: Vec<&Value> = body["contents"].as_array().unwrap().iter().map(|content| &content["role"]).collect();
    assert_eq!(roles, ["user"; 3]);
}

/// A model on Vertex AI, with a new service account whose tokens come from `tokens`.
fn vertex(model: &str, api: &Server, tokens: &Server, variables: &[(&str, &str)]) -> Box<dyn Model> {
    let mut openssl = Command::new(tools::environment("python").join("bin/openssl"));
    let private_key = openssl.args(["genpkey", "-algorithm", "RSA"]).output().unwrap().stdout;
    let account = json!({
        "type": "service_account",
        "project_id": "of-the-key",
        "client_email": "robot@example.com",
        "private_key": String::from_utf8(private_key).unwrap(),
        "token_uri": format!("{}/token", tokens.url),
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, account.to_string()).unwrap();
    let variables = [&[("GOOGLE_APPLICATION_CREDENTIALS", file.path().to_str().unwrap())], variables].concat();
    let models = load(&format!("--provider vertex {model} --model-base-url {}/v1", api.url), &variables).unwrap();
    assert!(!format!("{models:?}").contains("PRIVATE"));
    models.unwrap().generator("d")
}

fn token(value: &str, seconds: u32) -> Answer {
    Answer::ok(json!({"access_token": value, "expires_in": seconds, "token_type": "Bearer"}))
}

#[tokio::test]
async fn vertex_gets_a_token_when_first_asked_and_keeps_it_until_it_expires() {
    let tokens = Server::start([token("brief", 1), token("lasting", 3600)]).await;
    let api = Server::start([note("a"), note("b"), done()].map(|call| reply(json!([call])))).await;
    let model = vertex("", &api, &tokens, &[]);
    assert_eq!(tokens.requests().len(), 0);
    Run::default().with(&*model).await.unwrap();

    let requests = api.requests();
    let path = "/v1/projects/of-the-key/locations/global/publishers/google/models/gemini-3.1-pro-preview";
    assert_eq!(requests[0].line, format!("POST {path}:generateContent"));
    assert_eq!(requests[0].json()["contents"], json!([{"role": "user", "parts": [{"text": TASK}]}]));
    let bearers: Vec<&String> = requests.iter().map(|request| &request.headers["authorization"]).collect();
    assert_eq!(bearers, ["Bearer brief", "Bearer lasting", "Bearer lasting"]);
    assert!(tokens.requests()[0].body.contains("jwt-bearer&assertion="));
}

#[tokio::test]
async fn claude_on_vertex_has_its_model_in_the_path_and_its_version_in_the_body() {
    let (tokens, api) = (Server::start([token("t", 3600)]).await, Server::start([anthropic::finish()]).await);
    let place = [("GOOGLE_CLOUD_PROJECT", "chosen"), ("GOOGLE_CLOUD_LOCATION", "us-east5")];
    Run::default().with(&*vertex("--model claude-x@2027", &api, &tokens, &place)).await.unwrap();

    let request = &api.requests()[0];
    let path = "/v1/projects/chosen/locations/us-east5/publishers/anthropic/models/claude-x@2027";
    assert_eq!(request.line, format!("POST {path}:rawPredict"));
    assert_eq!((request.json().get("model"), &request.json()["anthropic_version"]), (None, &json!("2026-10-21")));
}

#[tokio::test]
async fn an_account_that_gets_no_token_sends_no_prompt() {
    let tokens = Server::start(vec![Answer::status(400, "", json!({"error": "invalid_grant"})); 5]).await;
    let api = Server::start([]).await;
    let stop = Run::default().with(&*vertex("", &api, &tokens, &[])).await.unwrap_err();
    assert!(stop.to_string().contains("no Google access token; check GOOGLE_APPLICATION_CREDENTIALS"), "{stop}");
    assert_eq!(api.requests().len(), 0);
}
