//! `generateContent`, as the Gemini API and Vertex AI both speak it.

use preflight_core::json::Json;
use serde_json::{Value, json};

use super::tokens;
use crate::{Conversation, Message, Reply, Tokens, ToolCall, ToolResult};

/// The other reasons, such as a malformed call, are the model's own slips, and a nudge may mend them.
const WITHHELD: [&str; 6] = ["SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"];

pub fn request(conversation: &Conversation) -> Value {
    let contents = conversation.messages.iter().filter_map(|message| match message {
        Message::User(text) => Some(json!({"role": "user", "parts": [{"text": text}]})),
        Message::Reply(reply) => (!reply.original.is_null()).then(|| json!({"role": "model", "parts": reply.original})),
        Message::Results(results) => Some(json!({"role": "user", "parts": Value::from_iter(results.iter().map(part))})),
    });
    let declarations = conversation.tools.iter().map(
        |tool| json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}),
    );
    json!({
        "systemInstruction": {"parts": [{"text": conversation.system}]},
        "contents": Value::from_iter(contents),
        "tools": [{"functionDeclarations": Value::from_iter(declarations)}],
    })
}

fn part(result: &ToolResult) -> Value {
    let key = if result.is_error { "error" } else { "output" };
    let mut response = json!({"name": result.name, "response": {key: result.content}});
    // Without ids, results are matched to calls by their order.
    if !result.id.is_empty() {
        response["id"] = result.id.as_str().into();
    }
    json!({"functionResponse": response})
}

pub fn reply(body: &Value) -> Result<Reply, String> {
    if let Some(reason) = body["promptFeedback"]["blockReason"].as_str() {
        return Err(format!("the prompt was blocked ({reason})"));
    }
    let candidate = body["candidates"].get(0).ok_or("the answer has no `candidates`")?;
    let reason = candidate["finishReason"].text();
    if WITHHELD.contains(&reason) {
        return Err(format!("the reply was withheld ({reason})"));
    }
    let parts = candidate["content"]["parts"].items();
    let calls = parts.iter().filter_map(|part| part.get("functionCall")).map(|call| ToolCall {
        id: call["id"].text().into(),
        name: call["name"].text().into(),
        arguments: call["args"].clone(),
    });
    let usage = &body["usageMetadata"];
    Ok(Reply {
        text: parts.iter().filter(|part| part["thought"] != true).map(|part| part["text"].text()).collect(),
        calls: calls.collect(),
        tokens: Tokens {
            input: tokens(usage, &["promptTokenCount", "toolUsePromptTokenCount"]),
            output: tokens(usage, &["candidatesTokenCount", "thoughtsTokenCount"]),
        },
        // An empty turn is refused when it is sent back.
        original: if parts.iter().all(|part| *part == json!({"text": ""})) { Value::Null } else { parts.into() },
    })
}
